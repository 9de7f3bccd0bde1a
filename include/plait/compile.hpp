#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <utility>

#include "plait/autograd.hpp"
#include "plait/tagged.hpp"

namespace PLAIT_API plait {

/// A function that is traced once for each signature, fused, given its memory, and then replayed.
///
/// The signature is the arguments' shapes, strides, dtypes, devices and aliasing, which of them
/// require gradients, the gradient mode, and which `grad()` that it reads are set. Backward passes,
/// optimizer steps, writes and random draws are replayed. Captured tensors, learning rates and
/// generators are read at each call; other host state is fixed at tracing, and host side effects
/// happen only then.
class Compiled {
 public:
  explicit Compiled(Function f);
  explicit Compiled(TaggedFunction f);

  /// The results are the caller's. Throws `ValueError` if the function reads a value, or makes a
  /// tensor whose shape depends on values.
  Tensors operator()(const Tensors& arguments) const { return call_tagged(arguments).tensors; }
  /// As above, with the tag that the function gave when it was traced for such arguments.
  TaggedTensors call_tagged(const Tensors& arguments) const;
  /// The kernels of the latest call, with the functions fused into each, and its memory.
  std::string explain() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// A `Compiled` that is called as the function that it was made from.
template <class Result, class... Parameters>
class CompiledAs : public Compiled {
 public:
  explicit CompiledAs(std::function<Result(Parameters...)> f)
      : Compiled([f = std::move(f)](const Tensors& arguments) -> Tensors {
          return [&]<std::size_t... I>(std::index_sequence<I...>) {
            if constexpr (std::is_void_v<Result>) {
              return f(parameter<Parameters>(arguments, I)...), Tensors();
            } else {
              return Tensors{f(parameter<Parameters>(arguments, I)...)};
            }
          }(std::index_sequence_for<Parameters...>());
        }) {}

  Result operator()(const std::decay_t<Parameters>&... arguments) const {
    Tensors results = Compiled::operator()(Tensors{arguments...});
    if constexpr (std::same_as<Result, Tensor>) return results.front();
    if constexpr (std::same_as<Result, Tensors>) return results;
  }

 private:
  template <class Parameter>
  static const auto& parameter(const Tensors& arguments, [[maybe_unused]] std::size_t position) {
    if constexpr (std::same_as<std::decay_t<Parameter>, Tensors>) {
      return arguments;
    } else {
      return arguments[position];
    }
  }
};

/// `f` compiled; see `Compiled`. `f` takes one `Tensors` or any number of `Tensor`, and returns
/// either of those or nothing:
///
///     const auto step = compile([&](const Tensor& batch) {
///       optimizer.zero_grad();
///       const Tensor loss = model.loss(batch);
///       loss.backward();
///       optimizer.step();
///       return loss;
///     });
template <class F>
auto compile(F f) {
  return CompiledAs(std::function(std::move(f)));
}

/// The work of one call of a function, on tensors that stay where they are.
class Graph {
 public:
  /// Does the work again: it reads the same tensors, and writes to the same ones, those that the
  /// function made and the caller kept among them. Throws `ValueError` while tracing.
  void replay() const;
  /// The kernels, with the functions fused into each, and their memory.
  std::string explain() const;

 private:
  friend Graph capture(const std::function<void()>& f);
  struct State;
  explicit Graph(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// Runs `f` once, and returns its work for replay. Random draws, learning rates and step counts go
/// on from replay to replay. Throws as a compiled function does, and then none of the work is done.
Graph capture(const std::function<void()>& f);

}  // namespace plait
