#pragma once

#include <concepts>
#include <memory>
#include <utility>

#include "plait/autograd.hpp"
#include "plait/tagged.hpp"

#pragma GCC visibility push(default)
namespace plait {

/// An element-wise function that runs as one kernel, its gradient as another.
///
/// The function is traced once for each combination of its arguments' shapes, dtypes and device.
/// Narrow floats round once, at the end. Tensors that it captures are read at each call and receive
/// gradients; other host state is fixed at tracing.
class Fused {
 public:
  explicit Fused(Function f);
  explicit Fused(TaggedFunction f);

  /// Throws `ValueError` if the function does anything that is not element-wise: reads a value,
  /// reduces, writes in place, takes a view of an argument, or draws random numbers.
  Tensors operator()(const Tensors& arguments) const { return call_tagged(arguments).tensors; }
  /// As above, with the tag that the function gave when it was traced for such arguments.
  TaggedTensors call_tagged(const Tensors& arguments) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// `f` as one kernel; see `Fused`. `f` names `Tensor` as the type of each parameter, and returns a
/// `Tensor` or `Tensors`:
///
///     const auto swish = fuse([](const Tensor& x) { return x / (1 + exp(-x)); });
///     const Tensor y = swish(x);
template <class Result, class... Parameters>
auto fuse(std::function<Result(Parameters...)> f) {
  Fused fused([f = std::move(f)](const Tensors& arguments) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return Tensors{f(arguments[I]...)};
    }(std::index_sequence_for<Parameters...>());
  });
  return [fused = std::move(fused)](const std::decay_t<Parameters>&... arguments) {
    if constexpr (std::same_as<Result, Tensor>) {
      return fused({arguments...}).front();
    } else {
      return fused({arguments...});
    }
  };
}

/// As above, for a lambda or a function.
template <class F>
auto fuse(F f) {
  return fuse(std::function(std::move(f)));
}

}  // namespace plait
#pragma GCC visibility pop
