#include "plait/manipulation.hpp"

#include <nanobind/stl/map.h>

#include "nested_list.hpp"
#include "options.hpp"
#include "plait/einsum.hpp"
#include "plait/indexing.hpp"

namespace plait::python {
namespace {

/// The sizes of `x.reshape(2, 3)` or `x.reshape((2, 3))`.
Shape shape_of(const nb::args& sizes) {
  const optional<Dims> shape = to_dims(sizes.size() == 1 ? sizes[0] : nb::handle(sizes));
  if (!shape) throw TypeError("reshape: the sizes must be integers");
  return *shape;
}

void bind_shapes(nb::module_& m, TensorClass& tensor) {
  def(m, "reshape", spread<1>(reshape), "x"_a, "shape"_a, nb::kw_only(), "copy"_a = nb::none());
  tensor.def(
      "reshape",
      [](const Tensor& x, const nb::args& sizes, optional<bool> copy) {
        const Shape shape = shape_of(sizes);
        const GilRelease unlocked;
        return reshape(x, shape, {copy});
      },
      "shape"_a, "copy"_a = nb::none(), docstring(m, "reshape"),
      nb::sig("def reshape(self, *shape: int | collections.abc.Sequence[int], copy: bool | None = "
              "None) -> Tensor"));
  def_with_method(m, tensor, "flatten", flatten, "start_axis"_a = 0, "end_axis"_a = -1);
  def_with_method(m, tensor, "squeeze", squeeze, "axis"_a = nb::none());
  def(m, "expand_dims", expand_dims, "x"_a, "axis"_a = 0);

  def(m, "permute_dims", permute_dims, "x"_a, "axes"_a);
  def_with_method(m, tensor, "transpose", nb::overload_cast<const Tensor&, int, int>(transpose),
                  "axis1"_a, "axis2"_a);
  def_with_method(
      m, tensor, "transpose",
      [](const Tensor& x, const optional<Dims>& axes) {
        return axes ? permute_dims(x, *axes) : transpose(x);
      },
      "axes"_a = nb::none());
  tensor.def(
      "transpose",
      [](const Tensor& x, int first, int second, int third, const nb::args& rest) {
        Dims axes{first, second, third};
        for (const nb::handle axis : rest) axes.push_back(to_saturated(axis));
        return permute_dims(x, axes);
      },
      "A view with the axes in this order, as in NumPy.",
      nb::sig("def transpose(self, first: int, second: int, third: int, /, *rest: int) -> Tensor"));
  def(m, "matrix_transpose", matrix_transpose, "x"_a);
  def(m, "moveaxis", moveaxis, "x"_a, "source"_a, "destination"_a);
  def(m, "flip", spread<1>(flip), "x"_a, "axis"_a = nb::none());
  def(m, "broadcast_to", broadcast_to, "x"_a, "shape"_a);
  def(m, "_broadcast_arrays", broadcast_arrays);
  def(m, "_broadcast_shapes", broadcast_shapes);
}

void bind_parts(nb::module_& m, TensorClass& tensor) {
  const auto first_axis = "axis"_a = 0;
  def_with_method(m, tensor, "narrow", narrow, "axis"_a, "start"_a, "length"_a);
  def(m, "split", spread<1>(nb::overload_cast<const Tensor&, int64_t, AxisOptions>(split)), "x"_a,
      "indices_or_sections"_a, first_axis);
  def(
      m, "split",
      [](const Tensor& x, const std::vector<int64_t>& indices, int axis) {
        return split(x, Dims(indices), {axis});
      },
      "x"_a, "indices_or_sections"_a, first_axis);
  def_with_method(m, tensor, "chunk", spread<1>(chunk), "chunks"_a, first_axis);
  m.def(
      "unstack",
      [](const Tensor& x, int axis) {
        return nb::typed<nb::tuple, Tensor, nb::ellipsis>(nb::tuple(nb::cast(unstack(x, {axis}))));
      },
      "x"_a, first_axis, docstring(m, "unstack"));
  def(m, "concat", spread<1>(concat), "arrays"_a, "axis"_a.none() = 0);
  def(m, "stack", spread<1>(stack), "arrays"_a, first_axis);
}

/// The widths of `pad` from NumPy's `{axis: width or (before, after)}`.
NestedList widths_by_axis(const std::map<int, Dims>& given, int rank) {
  std::vector<Scalar> widths(2 * rank);
  for (const auto& [axis, pair] : given) {
    if (axis < -rank || axis >= rank) {
      throw IndexError("pad: axis " + std::to_string(axis) + " is out of range for " +
                       std::to_string(rank) + " axes");
    }
    if (pair.size() != 1 && pair.size() != 2) {
      throw ValueError("pad: axis " + std::to_string(axis) + " needs one width or two");
    }
    const int first = 2 * ((axis + rank) % rank);
    widths[first] = pair.front();
    widths[first + 1] = pair.back();
  }
  return {Shape{rank, 2}, widths};
}

void bind_windows(nb::module_& m, TensorClass& tensor) {
  def_with_method(m, tensor, "as_strided", spread<1>(as_strided), "shape"_a, "strides"_a,
                  "offset"_a = nb::none());
  def(m, "sliding_window", spread<2>(sliding_window), "x"_a, "window_shape"_a,
      "axis"_a = nb::none(), "step"_a = 1);
  def(m, "diag", spread<1>(diag), "x"_a, "k"_a = 0);
  def(m, "diagflat", spread<1>(diagflat), "x"_a, "k"_a = 0);
  def(
      m, "pad",
      [](const Tensor& x, const std::variant<Numbers, std::map<int, Dims>>& pad_width,
         std::string_view mode, const optional<Numbers>& constants) {
        const Numbers* widths = std::get_if<0>(&pad_width);
        return pad(
            x, widths ? nested(*widths, "pad") : widths_by_axis(std::get<1>(pad_width), x.ndim()),
            {mode, constants ? optional(nested(*constants, "pad")) : std::nullopt});
      },
      "x"_a, "pad_width"_a, "mode"_a = "constant", nb::kw_only(), "constant_values"_a = nb::none());
}

void bind_indexing(nb::module_& m, TensorClass& tensor) {
  def(m, "take", spread<1>(take), "x"_a, "indices"_a, "axis"_a = nb::none());
  def(m, "take_along_axis", spread<1>(take_along_axis), "x"_a, "indices"_a, "axis"_a = -1);
  def(m, "put_along_axis", put_along_axis, "x"_a, "indices"_a, "values"_a, "axis"_a);
  def(m, "scatter_reduce", spread<1>(scatter_reduce), "x"_a, "indices"_a, "values"_a, "axis"_a,
      "reduce"_a, "include_self"_a = true);
  def(m, "bincount", spread<2>(bincount), "x"_a, "weights"_a = nb::none(), "minlength"_a = 0);
  def(m, "slice_assign", slice_assign, "x"_a, "values"_a, "axis"_a, "start"_a);
  def_with_method(m, tensor, "masked_fill", masked_fill, "mask"_a, "value"_a);
}

}  // namespace

void bind_manipulation(nb::module_& m, TensorClass& tensor) {
  bind_shapes(m, tensor);
  bind_parts(m, tensor);
  bind_windows(m, tensor);
  bind_indexing(m, tensor);
  def_with_method(m, tensor, "contiguous", contiguous);
  def_with_method(m, tensor, "copy", copy);
  def(m, "repeat", spread<1>(repeat), "x"_a, "repeats"_a, "axis"_a = nb::none());
  def(m, "tile", tile, "x"_a, "repetitions"_a);
  def(m, "roll", spread<1>(roll), "x"_a, "shift"_a, "axis"_a = nb::none());
  def(m, "_meshgrid", spread<1>(meshgrid));
  def(m, "kron", kron, "x1"_a, "x2"_a);
  def(m, "_einsum", einsum);
  def(m, "bitcast", bitcast, "x"_a, "dtype"_a);
  def(m, "tril", spread<1>(tril), "x"_a, "k"_a = 0);
  def(m, "triu", spread<1>(triu), "x"_a, "k"_a = 0);
}

}  // namespace plait::python
