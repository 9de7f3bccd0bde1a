// The parameter of `select.cuh`.

#pragma once

#include "backends/cuda/codegen/params.hpp"

#ifndef __CUDACC__
#include "backends/cuda/codegen/arguments.hpp"
#endif

namespace plait::kernels {

template <class Element = void>
struct SelectArrays {
  /// The tensor that is indexed.
  Element* picked;
  /// The result of a gather, or the values of a scatter.
  Element* dense;
};

struct IndexedAxis {
  const int64* indices;
  int64 size, stride;
  /// What is added to a negative index.
  int64 wrap;
};

template <class Element, int Indices, int Rank>
struct SelectParams : SelectArrays<Element> {
  IndexedAxis axes[Indices];
  /// Its operands are `picked`, `dense`, then the indices.
  Loop<Rank, 2 + Indices> loop;
  Faults faults;
};

}  // namespace plait::kernels

#ifndef __CUDACC__
namespace plait::detail::cuda {

inline Arguments select_arguments(const kernels::SelectArrays<>& arrays,
                                  std::span<const kernels::IndexedAxis> axes, const Loop& loop,
                                  const kernels::Faults& faults) {
  Arguments arguments(arrays);
  for (const kernels::IndexedAxis& axis : axes) arguments.append(axis);
  arguments.append(loop);
  arguments.append(faults);
  return arguments;
}

}  // namespace plait::detail::cuda
#endif
