#include "ops/kit/rules.hpp"

#include <algorithm>

#include "plait/operators.hpp"

namespace plait::detail {

Flags defined_flags(const Tensors& incoming) {
  Flags flags;
  for (const Tensor& x : incoming) flags.push_back(x.defined());
  return flags;
}

Device device_of_defined(const Tensors& incoming) {
  return std::ranges::find_if(incoming, &Tensor::defined)->device();
}

Tensor add_defined(const Tensor& x, const Tensor& y) {
  if (x.defined() && y.defined()) return x + y;
  return x.defined() ? x : y;
}

void save_factors(Node& node) {
  if (node.edges()[0]) node.save_input(1);
  if (node.edges()[1]) node.save_input(0);
}

}  // namespace plait::detail
