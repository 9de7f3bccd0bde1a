#include "plait/sparse_linalg.hpp"

#include "options.hpp"

namespace plait::python {
namespace {

using namespace sparse::linalg;
using sparse::SparseMatrix;
using OperatorArgument = std::variant<LinearOperator, SparseMatrix, Tensor, Inverse, UnaryFunction>;
using OptionalTensor = const optional<Tensor>&;

/// A Python function, with a clear error where nanobind cannot convert what it returns.
UnaryFunction checked(const UnaryFunction& f) {
  return [f](const Tensor& x) {
    constexpr const char* message = "LinearOperator: the function must return a Tensor";
    try {
      return f(x);
    } catch (const nb::cast_error&) {
      throw TypeError(message);
    } catch (const nb::builtin_exception&) {  // It returned None.
      throw TypeError(message);
    }
  };
}

LinearOperator to_operator(const OperatorArgument& given) {
  if (const auto* f = std::get_if<UnaryFunction>(&given)) return checked(*f);
  return std::visit([](const auto& x) { return LinearOperator(x); }, given);
}

/// SciPy's `trans` is a letter here, and a number for dense matrices.
int to_trans(const std::variant<int, std::string>& given) {
  if (const int* number = std::get_if<int>(&given)) return *number;
  const auto& letter = std::get<std::string>(given);
  return letter.size() == 1 ? static_cast<int>(std::string_view("NTH").find(letter[0])) : -1;
}

void bind_inverse_classes(nb::module_& m) {
  nb::class_<Inverse> inverse(m, "Inverse", docstring(m, "Inverse"));
  def_property(inverse, "shape", &Inverse::shape);
  def_property(inverse, "nnz", &Inverse::nnz);
  const auto solve = [](const Inverse& self, const Tensor& b,
                        const std::variant<int, std::string>& trans) {
    return self.solve(b, {to_trans(trans)});
  };
  def(inverse, "solve", solve, "b"_a, "trans"_a = "N");
  for (const char* name : {"__call__", "__matmul__"})
    def(inverse, name, [](const Inverse& self, const Tensor& b) { return self.solve(b); }, "b"_a);
  const auto refactor = [](const Inverse& self, const SparseMatrix& a) {
    self.refactor(a);
    return &self;
  };
  def(inverse, "refactor", refactor, "A"_a, nb::rv_policy::none,
      nb::sig("def refactor(self, A: plait._core._sparse.SparseMatrix) -> typing.Self"));

  nb::class_<SparseLU, Inverse> lu(m, "SparseLU", docstring(m, "SparseLU"));
  def_property(lu, "L", &SparseLU::L);
  def_property(lu, "U", &SparseLU::U);
  def_property(lu, "perm_r", &SparseLU::perm_r);
  def_property(lu, "perm_c", &SparseLU::perm_c);
  nb::class_<SparseQR, Inverse> qr(m, "SparseQR", docstring(m, "SparseQR"));
  def_property(qr, "rank", &SparseQR::rank);
}

void bind_inverses(nb::module_& m) {
  const auto ordering = "permc_spec"_a = "AUTO";
  const auto threshold = "diag_pivot_thresh"_a = nb::none();
  def(m, "splu", spread<2>(splu), "A"_a, nb::kw_only(), ordering, threshold);
  def(m, "spsolve", spread<2>(spsolve), "A"_a, "b"_a, nb::kw_only(), ordering, threshold);
  def(m, "spqr", spread<1>(spqr), "A"_a, nb::kw_only(), "permc_spec"_a = "COLAMD");
  def(m, "solve_triangular", spread<2>(solve_triangular), "A"_a, "b"_a, "lower"_a = true,
      nb::kw_only(), "unit_diagonal"_a = false);
  def(m, "jacobi_preconditioner", jacobi_preconditioner, "A"_a);
  for (const auto& [name, factor] : {std::pair{"ilu", &ilu}, {"ic", ic}})
    def(m, name, spread<3>(factor), "A"_a, "level"_a = 0, "drop_tol"_a = 0.0, "shift"_a = 0.0);
  def(m, "amg", spread<2>(amg), "A"_a, nb::kw_only(), "strength"_a = AmgOptions().strength,
      "max_coarse"_a = AmgOptions().max_coarse);
  def(m, "colamd", colamd, "A"_a);
  def(m, "maximum_transversal", maximum_transversal, "A"_a);
  def(m, "structural_rank", structural_rank, "A"_a);
}

void bind_iteration_classes(nb::module_& m) {
  const auto make = [](LinearOperator* self, const Shape& shape, const UnaryFunction& matvec,
                       const optional<UnaryFunction>& rmatvec, optional<DType> dtype,
                       const DeviceArgument& device) {
    new (self) LinearOperator(
        shape, checked(matvec),
        {rmatvec ? checked(*rmatvec) : nullptr, dtype.value_or(float32), resolve_or_cpu(device)});
  };
  nb::class_<LinearOperator> linear(m, "LinearOperator", docstring(m, "LinearOperator"));
  linear.def("__init__", make, "shape"_a, "matvec"_a, "rmatvec"_a = nb::none(), nb::kw_only(),
             "dtype"_a = nb::none(), "device"_a = nb::none());
  for (const char* name : {"matvec", "__matmul__"})
    def(linear, name, &LinearOperator::matvec, "x"_a);
  def(linear, "rmatvec", &LinearOperator::rmatvec, "x"_a);

  nb::class_<SolveResult>(m, "SolveResult", docstring(m, "SolveResult"))
      .def_prop_ro("x", [](const SolveResult& result) { return result.x; })
      .def_ro("converged", &SolveResult::converged)
      .def_ro("iterations", &SolveResult::iterations)
      .def_ro("residual", &SolveResult::residual)
      .def_prop_ro("reason", [](const SolveResult& result) { return to_string(result.reason); })
      .def_ro("history", &SolveResult::history)
      .def("__repr__", [](const SolveResult& result) {
        return nb::str("SolveResult(reason='{}', iterations={}, residual={:.3g})")
            .format(to_string(result.reason), result.iterations, result.residual);
      });
}

/// `Own` are the types of the options beyond `SolveOptions`, and `keywords` their names.
template <class... Own, class Options, class... Keywords>
void def_solver(nb::module_& m, const char* name,
                SolveResult (*solve)(const LinearOperator&, const Tensor&, const Options&),
                const Keywords&... keywords) {
  const auto call = [solve](const OperatorArgument& a, const Tensor& b, OptionalTensor x0,
                            double rtol, double atol, optional<int64_t> maxiter,
                            const optional<OperatorArgument>& inverse,
                            const optional<Callback>& callback, Own... own) {
    const auto preconditioner = inverse ? optional(to_operator(*inverse)) : std::nullopt;
    return solve(to_operator(a), b,
                 {x0, rtol, atol, maxiter, preconditioner, callback.value_or(nullptr), own...});
  };
  def(m, name, call, "A"_a, "b"_a, nb::kw_only(), "x0"_a = nb::none(),
      "rtol"_a = SolveOptions().rtol, "atol"_a = 0.0, "maxiter"_a = nb::none(), "M"_a = nb::none(),
      "callback"_a = nb::none(), keywords...);
}

void bind_solvers(nb::module_& m) {
  for (const auto& [name, solve] : {std::pair{"cg", &cg},
                                    {"minres", minres},
                                    {"bicgstab", bicgstab},
                                    {"cgs", cgs},
                                    {"qmr", qmr}}) {
    def_solver(m, name, solve);
  }
  def_solver<int64_t>(m, "gmres", gmres, "restart"_a = GmresOptions().restart);
  def_solver<int64_t, int64_t>(m, "lgmres", lgmres, "restart"_a = LgmresOptions().restart,
                               "outer_k"_a = LgmresOptions().outer_k);
  def_solver<int64_t, int64_t>(m, "adaptive_gmres", adaptive_gmres,
                               "restart"_a = AdaptiveGmresOptions().restart,
                               "max_restart"_a = AdaptiveGmresOptions().max_restart);
  for (const auto& [name, solve] : {std::pair{"jacobi", &jacobi}, {"sor", sor}})
    def_solver<double>(m, name, solve, "omega"_a = 1.0);
}

void bind_eigensolvers(nb::module_& m) {
  using Count = optional<int64_t>;
  for (const auto& [name, search] : {std::pair{"eigsh", &eigsh}, {"eigs", eigs}}) {
    const auto call = [search](const OperatorArgument& a, int64_t k, optional<double> sigma,
                               std::string_view which, OptionalTensor v0, Count ncv, Count maxiter,
                               double tol, const optional<OperatorArgument>& mass) {
      const auto metric = mass ? optional(to_operator(*mass)) : std::nullopt;
      return as_tuple<2>(search(to_operator(a), {k, sigma, which, v0, ncv, maxiter, tol, metric}));
    };
    def(m, name, call, "A"_a, "k"_a = EigsOptions().k, nb::kw_only(), "sigma"_a = nb::none(),
        "which"_a = "LM", "v0"_a = nb::none(), "ncv"_a = nb::none(), "maxiter"_a = nb::none(),
        "tol"_a = 0.0, "M"_a = nb::none());
  }
  const auto call = [](const OperatorArgument& a, int64_t k, Count ncv, double tol,
                       std::string_view which, OptionalTensor v0, Count maxiter) {
    return as_tuple<3>(svds(to_operator(a), {k, ncv, tol, which, v0, maxiter}));
  };
  def(m, "svds", call, "A"_a, "k"_a = SvdsOptions().k, nb::kw_only(), "ncv"_a = nb::none(),
      "tol"_a = 0.0, "which"_a = "LM", "v0"_a = nb::none(), "maxiter"_a = nb::none());
}

}  // namespace

void bind_sparse_linalg(nb::module_& parent) {
  nb::module_ m = parent.def_submodule("_sparse_linalg");
  bind_inverse_classes(m);
  bind_inverses(m);
  bind_iteration_classes(m);
  bind_solvers(m);
  bind_eigensolvers(m);
}

}  // namespace plait::python
