#include "plait/random.hpp"

#include "options.hpp"

namespace plait::python {
namespace {

/// Defines a function whose last parameter is a struct of `Count` options, the last four of which
/// are those of `DrawOptions`. `leading` names every argument before those four.
template <std::size_t Count, class Function, class... Leading>
void def_spread(nb::module_& m, const char* name, Function function, const Leading&... leading) {
  def(m, name, with_requires_grad(spread<Count>(function)), leading..., "shape"_a = nb::none(),
      "dtype"_a = nb::none(), "device"_a = nb::none(), "generator"_a = nb::none(),
      "requires_grad"_a = false);
}

void bind_generators(nb::module_& m) {
  using random::Generator;
  nb::class_<Generator> generator(m, "Generator", docstring(m, "Generator"));
  generator
      .def(
          "__init__",
          [](Generator* self, std::uint64_t seed, std::string_view engine) {
            new (self) Generator(seed, {engine});
          },
          "seed"_a, "engine"_a = "philox")
      .def_prop_ro("engine", &Generator::engine, docstring(generator, "engine"))
      .def_prop_rw("state", &Generator::state, &Generator::set_state,
                   docstring(generator, "state"));
  def(generator, "bits",
      spread<2>(+[](const Generator& self, int64_t n, const TensorOptions& options) {
        return self.bits(n, options);
      }),
      "n"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none());
  def(m, "seed", random::seed, "seed"_a);
  def(
      m, "default_generator",
      [](const DeviceArgument& device) {
        return random::default_generator(resolve_or_cpu(device));
      },
      "device"_a = nb::none());
}

void bind_distributions(nb::module_& m) {
  using namespace plait::random;
  const auto def_draw = [&](const char* name, auto function, const auto&... parameters) {
    def_spread<4>(m, name, function, parameters..., nb::kw_only());
  };
  constexpr auto of_one = nb::overload_cast<const Operand&, const DrawOptions&>;
  constexpr auto of_two = nb::overload_cast<const Operand&, const Operand&, const DrawOptions&>;
  def_draw("uniform", of_two(uniform), "low"_a = 0.0, "high"_a = 1.0);
  def_draw("normal", of_two(normal), "loc"_a = 0.0, "scale"_a = 1.0);
  def_draw("exponential", of_one(exponential), "scale"_a = 1.0);
  def_draw("laplace", of_two(laplace), "loc"_a = 0.0, "scale"_a = 1.0);
  def_draw("gamma", of_two(random::gamma), "concentration"_a, "scale"_a = 1.0);
  def_draw("beta", beta, "a"_a, "b"_a);
  def_draw("chisquare", chisquare, "df"_a);
  def_draw("standard_t", standard_t, "df"_a);
  def_draw("f", f, "dfnum"_a, "dfden"_a);
  def_draw("dirichlet", dirichlet, "alpha"_a);
  def_draw("multivariate_normal", multivariate_normal, "mean"_a, "cov"_a);
  def_draw("wishart", wishart, "df"_a, "scale"_a);
  def_draw(
      "integers",
      +[](int64_t low, optional<int64_t> high, const DrawOptions& options) {
        return high ? integers(low, *high, options) : integers(0, low, options);
      },
      "low"_a, "high"_a = nb::none());
  def_draw("permutation", nb::overload_cast<const Tensor&, int, const DrawOptions&>(permutation),
           "x"_a, "axis"_a = 0);
  def_draw("permutation", nb::overload_cast<int64_t, const DrawOptions&>(permutation), "x"_a);
  const auto def_choice = [&](auto function) {
    def_spread<7>(m, "choice", function, "a"_a, nb::kw_only(), "replace"_a = true,
                  "p"_a = nb::none(), "axis"_a = 0);
  };
  def_choice(nb::overload_cast<const Tensor&, const ChoiceOptions&>(choice));
  def_choice(nb::overload_cast<int64_t, const ChoiceOptions&>(choice));
  def_draw("categorical", categorical, "logits"_a);
  def_draw("bernoulli", bernoulli, "p"_a);
  def_draw("poisson", poisson, "lam"_a = 1.0);
  def_draw("binomial", binomial, "n"_a, "p"_a);
  def_draw("multinomial", multinomial, "n"_a, "pvals"_a);
}

}  // namespace

void bind_random(nb::module_& parent) {
  nb::module_ m = parent.def_submodule("random");
  bind_generators(m);
  bind_distributions(m);
  const auto def_sequence = [&](const char* name, auto function) {
    def_spread<6>(m, name, function, "n"_a, "d"_a, nb::kw_only(), "scramble"_a = true,
                  "skip"_a = 0);
  };
  def_sequence("sobol", random::sobol);
  def_sequence("halton", random::halton);
  def_spread<5>(m, "latin_hypercube", random::latin_hypercube, "n"_a, "d"_a, nb::kw_only(),
                "scramble"_a = true);
}

}  // namespace plait::python
