#include "plait/random.hpp"

#include "options.hpp"

namespace plait::python {

void bind_random(nb::module_& parent) {
  using namespace plait::random;
  nb::module_ m = parent.def_submodule("random");
  nb::class_<Generator> generator(m, "Generator", docstring(m, "Generator"));
  generator.def(nb::init<std::uint64_t>(), "seed"_a)
      .def_prop_rw("state", &Generator::state, &Generator::set_state,
                   docstring(generator, "state"));
  def(m, "seed", seed, "seed"_a);
  def(
      m, "default_generator",
      [](const DeviceArgument& device) { return default_generator(resolve_or_cpu(device)); },
      "device"_a = nb::none());

  const auto def_draw = [&](const char* name, auto function, const auto&... parameters) {
    def(m, name, spread<4>(function), parameters..., nb::kw_only(), "shape"_a = nb::none(),
        "dtype"_a = nb::none(), "device"_a = nb::none(), "generator"_a = nb::none());
  };
  constexpr auto of_two = nb::overload_cast<const Operand&, const Operand&, const DrawOptions&>;
  def_draw("uniform", of_two(uniform), "low"_a = 0.0, "high"_a = 1.0);
  def_draw("normal", of_two(normal), "loc"_a = 0.0, "scale"_a = 1.0);
  def_draw(
      "integers",
      +[](int64_t low, optional<int64_t> high, const DrawOptions& options) {
        return high ? integers(low, *high, options) : integers(0, low, options);
      },
      "low"_a, "high"_a = nb::none());
  def_draw("categorical", categorical, "logits"_a);
}

}  // namespace plait::python
