// Grouped GEMM for a mixture of experts (MoE). Each expert's rows are gathered into one matrix,
// multiplied by an ordinary GEMM with the epilogue, and scattered back.

#include "primitives/experts.hpp"

#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/simd/strided.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/fused_matmul.hpp"
#include "primitives/indexing.hpp"
#include "primitives/matmul.hpp"

namespace plait::detail::cpu {
namespace {

using std::int64_t;
/// Positions in the flattened ids.
using Rows = std::vector<int64_t>;

/// The least number of copied elements that is worth waking a thread for.
constexpr int64_t least_expert_work = 1 << 15;

std::vector<Rows> rows_by_expert(const Array& ids, int64_t experts, const char* function) {
  std::vector<Rows> rows(experts);
  for (int64_t row = 0; row < ids.count(); ++row) {
    const int64_t id = ids.data<int64_t>()[row];
    if (id < -experts || id >= experts) fail_index(function, id, experts);
    rows[id < 0 ? id + experts : id].push_back(row);
  }
  return rows;
}

enum class Direction : std::uint8_t { gather, scatter };

/// Copies between the `rows` of `all` [tokens, k, width] and those of a contiguous matrix.
void move_rows(Direction direction, const Array& all, const Rows& rows, const Array& matrix) {
  const int size = all.dtype.itemsize();
  const int64_t k = all.shape[1];
  const int64_t width = all.shape[2];
  const int64_t step = all.strides[2] * size;
  parallel_ranges(
      std::ssize(rows), ceil_div(least_expert_work, width), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          std::byte* chosen =
              all.data() + (rows[i] / k * all.strides[0] + rows[i] % k * all.strides[1]) * size;
          std::byte* packed = matrix.data() + i * width * size;
          if (direction == Direction::gather) {
            copy_strided(packed, size, chosen, step, width, size);
          } else {
            copy_strided(chosen, step, packed, size, width, size);
          }
        }
      });
}

/// Room for the rows of `all` that one expert has. Its size does not depend on the ids, so that a
/// repeated step asks for no new memory.
class RowBuffer {
 public:
  RowBuffer(const Array& all, const char* function)
      : all_(all), room_(Array::allocate(all.runtime(), all.shape, all.dtype, function)) {}

  Array matrix_for(const Rows& rows) const {
    return room_.with_layout(Layout::row_major({std::ssize(rows), all_.shape[2]}));
  }

  /// The rows of `all`, or of the array like it that starts `shift` elements later.
  Array gather(const Rows& rows, int64_t shift = 0) const {
    const Array source = all_.with_layout({all_.shape, all_.strides, all_.offset + shift});
    move_rows(Direction::gather, source, rows, matrix_for(rows));
    return matrix_for(rows);
  }

  void scatter(const Rows& rows) const {
    move_rows(Direction::scatter, all_, rows, matrix_for(rows));
  }

 private:
  Array all_;
  Array room_;
};

/// An input of the epilogue, [experts, rows, out], as each expert's product reads it.
class EpilogueInput {
 public:
  EpilogueInput(const Array& all, const char* function) : all_(all) {
    if (all.strides[1] != 0) rows_.emplace(all.with_layout(all.sliced(0, 0, 1)), function);
  }

  Array of(int64_t expert, const Rows& rows) const {
    if (rows_) return rows_->gather(rows, expert * all_.strides[0]);
    return all_.with_layout(all_.entry(expert).entry(0));
  }

 private:
  Array all_;
  /// This is empty for an input that is the same in every row, such as a bias.
  std::optional<RowBuffer> rows_;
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
  const std::vector<Rows> chosen =
      rows_by_expert(*inputs[ExpertMatmul::ids], weight.shape[0], function);
  const RowBuffer x(*inputs[ExpertMatmul::x], function);
  std::vector<EpilogueInput> others;
  for (const Array& other : product.epilogue_operands(inputs, {}))
    others.emplace_back(other, function);
  std::vector<RowBuffer> results;
  for (const Array* output : outputs) results.emplace_back(*output, function);

  FusedMatmul one(FusedMatmul::Form::dense, product.epilogue);
  for (int64_t expert = 0; expert < weight.shape[0]; ++expert) {
    const Rows& rows = chosen[expert];
    if (rows.empty()) continue;
    std::vector<Array> read{x.gather(rows), transposed_matrix(part_of(weight, expert))};
    for (const EpilogueInput& other : others) read.push_back(other.of(expert, rows));
    std::vector<Array> written(results.size());
    for (std::size_t i = 0; i < results.size(); ++i) written[i] = results[i].matrix_for(rows);
    one.epilogue.shape = written[0].shape;
    fused_matmul(one, addresses_of(read), addresses_of(written));
    for (const RowBuffer& result : results) result.scatter(rows);
  }
}

void CpuBackend::expert_gradient(const ExpertGradient& gradient, Arrays inputs,
                                 const Array& output) {
  const char* function = gradient.function();
  const std::vector<Rows> chosen =
      rows_by_expert(*inputs[ExpertGradient::ids], gradient.experts, function);
  const RowBuffer x(*inputs[ExpertGradient::x], function);
  const RowBuffer y(*inputs[ExpertGradient::y], function);
  for (int64_t expert = 0; expert < gradient.experts; ++expert) {
    const Rows& rows = chosen[expert];
    if (rows.empty()) {
      fill(part_of(output, expert), 0, function);
    } else {
      matmul(Matmul(function, output.dtype, false), transposed_matrix(y.gather(rows)),
             x.gather(rows), part_of(output, expert));
    }
  }
}

}  // namespace plait::detail::cpu
