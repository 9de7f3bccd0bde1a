// Each expert's rows are gathered into a matrix, for one ordinary product.

#include "primitives/experts.hpp"

#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/simd/strided.hpp"
#include "ir/builder.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/fused_matmul.hpp"
#include "primitives/indexing.hpp"
#include "primitives/matmul.hpp"

namespace plait::detail::cpu {
namespace {

using std::int64_t;
/// Positions in the flattened ids.
using Rows = std::vector<int64_t>;

/// Elements whose copying is worth waking a thread for.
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

  Array gather(const Rows& rows) const {
    move_rows(Direction::gather, all_, rows, matrix_for(rows));
    return matrix_for(rows);
  }

  void scatter(const Rows& rows) const {
    move_rows(Direction::scatter, all_, rows, matrix_for(rows));
  }

 private:
  const Array& all_;
  Array room_;
};

/// One expert's part of an array.
Array part_of(const Array& all, int64_t expert) { return all.with_layout(all.entry(expert)); }

Array transposed_matrix(const Array& matrix) { return matrix.with_layout(matrix.permuted({1, 0})); }

const Program& finishing_program(DType dtype, const Array* bias, const char* function) {
  if (bias == nullptr) return cast_program(compute_type(dtype), dtype);
  Builder builder(function);
  const Value sums = builder.input(compute_type(dtype));
  return *Program::intern(builder.finish({cast(sums + builder.input(bias->dtype), dtype)}));
}

}  // namespace

void CpuBackend::expert_matmul(const ExpertMatmul& product, Arrays inputs, const Array& output) {
  const char* function = product.function();
  const Array& weight = *inputs[1];
  const Array* bias = inputs.size() > 3 ? inputs[3] : nullptr;
  const Program& finish = finishing_program(output.dtype, bias, function);
  const std::vector<Rows> chosen = rows_by_expert(*inputs[2], weight.shape[0], function);
  const RowBuffer x(*inputs[0], function);
  const RowBuffer y(output, function);
  for (int64_t expert = 0; expert < weight.shape[0]; ++expert) {
    const Rows& rows = chosen[expert];
    if (rows.empty()) continue;
    const std::array own{x.gather(rows), transposed_matrix(part_of(weight, expert)),
                         bias == nullptr ? Array() : part_of(*bias, expert)};
    const std::array operands{own.data(), &own[1], &own[2]};
    const Array result = y.matrix_for(rows);
    fused_matmul(FusedMatmul(FusedMatmul::Form::dense, Map(function, finish, result.shape)),
                 Arrays(operands).first(bias == nullptr ? 2 : 3), std::array{&result});
    y.scatter(rows);
  }
}

void CpuBackend::expert_gradient(const ExpertGradient& gradient, Arrays inputs,
                                 const Array& output) {
  const char* function = gradient.function();
  const std::vector<Rows> chosen = rows_by_expert(*inputs[2], gradient.experts, function);
  const RowBuffer x(*inputs[0], function);
  const RowBuffer y(*inputs[1], function);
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
