#include "plait/manipulation.hpp"

#include "options.hpp"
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
        const nb::gil_scoped_release unlocked;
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

void bind_indexing(nb::module_& m, TensorClass& tensor) {
  def(m, "take", spread<1>(take), "x"_a, "indices"_a, "axis"_a = nb::none());
  def(m, "take_along_axis", spread<1>(take_along_axis), "x"_a, "indices"_a, "axis"_a = -1);
  def(m, "put_along_axis", put_along_axis, "x"_a, "indices"_a, "values"_a, "axis"_a);
  def(m, "slice_assign", slice_assign, "x"_a, "values"_a, "axis"_a, "start"_a);
  def_with_method(m, tensor, "masked_fill", masked_fill, "mask"_a, "value"_a);
}

}  // namespace

void bind_manipulation(nb::module_& m, TensorClass& tensor) {
  bind_shapes(m, tensor);
  bind_parts(m, tensor);
  bind_indexing(m, tensor);
  def_with_method(m, tensor, "contiguous", contiguous);
  def_with_method(m, tensor, "copy", copy);
  def(m, "repeat", spread<1>(repeat), "x"_a, "repeats"_a, "axis"_a = nb::none());
  def(m, "tile", tile, "x"_a, "repetitions"_a);
  def(m, "roll", spread<1>(roll), "x"_a, "shift"_a, "axis"_a = nb::none());
  def(m, "_meshgrid", spread<1>(meshgrid));
  def(m, "bitcast", bitcast, "x"_a, "dtype"_a);
  def(m, "tril", spread<1>(tril), "x"_a, "k"_a = 0);
  def(m, "triu", spread<1>(triu), "x"_a, "k"_a = 0);
}

}  // namespace plait::python
