// Launches `search.cuh`.

#include "backends/cuda/rows/search_params.hpp"
#include "backends/cuda/runtime/backend.hpp"
#include "primitives/rows.hpp"

namespace plait::detail::cuda {

void CudaBackend::search(const Search& search, const Array& sorted, const Array& sought,
                         const Array& output) {
  const kernels::SearchParams params{.sorted = sorted.data(),
                                     .sought = sought.data(),
                                     .counts = output.data<kernels::int64>(),
                                     .size = sorted.shape.back(),
                                     .length = sought.shape.back(),
                                     .count = output.count()};
  KernelSpec kernel("backends/cuda/rows/search.cuh", "SearchKernel");
  kernel.with("Key", sorted.dtype).with("Index", params.size >> 32 == 0 ? uint32 : uint64);
  kernel.with("COUNTS_EQUAL", search.counts_equal).with("HAS_ROWS", params.length < params.count);
  launch(kernel, {ceil_div(output.count(), threads_in_block)}, Arguments(params),
         search.function());
}

}  // namespace plait::detail::cuda
