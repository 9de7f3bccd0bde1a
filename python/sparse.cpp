#include "plait/sparse.hpp"

#include "options.hpp"

namespace plait::python {
namespace {

using sparse::Format;
using sparse::SparseMatrix;
using MatrixClass = nb::class_<SparseMatrix>;

/// In the order of `Format`.
constexpr std::array<std::string_view, 3> format_names{"coo", "csr", "csc"};

std::string_view format_name(const SparseMatrix& a) {
  return format_names[static_cast<std::size_t>(a.format())];
}

SparseMatrix from_dense(const Tensor& x, const std::string& format, double threshold) {
  const auto* const found = std::ranges::find(format_names, format);
  if (found == format_names.end())
    throw ValueError("from_dense: the format \"" + format + "\" is not one of coo, csr and csc");
  return sparse::from_dense(x, {static_cast<Format>(found - format_names.begin()), threshold});
}

void bind_properties(MatrixClass& matrix) {
  def_property(matrix, "format", format_name);
  def_property(matrix, "shape", [](const SparseMatrix& a) { return a.shape(); });
  def_property(matrix, "nnz", &SparseMatrix::nnz);
  def_property(matrix, "device", &SparseMatrix::device);
  def_property(matrix, "values", [](const SparseMatrix& a) { return a.values(); });
  def_property(matrix, "rows", &SparseMatrix::rows);
  def_property(matrix, "cols", &SparseMatrix::cols);
  def_property(matrix, "indices", &SparseMatrix::indices);
  def_property(matrix, "indptr", &SparseMatrix::indptr);
  def_property(matrix, "T", &SparseMatrix::T);
  matrix.def_prop_ro(
      "ndim", [](const SparseMatrix&) { return 2; }, "The number of axes, which is 2.");
  matrix.def_prop_ro(
      "dtype", [](const SparseMatrix& a) { return shared(a.dtype()); }, nb::rv_policy::reference,
      docstring(matrix, "dtype"));
  matrix.def("__repr__", [](const SparseMatrix& a) {
    return nb::str("SparseMatrix(shape={}, nnz={}, format='{}', dtype={}, device='{}')")
        .format(a.shape(), a.nnz(), format_name(a), a.dtype().name(), a.device());
  });
}

void bind_methods(MatrixClass& matrix) {
  def(matrix, "with_values", &SparseMatrix::with_values, "values"_a);
  def(matrix, "shares_pattern_with", &SparseMatrix::shares_pattern_with, "other"_a);
  def(matrix, "to_dense", &SparseMatrix::to_dense);
  def(matrix, "to_coo", &SparseMatrix::to_coo);
  def(matrix, "to_csr", &SparseMatrix::to_csr);
  def(matrix, "to_csc", &SparseMatrix::to_csc);
  def(
      matrix, "to_device",
      [](const SparseMatrix& a, const DeviceArgument::value_type& device) {
        return a.to_device(resolve_or_cpu(device));
      },
      "device"_a);
  def(matrix, "astype", &SparseMatrix::astype, "dtype"_a);
  def(matrix, "conj", &SparseMatrix::conj);
  def(matrix, "prune", &SparseMatrix::prune, "threshold"_a = 0.0);
  matrix.def(
      "__getitem__",
      [](const SparseMatrix& a, nb::handle key) {
        const Index index = to_index(key, a.device());
        const GilRelease unlocked;
        return a[index];
      },
      "key"_a.none(), "Some rows, or `a[rows, cols]`, as a matrix; an integer keeps its axis.");
  // Otherwise Python would iterate by indexing, until an error that a GPU may raise only later.
  matrix.attr("__iter__") = nb::none();
  def(matrix, "diagonal", &SparseMatrix::diagonal, "offset"_a = 0);
  def(
      matrix, "sum",
      [](const SparseMatrix& a, const optional<Axes>& axis, optional<DType> dtype, bool keepdims) {
        return a.sum({axis.value_or(Axes()), dtype, keepdims});
      },
      "axis"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(), "keepdims"_a = false);
  def(matrix, "row_norms", &SparseMatrix::row_norms, "ord"_a = 2.0);
  def(matrix, "col_norms", &SparseMatrix::col_norms, "ord"_a = 2.0);
  def(matrix, "scale_rows", &SparseMatrix::scale_rows, "scale"_a);
  def(matrix, "scale_cols", &SparseMatrix::scale_cols, "scale"_a);
  def(
      matrix, "equilibrate",
      [](const SparseMatrix& a, int iterations) {
        return as_tuple<3>(a.equilibrate({iterations}));
      },
      nb::kw_only(), "iterations"_a = sparse::EquilibrateOptions().iterations);
  matrix.def(
      "to_scipy",
      [](const SparseMatrix& a) {
        return nb::borrow<nb::any>(nb::module_::import_("plait.sparse._scipy").attr("to_scipy")(a));
      },
      "A copy as a SciPy sparse array of the same format. Raises TypeError for a dtype that SciPy\n"
      "lacks: the floats of 16 bits or fewer.");
}

void bind_operators(MatrixClass& matrix) {
  using Matrix = const SparseMatrix&;
  const auto operation = [&](const char* name, auto function) {
    matrix.def(name, function, nb::is_operator(), Unlocked());
  };
  operation("__matmul__", [](Matrix a, const Tensor& b) { return sparse::matmul(a, b); });
  operation("__matmul__", [](Matrix a, Matrix b) { return sparse::matmul(a, b); });
  operation("__rmatmul__", [](Matrix b, const Tensor& a) { return sparse::matmul(a, b); });
  operation("__neg__", [](Matrix a) { return -a; });
  operation("__add__", [](Matrix a, Matrix b) { return a + b; });
  operation("__add__", [](Matrix a, const Tensor& b) { return a + b; });
  operation("__radd__", [](Matrix b, const Tensor& a) { return a + b; });
  operation("__sub__", [](Matrix a, Matrix b) { return a - b; });
  operation("__sub__", [](Matrix a, const Tensor& b) { return a - b; });
  operation("__rsub__", [](Matrix b, const Tensor& a) { return a - b; });
  operation("__mul__", [](Matrix a, Matrix b) { return a * b; });
  operation("__mul__", [](Matrix a, const Operand& b) { return a * b; });
  operation("__rmul__", [](Matrix b, const Operand& a) { return a * b; });
  operation("__truediv__", [](Matrix a, Matrix b) { return a / b; });
  operation("__truediv__", [](Matrix a, const Operand& b) { return a / b; });
  // A NumPy array as the other operand is converted, as it is for a tensor's operators.
  for (const char* name : {"__matmul__", "__rmatmul__", "__add__", "__radd__", "__sub__",
                           "__rsub__", "__mul__", "__rmul__", "__truediv__"}) {
    const auto with_array = [name](nb::pointer_and_handle<SparseMatrix> self, nb::handle other) {
      if (!nb::hasattr(other, "__array_interface__") || to_scalar(other)) throw nb::next_overload();
      return nb::cast<std::variant<Tensor, SparseMatrix>>(self.h.attr(name)(to_tensor(other)));
    };
    matrix.def(name, with_array, nb::is_operator());
  }
  // This makes NumPy defer to the matrix's operators, instead of making an array of objects.
  matrix.attr("__array_ufunc__") = nb::none();
}

}  // namespace

void bind_sparse(nb::module_& parent) {
  nb::module_ m = parent.def_submodule("_sparse");
  MatrixClass matrix(m, "SparseMatrix", docstring(m, "SparseMatrix"));
  bind_properties(matrix);
  bind_methods(matrix);
  bind_operators(matrix);

  def(m, "coo", sparse::coo, "values"_a, "rows"_a, "cols"_a, "shape"_a);
  def(m, "csr", sparse::csr, "values"_a, "indices"_a, "indptr"_a, "shape"_a);
  def(m, "csc", sparse::csc, "values"_a, "indices"_a, "indptr"_a, "shape"_a);
  def(m, "from_dense", from_dense, "x"_a, "format"_a = "csr", "threshold"_a = 0.0);
  def(m, "from_diagonal", sparse::from_diagonal, "x"_a);
  def(m, "sampled_matmul", sparse::sampled_matmul, "a"_a, "b"_a, "pattern"_a);
}

}  // namespace plait::python
