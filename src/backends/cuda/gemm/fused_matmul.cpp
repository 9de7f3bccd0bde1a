// Chooses among the GEMV, the GEMM and cuBLASLt, and reduces any batch axes to one for each launch.

#include "primitives/fused_matmul.hpp"

#include "backends/cuda/gemm/problem.hpp"
#include "ir/builder.hpp"
#include "primitives/matmul.hpp"

namespace plait::detail::cuda {
namespace {

/// Kernels count M, N and K in 32 bits.
constexpr std::int64_t longest_axis = 1 << 30;

/// Whether cuBLASLt and a separate pass for the epilogue are faster than the fused GEMM.
bool suits_cublaslt(const CudaBackend& backend, const GemmProblem& problem) {
  if (problem.is_sparse() || problem.a.dtype.itemsize() == 1) return false;
  if (problem.a.dtype.itemsize() > 2) return true;
  if (!backend.is_hopper()) return problem.k() > 2048;
  // cuBLASLt has split-K, which occupies the multiprocessors that a few tiles would leave idle.
  const std::int64_t tiles =
      problem.batches() * ceil_div(problem.rows(), 64) * ceil_div(problem.columns(), 64);
  return problem.k() > 4096 && 2 * tiles < backend.multiprocessors();
}

/// A product's operands as matrices, and a loop over their batch axes. One launch covers the loop's
/// innermost axis.
class BatchedOperands {
  using Operand = FusedMatmul::Operand;

 public:
  BatchedOperands(const FusedMatmul& fused, Arrays inputs, Arrays outputs)
      : fused_(fused),
        outer_(sublist(fused.epilogue.shape, 0, -2), inputs.size() + outputs.size()) {
    const Shape& shape = fused.epilogue.shape;
    for (std::size_t i = 0; i < outer_.operands(); ++i) {
      const Array& x = i < inputs.size() ? *inputs[i] : *outputs[i - inputs.size()];
      const Shape matrix = sublist(i < fused.operands().size() ? x.shape : shape, -2);
      const Layout whole = x.broadcast(joined(sublist(shape, 0, -2), matrix));
      outer_.follow(i, {sublist(whole.shape, 0, -2), sublist(whole.strides, 0, -2)});
      matrices_.push_back(x.with_layout({matrix, sublist(whole.strides, -2), whole.offset}));
    }
    outer_.merge_axes();
    join_rows();
    metadata_ = fused.operands().find(Operand::metadata, inputs);
  }

  const Loop& outer() const { return outer_; }

  /// The batch of `count` products that starts at these offsets.
  GemmProblem problem(const Loop::Offsets& offsets, std::int64_t count) const {
    const auto operand = [&](std::size_t i) {
      const Array& x = matrices_[i];
      return x.with_layout({joined({count}, x.shape), joined({outer_.inner_stride(i)}, x.strides),
                            x.offset + offsets[i]});
    };
    GemmProblem problem{{&fused_.epilogue}, operand(0), operand(1)};
    for (std::size_t i = fused_.operands().size(); i < matrices_.size(); ++i)
      problem.epilogue.operands.push_back(operand(i));
    problem.metadata = metadata_;
    for (const Operand scales : {Operand::a_scales, Operand::b_scales}) {
      if (fused_.operands().has(scales))
        problem.scales.push_back(operand(fused_.operands().index(scales)));
    }
    const bool is_fp8 = problem.a.dtype.itemsize() == 1 && problem.a.dtype.is_floating();
    problem.promotes = !problem.scales.empty() || (is_fp8 && !fused_.accumulates_fast);
    return problem;
  }

 private:
  /// Whether an operand has the product's rows, as all do but b, its scales and its metadata.
  bool has_rows(std::size_t i) const {
    const auto operands = fused_.operands();
    return i == operands.index(Operand::a) || i >= operands.size() ||
           (operands.has(Operand::a_scales) && i == operands.index(Operand::a_scales));
  }

  /// Folds the innermost batch axis into the rows, if b is broadcast along it and the strides
  /// allow.
  void join_rows() {
    const std::int64_t rows = matrices_[0].shape[0];
    for (std::size_t i = 0; i < matrices_.size(); ++i) {
      const std::int64_t step = outer_.inner_stride(i);
      if (has_rows(i) ? rows > 1 && step != rows * matrices_[i].strides[0] : step != 0) return;
    }
    for (std::size_t i = 0; i < matrices_.size(); ++i) {
      if (!has_rows(i)) continue;
      if (rows == 1) matrices_[i].strides[0] = outer_.inner_stride(i);
      matrices_[i].shape[0] *= outer_.inner_size();
    }
    outer_.resize(outer_.rank() - 1, 1);
    outer_.merge_axes();
  }

  const FusedMatmul& fused_;
  Loop outer_;
  std::vector<Array> matrices_;
  const Array* metadata_;
};

}  // namespace

void CudaBackend::matmul(const Matmul& matmul, const Array& a, const Array& b,
                         const Array& output) {
  if (a.count() == a.shape.back() && output.count() == output.shape.back()) {
    const Program& store = cast_program(compute_type(a.dtype), output.dtype);
    const FusedMatmul plain(FusedMatmul::Form::dense, Map(matmul.function(), store, output.shape));
    const BatchedOperands batched(plain, std::array{&a, &b}, std::array{&output});
    const GemmProblem row = batched.problem(Loop::Offsets(3, 0), 1);
    if (suits_streaming_gemv(*this, row, 1)) return launch_streaming_gemv(*this, row);
  }
  matmul_by_cublaslt(matmul, a, b, output);
}

void CudaBackend::fused_matmul(const FusedMatmul& fused, Arrays inputs, Arrays outputs) {
  const BatchedOperands batched(fused, inputs, outputs);
  const Loop& outer = batched.outer();
  const Loop::Offsets origin(outer.operands(), 0);
  const GemmProblem first = batched.problem(origin, outer.inner_size());
  if (std::max({first.batches(), first.rows(), first.columns(), first.k()}) > longest_axis) {
    fail<ValueError>(fused.function(), "cannot multiply ", inputs[0]->shape, " by ",
                     inputs[1]->shape, " on a GPU: a size is over 2^30");
  }
  if (outer.count() == 1 && first.rows() == 1 && suits_streaming_gemv(*this, first, 1))
    return launch_streaming_gemv(*this, first);
  const bool uses_gemv = suits_gemv(first, first.rows());
  if (!uses_gemv && is_narrower(first.b.dtype, first.a.dtype)) {
    return fused.in_widened_slabs(
        *this, inputs, outputs,
        [&](const FusedMatmul& slab, Arrays from, Arrays to) { fused_matmul(slab, from, to); });
  }
  if (!uses_gemv && suits_cublaslt(*this, first))
    return Backend::fused_matmul(fused, inputs, outputs);
  outer.for_each_run(0, outer.count(), origin,
                     [&](const Loop::Offsets& offsets, std::int64_t count) {
                       const GemmProblem problem = batched.problem(offsets, count);
                       uses_gemv ? launch_gemv(*this, problem) : launch_gemm(*this, problem);
                     });
}

}  // namespace plait::detail::cuda
