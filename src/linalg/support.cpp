#include "linalg/support.hpp"

#include <set>

#include "ops/indexing/selection.hpp"
#include "ops/reductions/offsets.hpp"

namespace plait::linalg {
namespace {

/// A copy of the message that outlives the work that may report it.
const char* lasting_message(const char* function, const char* cause) {
  static std::mutex mutex;
  static auto& messages = *new std::set<std::string>();
  const std::scoped_lock lock(mutex);
  return messages.insert(std::string(function) + ": the matrix{} " + cause).first->c_str();
}

AxisSet matrix_axes(const Tensor& x) { return {{-2, -1}, x.ndim(), "linalg"}; }

}  // namespace

Tensor working(const Tensor& x) { return x.astype(working_type(x.dtype()), {.copy = false}); }

void check_matrices(const Tensor& x, const char* function) {
  if (x.ndim() < 2) fail<ValueError>(function, x.shape(), " has fewer than two axes");
}

void check_square(const Tensor& x, const char* function) {
  check_matrices(x, function);
  if (x.shape(-1) != x.shape(-2))
    fail<ValueError>(function, "needs square matrices, but the shape is ", x.shape());
}

Tensor matrices(const Tensor& x, const char* function) {
  check_matrices(x, function);
  return working(x);
}

Tensor square_matrices(const Tensor& x, const char* function) {
  check_square(x, function);
  return working(x);
}

Tensor rounded(const Tensor& result, DType given) {
  const bool narrows = detail::is_narrow_float(given) && result.dtype().is_floating();
  return narrows ? result.astype(given) : result.contiguous();
}

bool is_second(std::string_view given, std::array<std::string_view, 2> names,
               const char* function) {
  if (given != names[0] && given != names[1])
    fail<ValueError>(function, '"', given, "\" is neither \"", names[0], "\" nor \"", names[1],
                     '"');
  return given == names[1];
}

Equations::Equations(const Tensor& left, const Tensor& right, const char* function, int axis)
    : given(detail::promote(left.dtype(), right.dtype(), function)), is_vector(right.ndim() == 1) {
  check_matrices(left, function);
  if (right.ndim() == 0 || right.shape(is_vector ? 0 : -2) != left.shape(axis)) {
    fail<ValueError>(function, "the matrices ", left.shape(), " do not fit the right-hand side ",
                     right.shape());
  }
  detail::require_one_device(left, right, function);
  const DType dtype = working_type(given);
  a = left.astype(dtype, {.copy = false});
  b = (is_vector ? as_column(right) : right).astype(dtype, {.copy = false});
  b = with_batch(b, detail::broadcast(batch_of(a), batch_of(b), function));
}

Tensor Equations::finish(const Tensor& x) const {
  return rounded(is_vector ? squeeze(x, -1) : x, given);
}

Tensor with_batch(const Tensor& x, const Shape& batch) {
  return batch_of(x) == batch ? x : broadcast_to(x, joined(batch, sublist(x.shape(), -2)));
}

Tensor conjugate(const Tensor& x) { return x.dtype().is_complex() ? conj(x) : x; }

Tensor real_part(const Tensor& x) { return x.dtype().is_complex() ? real(x) : x; }

Tensor hermitian_part(const Tensor& x) {
  static const Formula mean("linalg", [](Value a, Value b) { return a * 0.5 + conj(b) * 0.5; });
  return mean(x, x.mT());
}

Tensor identity(const Tensor& x, int64_t rows, std::optional<int64_t> columns) {
  return eye(rows, columns, {.dtype = x.dtype(), .device = x.device()});
}

Grid::Grid(const Tensor& x) {
  const Tensor all = arange(std::max(x.shape(-2), x.shape(-1)), {int32, x.device()});
  i = as_column(first(all, 0, x.shape(-2)));
  j = first(all, 0, x.shape(-1));
}

Value is_finite(const Value& x) {
  if (x.dtype().is_floating()) return abs(x) < std::numeric_limits<double>::infinity();
  return ~(isnan(x) | isinf(x));
}

Tensor exact_unit(const Tensor& sizes) {
  static const Formula formula(
      "linalg", [](Value size) { return where(is_finite(size), power_of_two(size), 1); });
  return formula(sizes);
}

Tensor squared_lengths(const Tensor& x, const Axes& axes) {
  static const Formula squared("linalg", [](Value z) { return real(z * conj(z)); });
  return squared.bind(x).reduce(Combine::add, AxisSet(axes, x.ndim(), "linalg"), true);
}

Tensor largest_magnitude(const Tensor& x) {
  static const Formula magnitude("linalg", [](Value z) {
    return z.dtype().is_complex() ? maximum(abs(real(z)), abs(imag(z))) : abs(z);
  });
  return magnitude.bind(x.detach())
      .reduce(x.size() > 0 ? Combine::maximum : Combine::add, matrix_axes(x), true);
}

void require_each(const Tensor& holds, const char* function, const char* cause) {
  static const Formula from_the_end("linalg", [](Value is_fine, Value count) {
    return where(is_fine, 0, is_fine.builder().index() - count);
  });
  if (holds.size() == 0 || detail::is_seen_to_hold(holds)) return;
  // See `fail_index`: the position of a failure is reported as an index that is out of range.
  const Tensor position = from_the_end.bind(holds.flatten(), holds.size())
                              .reduce(Combine::minimum, AxisSet(0, 1, function), true);
  const detail::Selection one{{1}, {detail::Selection::indexed}, false};
  detail::gather(broadcast_to(position, {holds.size()}),
                 {one, {position}, lasting_message(function, cause)});
}

Tensor are_finite(const Tensor& x) {
  static const Formula formula("linalg", [](Value element) { return is_finite(element); });
  if (x.size() == 0) return ones(batch_of(x), {bool_, x.device()});
  return formula.bind(x).reduce(Combine::minimum, matrix_axes(x), false);
}

void require_finite(const Tensor& x, const char* function) {
  require_each(are_finite(x), function, "is not finite");
}

void require_regular(const Tensor& diagonals, const char* function) {
  static const Formula divides("linalg", [](Value x) { return (x != 0) & is_finite(x); });
  if (diagonals.size() == 0) return;
  const AxisSet last(-1, diagonals.ndim(), function);
  require_each(divides.bind(diagonals).reduce(Combine::minimum, last, false), function,
               "is singular");
}

}  // namespace plait::linalg
