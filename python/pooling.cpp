#include "plait/pooling.hpp"

#include "options.hpp"

namespace plait::python {

void bind_pooling(nb::module_& m) {
  auto functions = nb::borrow<nb::module_>(m.attr("nn"));
  def(functions, "max_pool2d", spread<4>(nn::max_pool2d), "x"_a, "kernel_size"_a,
      "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1, "ceil_mode"_a = false);
  def(functions, "avg_pool2d", spread<5>(nn::avg_pool2d), "x"_a, "kernel_size"_a,
      "stride"_a = nb::none(), "padding"_a = 0, "ceil_mode"_a = false, "count_include_pad"_a = true,
      "divisor_override"_a = nb::none());
}

}  // namespace plait::python
