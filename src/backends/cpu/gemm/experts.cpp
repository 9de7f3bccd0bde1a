// Grouped GEMM for a mixture of experts (MoE). Each expert's rows are gathered into one matrix,
// multiplied by an ordinary GEMM with the epilogue, and scattered back.

#include "primitives/experts.hpp"

#include <numeric>

#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/simd/strided.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/fused_matmul.hpp"
#include "primitives/indexing.hpp"
#include "primitives/matmul.hpp"

namespace plait::detail::cpu {
namespace {

using std::int64_t;

/// The least number of copied elements that is worth waking a thread for.
constexpr int64_t least_expert_work = 1 << 15;

/// The rows, which are positions in the flattened ids, in the order of their experts.
class Routing {
 public:
  Routing(const Array& ids, int64_t experts, const char* function)
      : rows_(ids.count()), experts_(ids.count()), starts_(experts + 1, 0) {
    for (int64_t row = 0; row < ids.count(); ++row) {
      const int64_t id = ids.data<int64_t>()[row];
      if (id < -experts || id >= experts) fail_index(function, id, experts);
      experts_[row] = id < 0 ? id + experts : id;
      ++starts_[experts_[row]];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (int64_t row = ids.count() - 1; row >= 0; --row) rows_[--starts_[experts_[row]]] = row;
  }

  int64_t rows() const { return std::ssize(rows_); }
  int64_t row_at(int64_t place) const { return rows_[place]; }
  int64_t expert_of(int64_t row) const { return experts_[row]; }
  int64_t count_of(int64_t expert) const { return starts_[expert + 1] - starts_[expert]; }
  /// An expert's part of a matrix whose rows are in this order.
  Array rows_of(const Array& matrix, int64_t expert) const {
    return matrix.with_layout(matrix.sliced(0, starts_[expert], count_of(expert)));
  }

  /// Calls `multiply(expert)` for each one that has rows. If there are enough for all threads, each
  /// is one task, the largest first. Otherwise they take turns with all the threads.
  template <class Multiply>
  void for_each_expert(const Multiply& multiply) const {
    std::vector<int64_t> order;
    for (int64_t expert = 0; expert + 1 < std::ssize(starts_); ++expert) {
      if (count_of(expert) > 0) order.push_back(expert);
    }
    std::ranges::sort(order, std::greater(), [&](int64_t expert) { return count_of(expert); });
    const int64_t threads = available_threads();
    if (std::ssize(order) < 2 * threads || count_of(order[0]) * threads > rows())
      return void(std::ranges::for_each(order, multiply));
    parallel_tasks(std::ssize(order), [&](int64_t i) { multiply(order[i]); });
  }

 private:
  std::vector<int64_t> rows_;
  std::vector<int64_t> experts_;
  std::vector<int64_t> starts_;
};

enum class Direction : std::uint8_t { gather, scatter };

/// Copies between the rows of `all` [tokens, k, width] and a contiguous matrix in their experts'
/// order. Each expert finds its `all` `expert_step` elements after the one before.
void move_rows(Direction direction, const Array& all, const Routing& routing, const Array& matrix,
               int64_t expert_step = 0) {
  const int size = all.dtype.itemsize();
  const int64_t k = all.shape[1];
  const int64_t width = all.shape[2];
  const int64_t step = all.strides[2] * size;
  parallel_ranges(
      routing.rows(), ceil_div(least_expert_work, width), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t row = routing.row_at(i);
          std::byte* chosen = all.data() + (row / k * all.strides[0] + row % k * all.strides[1] +
                                            routing.expert_of(row) * expert_step) *
                                               size;
          std::byte* packed = matrix.data() + i * width * size;
          if (direction == Direction::gather) {
            copy_strided(packed, size, chosen, step, width, size);
          } else {
            copy_strided(chosen, step, packed, size, width, size);
          }
        }
      });
}

Array matrix_for(const Array& all, const char* function) {
  return Array::allocate(all.runtime(), {all.shape[0] * all.shape[1], all.shape[2]}, all.dtype,
                         function);
}

Array gathered(const Array& all, const Routing& routing, const char* function,
               int64_t expert_step = 0) {
  const Array matrix = matrix_for(all, function);
  move_rows(Direction::gather, all, routing, matrix, expert_step);
  return matrix;
}

/// An input of the epilogue, [experts, rows, out], as each expert's product reads it.
class EpilogueInput {
 public:
  EpilogueInput(const Array& all, const Routing& routing, const char* function) : all_(all) {
    if (all.strides[1] != 0)
      rows_ = gathered(all.with_layout(all.sliced(0, 0, 1)), routing, function, all.strides[0]);
  }

  Array of(int64_t expert, const Routing& routing) const {
    return rows_ ? routing.rows_of(*rows_, expert) : all_.with_layout(all_.entry(expert).entry(0));
  }

 private:
  Array all_;
  /// This is empty for an input that is the same in every row, such as a bias.
  std::optional<Array> rows_;
};

/// One expert's part of an array.
Array part_of(const Array& all, int64_t expert) { return all.with_layout(all.entry(expert)); }

Array transposed_matrix(const Array& matrix) { return matrix.with_layout(matrix.permuted({1, 0})); }

SmallVector<const Array*, 8> addresses_of(const std::vector<Array>& arrays) {
  SmallVector<const Array*, 8> addresses;
  for (const Array& array : arrays) addresses.push_back(&array);
  return addresses;
}

}  // namespace

void CpuBackend::expert_matmul(const ExpertMatmul& product, Arrays inputs, Arrays outputs) {
  const char* function = product.function();
  const Array& weight = *inputs[ExpertMatmul::weight];
  const Routing routing(*inputs[ExpertMatmul::ids], weight.shape[0], function);
  const Array x = gathered(*inputs[ExpertMatmul::x], routing, function);
  std::vector<EpilogueInput> others;
  for (const Array& other : product.epilogue_operands(inputs, {}))
    others.emplace_back(other, routing, function);
  std::vector<Array> results;
  for (const Array* output : outputs) results.push_back(matrix_for(*output, function));

  routing.for_each_expert([&](int64_t expert) {
    std::vector<Array> read{routing.rows_of(x, expert), transposed_matrix(part_of(weight, expert))};
    for (const EpilogueInput& other : others) read.push_back(other.of(expert, routing));
    std::vector<Array> written(results.size());
    for (std::size_t i = 0; i < results.size(); ++i)
      written[i] = routing.rows_of(results[i], expert);
    FusedMatmul one(FusedMatmul::Form::dense, product.epilogue);
    one.epilogue.shape = written[0].shape;
    fused_matmul(one, addresses_of(read), addresses_of(written));
  });
  for (std::size_t i = 0; i < results.size(); ++i)
    move_rows(Direction::scatter, *outputs[i], routing, results[i]);
}

void CpuBackend::expert_gradient(const ExpertGradient& gradient, Arrays inputs,
                                 const Array& output) {
  const char* function = gradient.function();
  const Routing routing(*inputs[ExpertGradient::ids], gradient.experts, function);
  const Array x = gathered(*inputs[ExpertGradient::x], routing, function);
  const Array y = gathered(*inputs[ExpertGradient::y], routing, function);
  for (int64_t expert = 0; expert < gradient.experts; ++expert) {
    if (routing.count_of(expert) == 0) fill(part_of(output, expert), 0, function);
  }
  routing.for_each_expert([&](int64_t expert) {
    matmul(Matmul(function, output.dtype, false), transposed_matrix(routing.rows_of(y, expert)),
           routing.rows_of(x, expert), part_of(output, expert));
  });
}

}  // namespace plait::detail::cpu
