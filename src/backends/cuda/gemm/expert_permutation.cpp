#include "backends/cuda/gemm/expert_permutation.hpp"

#include "backends/cuda/mma/tensor_map.hpp"

namespace plait::detail::cuda {
namespace {

constexpr const char* routing_header = "backends/cuda/gemm/routing.cuh";
constexpr std::int64_t most_rows = 1 << 30;

}  // namespace

ExpertPermutation::ExpertPermutation(CudaBackend& backend, const Array& ids, std::int64_t experts,
                                     int padding, const char* function)
    : backend_(backend),
      function_(function),
      groups_(Array::allocate(backend, {experts, 2}, int32, function)),
      original_rows_(Array::allocate(backend, {ids.count() + padding * experts}, int32, function)) {
  if (original_rows_.count() > most_rows) {
    fail<ValueError>(function, "ids is ", ids.shape, ", and a GPU takes at most 2^30 of them");
  }
  params_.ids = ids.data<kernels::int64>();
  params_.rows = ids.count();
  params_.experts = experts;
  params_.groups = groups_.data<kernels::GroupRange>();
  params_.original_rows = original_rows_.data<int>();
  params_.faults = backend.faults(function);
  params_.slots = ids.shape[1];
  backend.launch(KernelSpec(routing_header, "SortByExpertKernel").with("PADDING", padding),
                 {experts}, Arguments(params_), function);
}

Array ExpertPermutation::sorted(const Array& x) const {
  const Array source = in_chunks(backend_, x, function_);
  const int size = x.dtype.itemsize();
  // Each row starts a cache line.
  const std::int64_t pitch = round_up(source.shape[2], 128 / size);
  const Array result =
      Array::allocate(backend_, {1, original_rows_.count(), pitch}, x.dtype, function_);
  kernels::RoutingParams params = params_;
  params.source = source.data<kernels::uint8>();
  params.token_stride = source.strides[0] * size;
  params.slot_stride = source.strides[1] * size;
  params.chunks = source.shape[2] * size / 16;
  params.sorted = result.data();
  params.sorted_stride = pitch * size / 16;
  backend_.launch(KernelSpec(routing_header, "PermuteRowsKernel"),
                  {.blocks_x = original_rows_.count(), .threads_x = 128}, Arguments(params),
                  function_);
  return result.with_layout(result.sliced(2, 0, source.shape[2]));
}

void ExpertPermutation::launch_grouped_gemm(GemmProblem problem, Grouping grouping) const {
  problem.grouping = grouping;
  problem.groups = params_.groups;
  problem.original_rows = params_.original_rows;
  launch_gemm(backend_, problem);
}

}  // namespace plait::detail::cuda
