#include "plait/special.hpp"

#include "options.hpp"

namespace plait::python {

void bind_special(nb::module_& parent) {
  nb::module_ m = parent.def_submodule("special");
  using Unary = std::pair<const char*, Tensor (*)(const Tensor&)>;
#define F(name) Unary(#name, special::name)
  for (const auto& [name, function] :
       {F(erf), F(erfc), F(ndtr), F(expit), F(gamma), F(gammaln), F(digamma), F(j0), F(j1), F(y0),
        F(y1), F(i0), F(i1), F(k0), F(k1)}) {
    def(m, name, function, "x"_a);
  }
#undef F
  def(m, "erfinv", special::erfinv, "y"_a);
  def(m, "ndtri", special::ndtri, "p"_a);
  def(m, "logit", special::logit, "p"_a);
  def(m, "xlogy", special::xlogy, "x"_a, "y"_a);
  def(m, "ellipk", special::ellipk, "m"_a);
  def(m, "ellipe", special::ellipe, "m"_a);
  def(m, "beta", special::beta, "a"_a, "b"_a);
  def(m, "gammainc", special::gammainc, "a"_a, "x"_a);
  def(m, "gammaincc", special::gammaincc, "a"_a, "x"_a);
  def(m, "gammaincinv", special::gammaincinv, "a"_a, "y"_a);
  def(m, "betainc", special::betainc, "a"_a, "b"_a, "x"_a);
  def(m, "betaincinv", special::betaincinv, "a"_a, "b"_a, "y"_a);
  def(m, "hyp1f1", special::hyp1f1, "a"_a, "b"_a, "x"_a);
  def(m, "hyp2f1", special::hyp2f1, "a"_a, "b"_a, "c"_a, "x"_a);
  def(m, "eval_legendre", special::eval_legendre, "n"_a, "x"_a);
  def(m, "lpmv", special::lpmv, "m"_a, "v"_a, "x"_a);
  def(m, "sph_harm_y", special::sph_harm_y, "n"_a, "m"_a, "theta"_a, "phi"_a);

  const auto airy = [](const Tensor& x) { return as_tuple<4>(special::airy(x)); };
  const auto fresnel = [](const Tensor& x) { return as_tuple<2>(special::fresnel(x)); };
  def(m, "airy", airy, "x"_a);
  def(m, "fresnel", fresnel, "x"_a);
}

}  // namespace plait::python
