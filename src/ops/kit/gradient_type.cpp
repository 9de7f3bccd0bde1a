#include "ops/kit/gradient_type.hpp"

#include "primitives/map.hpp"
#include "primitives/movement.hpp"

namespace plait::detail {
namespace {

/// Without a limit, a loop that takes each view from the last would cost quadratic time.
constexpr int most_views_followed = 32;

}  // namespace

bool is_float_cast(const Node& node) {
  const Map* map = node.is_leaf() ? nullptr : node.primitive().as<Map>();
  if (map == nullptr || node.edges().size() != 1) return false;
  const Array& from = node.input_spec(0);
  const Array& to = node.output_spec(0);
  return from.dtype.is_floating() && to.dtype.is_floating() && from.shape == to.shape &&
         map->program == &cast_program(from.dtype, to.dtype);
}

DType gradient_type(const Node* maker, DType dtype) {
  if (!is_narrow_float(dtype)) return dtype;
  for (int i = 0; i < most_views_followed && maker != nullptr && !maker->is_leaf(); ++i) {
    if (maker->primitive().as<View>() == nullptr && !is_float_cast(*maker)) break;
    if (!is_narrow_float(maker->input_spec(0).dtype)) return float32;
    maker = maker->edges()[0].node.get();
  }
  return dtype;
}

Array gradient_spec(const Node& node, std::size_t input) {
  const Array& spec = node.input_spec(input);
  return {spec.layout(), gradient_type(node.edges()[input].node.get(), spec.dtype), nullptr};
}

}  // namespace plait::detail
