#include "solvers/operator.hpp"

#include "plait/ownership.hpp"

namespace plait {
namespace detail::solvers {

Operator::Operator(const SparseMatrix& matrix)
    : Operator([matrix](const Tensor& x) { return matmul(matrix, x); }, {}, matrix.shape(),
               {matrix.dtype(), matrix.device()}) {
  matrix_ = matrix;
}

Operator::Operator(const Tensor& matrix)
    : Operator([matrix](const Tensor& x) { return matmul(matrix, x); }, {}, matrix.shape(),
               {matrix.dtype(), matrix.device()}) {
  if (matrix.ndim() != 2) fail<ValueError>(function_, matrix.shape(), " is not a matrix's shape");
  matrix_ = matrix;
}

Tensor Operator::operator()(const Tensor& x) const {
  if (shape_ && x.shape() != Shape{(*shape_)[1]})
    fail<ValueError>(function_, name_, " is ", *shape_, ", so it cannot multiply ", x.shape());
  const Tensor y = forward_(x);
  const Shape expected = shape_ ? Shape{(*shape_)[0]} : x.shape();
  if (y.shape() != expected) {
    fail<ValueError>(function_, name_, " must give a vector of shape ", expected, ", but gave ",
                     y.shape());
  }
  return as_type(y, promote(x.dtype(), y.dtype(), function_));
}

Operator Operator::adjoint() const {
  // These derive the matrix anew in each product, since a backward pass frees what it has seen.
  const UnaryFunction derived = [self = *this](const Tensor& y) {
    if (const auto* matrix = std::get_if<SparseMatrix>(&self.matrix_))
      return conjugate(matmul(matrix->T(), conjugate(y)));
    const Tensor origin =
        zeros(self.shape_ ? Shape{(*self.shape_)[1]} : y.shape(), {y.dtype(), y.device()});
    const Function product = [&](const Tensors& x) { return Tensors{self(x[0])}; };
    const auto [out, pullback] = vjp(product, {origin});
    return pullback({as_type(y, out[0].dtype())})[0];
  };
  std::optional<Shape> shape;
  if (shape_) shape = Shape{(*shape_)[1], (*shape_)[0]};
  return Operator(backward_ ? backward_ : derived, forward_, shape, options_)
      .named(name_, function_);
}

Operator Operator::for_iterating() const {
  const auto* matrix = std::get_if<SparseMatrix>(&matrix_);
  if (matrix == nullptr) return *this;
  return Operator(working(detached(*matrix)).to_csr()).named(name_, function_);
}

Operator Operator::complexified() const {
  const auto by_parts = [](const Operator& real_only) {
    return [real_only](const Tensor& x) {
      return real_only(real(x)) + real_only(imag(x)) * Complex(0, 1);
    };
  };
  return Operator(by_parts(*this), by_parts(adjoint()), shape_, options_).named(name_, function_);
}

Operator Operator::named(const char* name, const char* function) const {
  Operator copy = *this;
  copy.name_ = name;
  copy.function_ = function;
  return copy;
}

void Operator::check_square_for(const Tensor& x, const char* what) const {
  if (x.ndim() != 1) fail<ValueError>(function_, what, " must be a vector, but is ", x.shape());
  if (shape_ && *shape_ != Shape{x.size(), x.size()}) {
    fail<ValueError>(function_, name_, " must be square and as long as ", what, ", but they are ",
                     *shape_, " and ", x.shape());
  }
  if (options_.device && *options_.device != x.device()) {
    fail<ValueError>(function_, name_, " is on ", *options_.device, " and ", what, " on ",
                     x.device(), "; move one with to_device");
  }
}

SparseMatrix Operator::matrix(const char* remedy) const {
  if (const auto* matrix = std::get_if<SparseMatrix>(&matrix_)) return *matrix;
  if (const auto* matrix = std::get_if<Tensor>(&matrix_)) return sparse::from_dense(*matrix);
  fail<ValueError>(function_, "needs the elements of ", name_, ", which is a function; ", remedy);
}

}  // namespace detail::solvers

void detail::add_operator(OwnershipWalk& walk, const sparse::linalg::LinearOperator& given) {
  const auto& handle = solvers::Operator::handle_of(given);
  if (walk.owns(handle)) walk.add_functions(*handle);
}

namespace sparse::linalg {

using detail::solvers::Operator;

LinearOperator::LinearOperator(const SparseMatrix& matrix)
    : operator_(std::make_shared<Operator>(matrix)) {}

LinearOperator::LinearOperator(const Tensor& matrix)
    : operator_(std::make_shared<Operator>(matrix)) {}

LinearOperator::LinearOperator(UnaryFunction matvec)
    : operator_(std::make_shared<Operator>(std::move(matvec))) {}

LinearOperator::LinearOperator(const Shape& shape, UnaryFunction matvec,
                               const OperatorOptions& options)
    : operator_(std::make_shared<Operator>(std::move(matvec), options.rmatvec, shape,
                                           TensorOptions{options.dtype, options.device})) {
  if (shape.size() != 2 || shape[0] < 0 || shape[1] < 0)
    detail::fail<ValueError>("LinearOperator", shape, " is not a matrix's shape");
}

Tensor LinearOperator::matvec(const Tensor& x) const { return (*operator_)(x); }

Tensor LinearOperator::rmatvec(const Tensor& x) const {
  return operator_->adjoint()(detail::solvers::working(x));
}

}  // namespace sparse::linalg
}  // namespace plait
