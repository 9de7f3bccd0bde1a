#include "plait/numeric.hpp"

#include "options.hpp"

namespace plait::python {

void bind_numeric(nb::module_& m) {
  const auto x = "x"_a;
  const auto a = "a"_a;
  const auto b = "b"_a;
  const auto none = nb::none();
  const auto axis = "axis"_a = none;
  const auto keepdims = "keepdims"_a = false;
  const auto equal_nan = "equal_nan"_a = false;
  const auto rtol = "rtol"_a = CloseOptions().rtol;
  const auto atol = "atol"_a = CloseOptions().atol;
  def(m, "isclose", spread<3>(isclose), a, b, rtol, atol, equal_nan);
  def(m, "allclose", spread<3>(allclose), a, b, rtol, atol, equal_nan);
  def(m, "array_equal", spread<1>(array_equal), a, b, equal_nan);

  def(m, "nan_to_num", spread<3>(nan_to_num), x, nb::kw_only(), "nan"_a = 0.0, "posinf"_a = none,
      "neginf"_a = none);
  def(m, "nansum", spread<3>(nansum), x, axis, nb::kw_only(), "dtype"_a = none, keepdims);
  for (const auto& [name, function] :
       {std::pair{"nanmean", &nanmean}, {"nanmax", nanmax}, {"nanmin", nanmin}})
    def(m, name, spread<2>(function), x, axis, nb::kw_only(), keepdims);

  def(m, "dot", dot, a, b);
  def(m, "average", spread<3>(average), x, axis, "weights"_a = none, nb::kw_only(), keepdims);
  def(m, "logcumsumexp", spread<1>(logcumsumexp), x, axis);
  def(m, "convolve", spread<1>(convolve), a, "v"_a, "mode"_a = "full");

  def(m, "interp", spread<3>(interp), x, "xp"_a, "fp"_a, "left"_a = none, "right"_a = none,
      "period"_a = none);
  def(m, "trapezoid", spread<3>(trapezoid), "y"_a, "x"_a = none, "dx"_a = 1.0, "axis"_a = -1);
  def(m, "logspace", spread<4>(logspace), "start"_a, "stop"_a, "num"_a = 50, nb::kw_only(),
      "dtype"_a = none, "device"_a = none, "endpoint"_a = true, "base"_a = 10.0);

  def(m, "atleast_2d", atleast_2d, x);
  def(m, "hstack", hstack, "arrays"_a);
  def(m, "vstack", vstack, "arrays"_a);
  def(m, "partition", spread<1>(partition), x, "kth"_a, "axis"_a = -1);

  // `plait/_arrays.py` makes tuples of these lists.
  def(
      m, "_gradient",
      [](const Tensor& f, const std::vector<std::variant<Tensor, double>>& given, const Axes& axes,
         int edge_order) {
        GradientOptions options{.axis = axes, .edge_order = edge_order};
        for (const auto& spacing : given)
          std::visit([&](const auto& form) { options.spacing.emplace_back(form); }, spacing);
        return gradient(f, options);
      },
      "f"_a, "spacing"_a, "axis"_a.none(), "edge_order"_a);
  def(m, "_unravel_index", unravel_index);
  def(m, "_triu_indices", spread<3>(triu_indices), "n"_a, "k"_a, "m"_a.none(), "device"_a.none());
}

}  // namespace plait::python
