#pragma once

#include "dispatch/dispatch.hpp"
#include "primitives/indexing.hpp"

namespace plait::detail {

/// A selection with its `int64` indices.
struct IndexedSelection {
  Selection selection;
  Tensors indices;
  const char* function;
};

/// `indices` as `int64`. Throws `TypeError` unless they are integers.
Tensor as_indices(const Tensor& indices, const char* function);

/// What `take` selects.
IndexedSelection select_on_axis(const Tensor& x, const Tensor& indices, int axis,
                                const char* function);
/// What `take_along_axis` selects.
IndexedSelection select_along_axis(const Tensor& x, const Tensor& indices, int axis,
                                   const char* function);

Tensor gather(const Tensor& x, const IndexedSelection& where);

/// A copy of x with `values`, of x's dtype and the selection's shape, combined into the selected
/// elements or, without `combine`, replacing them. Only `add` and replacing differentiate.
Tensor scatter(const Tensor& x, const IndexedSelection& where, const Tensor& values,
               std::optional<Combine> combine);

/// Replaces the selected elements of x itself, without recording.
void scatter_in_place(const Tensor& x, const IndexedSelection& where, const Tensor& values);

}  // namespace plait::detail
