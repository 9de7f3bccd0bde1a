// Chooses between the streaming GEMV and the GEMM for a packed weight.

#include "backends/cuda/gemm/expert_permutation.hpp"

namespace plait::detail::cuda {
namespace {

/// x as `bfloat16`, still broadcast along its slots if it was.
Array rounded(CudaBackend& backend, const Array& x, const char* function) {
  if (x.dtype == bfloat16) return x;
  const Array distinct = x.strides[1] == 0 ? x.with_layout(x.sliced(1, 0, 1)) : x;
  const Array copy = backend.copy_as(distinct, bfloat16, function);
  return copy.with_layout(copy.broadcast(x.shape));
}

}  // namespace

void CudaBackend::packed_matmul(const PackedProduct& product) {
  const char* function = product.function();
  const PackedShape& shape = product.shape;
  GemmProblem problem{{&product.epilogue, product.operands}, product.x, {}};
  problem.set_packed(shape, product.words);
  // Each row reads its expert's matrix by itself, which pays while few share one.
  const std::int64_t most_single_rows =
      product.ids != nullptr ? std::max<std::int64_t>(shape.experts / 2, 8) : 1;
  if (product.rows() <= most_single_rows && suits_streaming_gemv(*this, problem, product.rows())) {
    if (product.ids == nullptr) return launch_streaming_gemv(*this, problem);
    const ExpertIds routing{*product.ids, shape.experts};
    return launch_streaming_gemv(*this, problem, &routing);
  }
  if (product.rows() > 1 << 30) fail<ValueError>(function, "a GPU takes at most 2^30 rows");
  const Array x = rounded(*this, product.x, function);
  problem.a = x.with_layout(x.permuted({1, 0, 2}));
  if (product.ids == nullptr) return launch_gemm(*this, problem);
  const ExpertPermutation permutation(*this, *product.ids, shape.experts, 0, function);
  problem.a = permutation.sorted(x);
  permutation.launch_grouped_gemm(problem, Grouping::by_rows);
}

}  // namespace plait::detail::cuda
