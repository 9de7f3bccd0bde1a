// Launches gathers and scatters, in the widest units that their rows allow.

#include "primitives/indexing.hpp"

#include "backends/cuda/map/select_params.hpp"
#include "backends/cuda/runtime/merging.hpp"

namespace plait::detail::cuda {
namespace {

constexpr std::int64_t least_unrolled = 1 << 18;

/// How many elements of a row can move as one: rows are runs along which the indices stand still.
int elements_in_unit(const Loop& loop, const Selection::IndexedAxes& axes, const Bases& bases) {
  for (std::size_t i = Selection::first_index; i < loop.operands(); ++i) {
    if (loop.inner_stride(i) != 0) return 1;
  }
  const auto fits = [&](int lanes) {
    return loop.inner_size() % lanes == 0 &&
           bases.access(Selection::picked, lanes, loop) == Access::packed &&
           bases.access(Selection::dense, lanes, loop) == Access::packed &&
           std::ranges::all_of(axes, [&](const auto& axis) { return axis.stride % lanes == 0; });
  };
  int lanes = bases.widest_lanes(loop, Selection::first_index);
  while (!fits(lanes)) lanes /= 2;
  return lanes;
}

void select(CudaBackend& backend, const Selection& selection, const Array& tensor,
            const Array& dense, Arrays indices, bool gathers, std::optional<Combine> combine,
            const char* function) {
  const Selection::IndexedAxes axes = selection.indexed_axes(tensor);
  Loop loop = selection.loop(tensor, dense, indices);
  const auto [first, last] = tensor.extent();
  Walk walk;
  walk.is_wide = is_wide({&loop}, last - first);

  const int unit =
      combine ? 1 : elements_in_unit(loop, axes, Bases(std::array{&tensor, &dense}, {}, false));
  loop = in_vectors(loop, unit);
  for (int axis = 0; axis < loop.rank(); ++axis) {
    loop.stride(axis, Selection::picked) /= unit;
    loop.stride(axis, Selection::dense) /= unit;
  }
  const int bytes = unit * tensor.dtype.itemsize();
  const DType element = combine ? tensor.dtype : bytes == 16 ? complex128 : unsigned_type(bytes);
  walk.rank = loop.rank();
  walk.unroll = loop.count() < least_unrolled ? 1 : 4;
  if (Merger::is_chaining()) walk.unroll = chained_unroll(loop.count());
  KernelSpec kernel("backends/cuda/map/select.cuh", "SelectKernel");
  kernel.with(walk)
      .with("INDICES", std::ssize(indices))
      .with("GATHERS", gathers)
      .with("Element", element);
  kernel.with("COMBINES", combine.has_value()).with("ADDS", combine == Combine::add);
  kernel.with_function("combine", opcode_of(combine.value_or(Combine::add)),
                       combine ? element : uint32);

  SmallVector<kernels::IndexedAxis, 8> indexed;
  for (std::size_t k = 0; k < indices.size(); ++k) {
    indexed.push_back({.indices = indices[k]->data<kernels::int64>(),
                       .size = axes[k].size,
                       .stride = axes[k].stride / unit,
                       .wrap = axes[k].wrap});
  }
  const Arguments arguments = select_arguments({.picked = tensor.data(), .dense = dense.data()},
                                               indexed, loop, backend.faults(function));
  const std::int64_t blocks = ceil_div(loop.count(), std::int64_t{walk.unroll} * threads_in_block);
  backend.launch(kernel, {.blocks_x = blocks, .is_mergeable = true}, arguments, function);
}

}  // namespace

void CudaBackend::gather(const Gather& gather, const Array& source, Arrays indices,
                         const Array& output) {
  select(*this, gather.selection, source, output, indices, true, {}, gather.function());
}

void CudaBackend::scatter(const Scatter& scatter, const Array& values, Arrays indices,
                          const Array& target) {
  select(*this, scatter.selection, target, values, indices, false, scatter.combine,
         scatter.function());
}

}  // namespace plait::detail::cuda
