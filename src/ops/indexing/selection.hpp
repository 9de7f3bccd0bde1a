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

/// As `scatter` with `minimum` or `maximum`, for x of a compute type, and differentiable. Values
/// that tie share the gradient, and so does x's own element if `self_ties`.
Tensor scatter_extremes(const Tensor& x, const IndexedSelection& where, const Tensor& values,
                        Combine combine, bool self_ties);

/// For each of `size` slots, how often the vector `slots` names it, or the sum of those weights.
/// The totals have 64 bits, or 128 if complex, since they grow by one term at a time.
Tensor tally(const Tensor& slots, std::int64_t size, const std::optional<Tensor>& weights,
             const char* function);

/// Checks values without waiting for a GPU. Unless all of `holds` is true, throws `ValueError`: at
/// once on the CPU, and on a GPU at the next read. `message` is a literal, "function: cause".
void require_all(const Tensor& holds, const char* message);

/// Replaces the selected elements of x itself, without recording.
void scatter_in_place(const Tensor& x, const IndexedSelection& where, const Tensor& values);

}  // namespace plait::detail
