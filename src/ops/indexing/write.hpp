#pragma once

#include "ops/indexing/selection.hpp"
#include "ops/kit/formula.hpp"

namespace plait::detail {

/// Whether a write of `values` to `x` must go on the tape.
bool is_tracked_write(const Tensor& x, const Operand& values);

/// `values` in x's dtype, on its device, as a view of `shape`. Leading axes of size 1 may be extra.
Tensor as_values_for(const Tensor& x, const Operand& values, const Shape& shape,
                     const char* function);

/// The result of an in-place operator as it is stored. Throws if it is of a higher kind than
/// `dtype`.
Value in_place_result(const Value& result, DType dtype);

/// Writes `formula(x, y)`, which has x's dtype, to x.
const Tensor& update(const Tensor& x, const Formula& formula, const Operand& y);

/// Adds `values` to the selected elements of x itself, without recording. Both have one real
/// compute type, and share no memory.
void add_to_selection(const Tensor& x, const IndexedSelection& where, const Tensor& values);

/// Replaces the selected elements of x itself and records that, at the cost of those elements. x is
/// no view and no leaf.
void replace_selection(const Tensor& x, const IndexedSelection& where, const Tensor& values);

/// Replaces the selected elements of x itself, where `is_tracked_write`.
void write_selection_tracked(const Tensor& x, const IndexedSelection& where, const Tensor& values);

/// What a recorded `Gather` or `Scatter` selected.
IndexedSelection recorded_selection(const Node& node);

}  // namespace plait::detail
