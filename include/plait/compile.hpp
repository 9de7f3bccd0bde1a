#pragma once

#include <concepts>
#include <cstring>
#include <memory>
#include <string>
#include <tuple>
#include <utility>

#include "plait/autograd.hpp"
#include "plait/tagged.hpp"

namespace PLAIT_API plait {

/// A function that is traced once for each signature, fused, given its memory, and then replayed.
///
/// The signature is the arguments' shapes, strides, dtypes, devices and aliasing, the numbers among
/// them, the gradient mode, and which `grad()` that it reads are set. Backward passes, optimizer
/// steps, writes and random draws are replayed. Captured tensors, learning rates and generators are
/// read at each call. It is traced again once a captured tensor has been frozen or thawed or has
/// fewer handles than it had, or if it stored a new tensor outside its results.
///
/// A number or a flag that a lambda captures cannot be seen, and keeps the value that it had in the
/// trace. Nor can a captured variable be seen to get another tensor while a new handle keeps the
/// old one. Pass what changes as an argument instead.
class Compiled {
 public:
  explicit Compiled(Function f);
  explicit Compiled(TaggedFunction f);

  /// The results are the caller's. Throws `ValueError` if the function reads a value, or makes a
  /// tensor whose shape depends on values.
  Tensors operator()(const Tensors& arguments) const { return call_tagged(arguments).tensors; }
  /// As above, with the tag that the function gave when it was traced for such arguments.
  TaggedTensors call_tagged(const Tensors& arguments) const { return call(arguments, {}); }
  /// The kernels of the latest call, with the functions fused into each, and its memory.
  std::string explain() const;

 protected:
  /// The bits of the arguments that are numbers.
  using Numbers = std::vector<std::uint64_t>;
  using FunctionOfNumbers = std::function<TaggedTensors(const Tensors&, const Numbers&)>;

  explicit Compiled(FunctionOfNumbers f);
  TaggedTensors call(const Tensors& arguments, const Numbers& numbers) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// A `Compiled` that is called as the function that it was made from.
template <class Result, class... Parameters>
class CompiledAs : public Compiled {
 public:
  explicit CompiledAs(std::function<Result(Parameters...)> f)
      : Compiled(
            FunctionOfNumbers([f = std::move(f)](const Tensors& tensors, const Numbers& numbers) {
              [[maybe_unused]] Unpacker next{tensors, numbers};
              // Braces evaluate the arguments in their order.
              std::tuple<std::decay_t<Parameters>...> arguments{
                  next.template take<std::decay_t<Parameters>>()...};
              if constexpr (std::is_void_v<Result>) {
                return std::apply(f, std::move(arguments)), TaggedTensors();
              } else {
                return TaggedTensors{Tensors{std::apply(f, std::move(arguments))}, {}};
              }
            })) {}

  Result operator()(const std::decay_t<Parameters>&... arguments) const {
    Tensors tensors;
    Numbers numbers;
    (pack(arguments, tensors, numbers), ...);
    Tensors results = call(tensors, numbers).tensors;
    if constexpr (std::same_as<Result, Tensor>) return results.front();
    if constexpr (std::same_as<Result, Tensors>) return results;
  }

 private:
  template <class T>
  static void pack(const T& argument, Tensors& tensors, Numbers& numbers) {
    if constexpr (std::same_as<T, Tensors>) {
      static_assert((!std::same_as<std::decay_t<Parameters>, Tensor> && ...) &&
                        (std::same_as<std::decay_t<Parameters>, Tensors> + ...) == 1,
                    "a compiled function takes one Tensors, or any number of Tensor");
      tensors = argument;
    } else if constexpr (std::same_as<T, Tensor>) {
      tensors.push_back(argument);
    } else {
      static_assert((std::is_arithmetic_v<T> || std::is_enum_v<T>) && sizeof(T) <= 8,
                    "a compiled function takes tensors, numbers, flags and enumerations");
      std::memcpy(&numbers.emplace_back(), &argument, sizeof(T));
    }
  }

  struct Unpacker {
    template <class T>
    T take() {
      if constexpr (std::same_as<T, Tensors>) {
        return tensors;
      } else if constexpr (std::same_as<T, Tensor>) {
        return tensors.at(next_tensor++);
      } else {
        T number;
        std::memcpy(&number, &numbers.at(next_number++), sizeof(T));
        return number;
      }
    }

    const Tensors& tensors;
    const Numbers& numbers;
    std::size_t next_tensor = 0;
    std::size_t next_number = 0;
  };
};

/// `f` compiled; see `Compiled`. `f` takes one `Tensors` or any number of `Tensor`, with numbers,
/// flags and enumerations among them, and returns a `Tensor`, `Tensors` or nothing:
///
///     const auto step = compile([&](const Tensor& batch, bool training) {
///       optimizer.zero_grad();
///       const Tensor loss = model.loss(batch, training);
///       loss.backward();
///       optimizer.step();
///       return loss;
///     });
///
/// Each value of a number has a trace of its own, so pass one that changes often as a tensor.
template <class F>
auto compile(F f) {
  return CompiledAs(std::function(std::move(f)));
}

/// The work of one call of a function, on tensors that stay where they are.
class Graph {
 public:
  /// Does the work again: it reads the same tensors, and writes to the same ones, those that the
  /// function made and the caller kept among them. Throws `ValueError` while tracing, and if a
  /// `grad` that the work reads has been replaced, or a tensor frozen or thawed, since the capture.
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
