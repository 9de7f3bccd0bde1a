#pragma once

#include <variant>

#include "solvers/support.hpp"

namespace plait::detail::solvers {

/// A `LinearOperator` as the solvers use it.
class Operator {
 public:
  static const Operator& of(const LinearOperator& given) { return *given.operator_; }
  static const auto& handle_of(const LinearOperator& given) { return given.operator_; }

  explicit Operator(const SparseMatrix& matrix);
  explicit Operator(const Tensor& matrix);
  /// Without `backward`, the adjoint is the derivative of `forward`.
  explicit Operator(UnaryFunction forward, UnaryFunction backward = {},
                    std::optional<Shape> shape = {}, TensorOptions options = {})
      : forward_(std::move(forward)),
        backward_(std::move(backward)),
        shape_(std::move(shape)),
        options_(options) {}

  /// The product with a vector, in at least its dtype. Throws if a function gives another shape.
  Tensor operator()(const Tensor& x) const;
  Operator adjoint() const;
  /// The same, in the form that multiplies fastest, without gradients.
  Operator for_iterating() const;
  /// The same for complex vectors, of which a real function sees one part at a time.
  Operator complexified() const;
  /// The same, with errors that call it `name` in `function`.
  Operator named(const char* name, const char* function) const;

  /// A function may have none.
  const std::optional<Shape>& shape() const { return shape_; }
  /// The dtype and device of its vectors, as far as they are known.
  const TensorOptions& options() const { return options_; }
  /// Throws `ValueError` unless it can be square and multiply x, which errors call `what`.
  void check_square_for(const Tensor& x, const char* what) const;
  /// Its elements. For a function, throws `ValueError` with this remedy.
  SparseMatrix matrix(const char* remedy) const;

 private:
  UnaryFunction forward_;
  UnaryFunction backward_;
  std::optional<Shape> shape_;
  TensorOptions options_;
  std::variant<std::monostate, SparseMatrix, Tensor> matrix_;
  const char* name_ = "A";
  const char* function_ = "LinearOperator";
};

}  // namespace plait::detail::solvers
