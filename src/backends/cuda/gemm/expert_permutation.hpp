#pragma once

#include "backends/cuda/gemm/problem.hpp"
#include "backends/cuda/gemm/routing_params.hpp"

namespace plait::detail::cuda {

/// The permutation that sorts rows by their experts. See `routing.cuh`.
class ExpertPermutation {
 public:
  /// `padding` rows of zeros follow each expert's.
  ExpertPermutation(CudaBackend& backend, const Array& ids, std::int64_t experts, int padding,
                    const char* function);

  /// x [tokens, slots, width] in sorted order, as [1, sorted rows, width].
  Array sorted(const Array& x) const;
  void launch_grouped_gemm(GemmProblem problem, Grouping grouping) const;

 private:
  CudaBackend& backend_;
  const char* function_;
  Array groups_;
  Array original_rows_;
  kernels::RoutingParams params_{};
};

}  // namespace plait::detail::cuda
