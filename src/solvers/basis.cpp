#include "solvers/basis.hpp"

namespace plait::detail::solvers {

std::vector<Complex> Basis::extend(const Tensor& w) {
  const Tensor known = dense::first(rows_, 0, size_);
  Tensor rest = w;
  Tensors read;
  // Gram and Schmidt's classical method is two products, and twice is enough.
  for (int round = 0; round < 2 && size_ > 0; ++round) {
    read.push_back(conjugate(matmul(known, conjugate(metric_ ? metric_(rest) : rest))));
    rest = rest - matmul(read.back(), known);
  }
  const Tensor length = length_in(metric_, rest);
  read.push_back(as_type(length, w.dtype()));
  const std::vector<Complex> numbers = concat(read).to_vector<Complex>();

  std::vector<Complex> coefficients;
  double removed_last = 0;
  for (int64_t i = 0; i < size_; ++i) {
    coefficients.push_back(numbers[i] + numbers[size_ + i]);
    removed_last = std::hypot(removed_last, std::abs(numbers[size_ + i]));
  }
  // If the second round removed as much as it left, the first left only rounding errors.
  const bool is_in_span = numbers.back().real() <= removed_last || size_ == w.size();
  coefficients.push_back(is_in_span ? 0 : numbers.back());
  if (!is_in_span) {
    static const Formula scaled("solve", Op::divide);
    scaled.bind(rest, length).run_into(std::array{rows_[size_++]});
  }
  return coefficients;
}

Tensor Basis::combined(const Tensor& weights) const {
  return matmul(numbers_like(weights, rows_), dense::first(rows_, 0, weights.shape(-1)));
}

void Basis::assign(const Tensor& rows) {
  size_ = rows.shape(0);
  dense::first(rows_, 0, size_).assign(rows);
}

Tensor length_in(const UnaryFunction& metric, const Tensor& x) {
  Tensor length = dense::vector_norm(x, {.keepdims = true});
  if (!metric) return length;
  // The square of x's own length could leave the range.
  const Tensor unit = dense::exact_unit(length.detach());
  const Tensor scaled = x / unit;
  return unit * sqrt(abs(vecdot(scaled, metric(scaled))));
}

Tensor numbers_like(const Tensor& numbers, const Tensor& model) {
  const Tensor kept = model.dtype().is_complex() ? numbers : dense::real_part(numbers);
  return as_type(kept, model.dtype()).to_device(model.device());
}

}  // namespace plait::detail::solvers
