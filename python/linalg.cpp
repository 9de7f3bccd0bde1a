// Linear algebra, polynomials and tensor decompositions.

#include "plait/linalg.hpp"

#include <nanobind/stl/pair.h>

#include "options.hpp"
#include "plait/decompose.hpp"
#include "plait/polynomial.hpp"

namespace plait::python {
namespace {

using namespace linalg;
using OrderArgument = std::variant<double, std::string>;

/// The result points into `given`, which must outlive it.
Order to_order(const OrderArgument& given) {
  const auto* name = std::get_if<std::string>(&given);
  return name != nullptr ? Order(name->c_str()) : Order(std::get<double>(given));
}

/// SciPy's `trans` is a number or a letter.
int to_trans(const std::variant<int, std::string>& given) {
  if (const int* number = std::get_if<int>(&given)) return *number;
  const auto& letter = std::get<std::string>(given);
  return letter == "N" ? 0 : letter == "T" ? 1 : letter == "C" ? 2 : -1;
}

}  // namespace

template <>
struct Keyword<Order> {
  using Type = const OrderArgument&;
  static Order value(const OrderArgument& given) { return to_order(given); }
};

template <>
struct Keyword<optional<Order>> {
  using Type = const optional<OrderArgument>&;
  static optional<Order> value(const optional<OrderArgument>& given) {
    return given ? optional(to_order(*given)) : std::nullopt;
  }
};

namespace {

// `plait/_linalg.py` gives these tuples their names.
void bind_tuples(nb::module_& m) {
  using Name = std::string_view;
  def(m, "_slogdet", [](const Tensor& x) { return as_tuple<2>(slogdet(x)); });
  def(m, "_lu", [](const Tensor& a) { return as_tuple<3>(lu(a)); });
  def(m, "_lu_factor", [](const Tensor& a) { return as_tuple<2>(lu_factor(a)); });
  def(m, "_qr", [](const Tensor& x, Name mode) { return as_tuple<2>(qr(x, {mode})); });
  def(m, "_eigh", [](const Tensor& x) { return as_tuple<2>(eigh(x)); });
  def(m, "_generalized_eigh",
      [](const Tensor& a, const Tensor& b) { return as_tuple<2>(eigh(a, b)); });
  def(m, "_eig", [](const Tensor& x) { return as_tuple<2>(eig(x)); });
  def(m, "_svd", [](const Tensor& x, bool is_full) { return as_tuple<3>(svd(x, {is_full})); });
  def(m, "_polar", [](const Tensor& a, Name side) { return as_tuple<2>(polar(a, {side})); });
  def(m, "_schur", [](const Tensor& a, Name output) { return as_tuple<2>(schur(a, {output})); });
  def(m, "_rsf2csf", [](const Tensor& t, const Tensor& z) { return as_tuple<2>(rsf2csf(t, z)); });
  def(m, "_qz", [](const Tensor& a, const Tensor& b, Name output) {
    return as_tuple<4>(qz(a, b, {output}));
  });
  def(
      m, "_lstsq",
      [](const Tensor& a, const Tensor& b, const optional<Operand>& rcond) {
        return as_tuple<4>(lstsq(a, b, {rcond}));
      },
      "a"_a, "b"_a, "rcond"_a.none());
}

void bind_solvers(nb::module_& m) {
  using Trans = const std::variant<int, std::string>&;
  def(m, "solve", solve, "x1"_a, "x2"_a);
  def(
      m, "solve_triangular",
      [](const Tensor& a, const Tensor& b, Trans trans, bool lower, bool unit_diagonal) {
        return solve_triangular(a, b, {to_trans(trans), lower, unit_diagonal});
      },
      "a"_a, "b"_a, "trans"_a = 0, "lower"_a = false, "unit_diagonal"_a = false);
  def(
      m, "solve_banded",
      [](std::pair<int64_t, int64_t> band, const Tensor& ab, const Tensor& b) {
        return solve_banded({band.first, band.second}, ab, b);
      },
      "l_and_u"_a, "ab"_a, "b"_a);
  def(
      m, "lu_solve",
      [](const std::pair<Tensor, Tensor>& factors, const Tensor& b, Trans trans) {
        return lu_solve({factors.first, factors.second}, b, {to_trans(trans)});
      },
      "lu_and_piv"_a, "b"_a, "trans"_a = 0);
  def(
      m, "cho_solve",
      [](const std::pair<Tensor, bool>& factor, const Tensor& b) {
        return cho_solve(factor.first, b, {.upper = !factor.second});
      },
      "c_and_lower"_a, "b"_a);
}

void bind_matrices(nb::module_ m) {
  const nb::exception<LinAlgError> error(m, "LinAlgError", PyExc_ValueError);
  error.attr("__doc__") = docstring(m, "LinAlgError");
  error.attr("__module__") = "plait.linalg";
  bind_tuples(m);
  bind_solvers(m);
  for (const auto& [name, function] : {std::pair("inv", &inv),
                                       {"det", &det},
                                       {"eigvals", &eigvals},
                                       {"eigvalsh", &eigvalsh},
                                       {"svdvals", &svdvals}}) {
    def(m, name, function, "x"_a);
  }
  for (const auto& [name, function] :
       {std::pair("expm", &expm), {"sqrtm", &sqrtm}, {"logm", &logm}, {"signm", &signm}}) {
    def(m, name, function, "a"_a);
  }
  const auto none = nb::none();
  const auto keepdims = "keepdims"_a = false;
  def(m, "cross", spread<1>(cross), "x1"_a, "x2"_a, nb::kw_only(), "axis"_a = -1);
  def(m, "outer", outer, "x1"_a, "x2"_a);
  def(m, "khatri_rao", khatri_rao, "a"_a, "b"_a);
  def(m, "matrix_power", matrix_power, "x"_a, "n"_a);
  def(m, "diagonal", spread<1>(diagonal), "x"_a, nb::kw_only(), "offset"_a = 0);
  def(m, "trace", spread<2>(trace), "x"_a, nb::kw_only(), "offset"_a = 0, "dtype"_a = none);
  def(m, "cholesky", spread<1>(cholesky), "x"_a, nb::kw_only(), "upper"_a = false);
  def(m, "matrix_rank", spread<1>(matrix_rank), "x"_a, nb::kw_only(), "rtol"_a = none);
  def(m, "pinv", spread<1>(pinv), "x"_a, nb::kw_only(), "rtol"_a = none);
  def(m, "vector_norm", spread<3>(vector_norm), "x"_a, nb::kw_only(), "axis"_a = none, keepdims,
      "ord"_a = 2);
  def(m, "matrix_norm", spread<2>(matrix_norm), "x"_a, nb::kw_only(), keepdims, "ord"_a = "fro");
  def(m, "norm", spread<3>(linalg::norm), "x"_a, "ord"_a = none, "axis"_a = none, keepdims);
  def(m, "cond", spread<1>(cond), "x"_a, "p"_a = none);
  def(m, "fractional_matrix_power", fractional_matrix_power, "a"_a, "t"_a);
  def(m, "funm", funm, "a"_a, "func"_a);
}

void bind_polynomial(nb::module_ m) {
  using namespace polynomial;
  def(m, "polyval", spread<1>(polyval), "x"_a, "c"_a, "tensor"_a = true);
  def(m, "polymul", polymul, "c1"_a, "c2"_a);
  def(m, "polyfromroots", polyfromroots, "roots"_a);
  def(m, "polyroots", polyroots, "c"_a);
}

template <class Result>
nb::class_<Result> bind_result(nb::module_& m, const char* name) {
  nb::class_<Result> result(m, name, docstring(m, name));
  def(result, "to_tensor", &Result::to_tensor);
  return result;
}

void bind_decompose(nb::module_ m) {
  using namespace decompose;
  bind_result<Tucker>(m, "Tucker")
      .def(nb::init<Tensor, Tensors>(), "core"_a, "factors"_a)
      .def_ro("core", &Tucker::core)
      .def_ro("factors", &Tucker::factors);
  bind_result<CP>(m, "CP")
      .def(nb::init<Tensor, Tensors>(), "weights"_a, "factors"_a)
      .def_ro("weights", &CP::weights)
      .def_ro("factors", &CP::factors);
  bind_result<TensorTrain>(m, "TensorTrain")
      .def(nb::init<Tensors>(), "cores"_a)
      .def_ro("cores", &TensorTrain::cores);
  const auto iterations = "iterations"_a = IterationOptions().iterations;
  const auto tol = "tol"_a = 0.0;
  def(m, "unfold", unfold, "x"_a, "mode"_a);
  def(m, "fold", fold, "matrix"_a, "mode"_a, "shape"_a);
  def(m, "mode_product", mode_product, "x"_a, "matrix"_a, "mode"_a);
  def(m, "hosvd", spread<1>(hosvd), "x"_a, "ranks"_a = nb::none());
  def(m, "tucker", spread<2>(tucker), "x"_a, "ranks"_a, nb::kw_only(), iterations, tol);
  def(m, "cp", spread<2>(cp), "x"_a, "rank"_a, nb::kw_only(), iterations, tol);
  def(m, "tensor_train", spread<2>(tensor_train), "x"_a, "ranks"_a = nb::none(), nb::kw_only(),
      tol);
}

}  // namespace

void bind_linalg(nb::module_& parent) {
  // `plait/linalg.py` adds to these functions, so their submodule needs another name than `linalg`.
  bind_matrices(parent.def_submodule("_linalg"));
  bind_polynomial(parent.def_submodule("polynomial"));
  bind_decompose(parent.def_submodule("decompose"));
}

}  // namespace plait::python
