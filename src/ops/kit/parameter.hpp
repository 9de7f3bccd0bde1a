#pragma once

#include "dispatch/host_input.hpp"
#include "ops/kit/formula.hpp"

namespace plait::detail {

/// A number, or a tensor that it keeps alive.
struct Parameter {
  Parameter(Tensor x) : tensor(std::move(x)) {}
  Parameter(const Scalar& x) : number(x) {}
  Parameter(const Scalar& x, DType type) : number(x), dtype(type) {}

  operator Argument() const {
    Argument argument = tensor.defined() ? Argument(tensor) : Argument(number);
    argument.dtype = dtype.value_or(argument.dtype);
    return argument;
  }

  Tensor tensor;
  Scalar number;
  /// What a formula sees as the number's dtype, in place of its kind's default.
  std::optional<DType> dtype;
};

/// The start of one traced word, as a single element of `dtype`.
Tensor element_at(const Tensor& words, int which, DType dtype);
/// One word of host state, as `int64`.
Parameter word_of(const HostInput& input, int which);

/// A real number for formulas, which a replay reads anew unless it is a constant.
class HostNumber {
 public:
  HostNumber(double constant) : now_(constant) {}
  explicit HostNumber(std::function<double()> read) : read_(std::move(read)), now_(read_()) {}

  /// For a formula that computes with it in `dtype`, which is `float32` or `float64`.
  Parameter in(DType dtype, Device device) const;

 private:
  std::function<double()> read_;
  double now_;
  mutable Tensors traced_;
};

}  // namespace plait::detail
