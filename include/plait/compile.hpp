#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <tuple>
#include <utility>

#include "plait/autograd.hpp"
#include "plait/traces.hpp"

#pragma GCC visibility push(default)
namespace plait {

/// Options of `compile`.
struct CompileOptions {
  /// How many traces are kept. The first trace past that many is reported on `std::clog`.
  std::int64_t max_signatures = 16;
};

/// A function that is traced once for each signature, fused, given its memory, and then replayed.
///
/// The signature is the arguments' shapes, strides, dtypes, devices and aliasing, the numbers among
/// them, the gradient mode, and which `grad()` that it reads are set. Backward passes, optimizer
/// steps, writes and random draws are replayed. Captured tensors, learning rates, generators and
/// training flags are read at each call. It is traced again once a captured tensor has been frozen
/// or thawed or has fewer handles than it had, or if it stored a new tensor outside its results.
///
/// A number or a flag that a lambda captures cannot be seen, and keeps the value that it had in the
/// trace. Nor can a captured variable be seen to get another tensor while a new handle keeps the
/// old one. Pass what changes as an argument instead.
class Compiled {
 public:
  /// Throws `ValueError` unless `max_signatures` is positive.
  explicit Compiled(Function f, const CompileOptions& options = {});
  explicit Compiled(TaggedFunction f, const CompileOptions& options = {});

  /// The results are the caller's. Throws `ValueError` if the function reads a value, or makes a
  /// tensor whose shape depends on values.
  Tensors operator()(const Tensors& arguments) const { return call_tagged(arguments).tensors; }
  /// As above, with the tag that the function gave when it was traced for such arguments.
  TaggedTensors call_tagged(const Tensors& arguments) const;
  /// The kernels of the latest call, with the functions fused into each, and its memory.
  std::string explain() const { return traces_.explain(); }

 protected:
  const detail::Traces& traces() const { return traces_; }

 private:
  detail::Traces traces_;
  std::shared_ptr<const detail::FlatFunction> f_;
};

/// A `Compiled` that is called as the function that it was made from.
template <class Result, class... Parameters>
class CompiledAs : public Compiled {
  using Original = std::function<Result(Parameters...)>;
  using Arguments = std::tuple<std::decay_t<Parameters>...>;

 public:
  explicit CompiledAs(Original f, const CompileOptions& options = {})
      : CompiledAs(std::make_shared<const Original>(std::move(f)), options) {}

  Result operator()(const std::decay_t<Parameters>&... arguments) const {
    detail::FlatArguments flat;
    flat.add(true);  // Tells these traces from those of `Compiled`'s own call.
    (flat.add_argument(arguments), ...);
    const auto traced = [&](const Tensors& tensors, const std::vector<Scalar>& floats) {
      Arguments copies(arguments...);
      auto next_tensor = tensors.begin();
      auto next_float = floats.begin();
      detail::replace_leaves(
          copies, [&] { return *next_tensor++; }, [&](const Scalar&) { return *next_float++; });
      return flat_result(*f_, std::move(copies));
    };
    [[maybe_unused]] const TaggedTensors made = traces().call(flat, std::cref(traced));
    if constexpr (!std::is_void_v<Result>) {
      Result result = *std::static_pointer_cast<Result>(made.tag);
      auto next = made.tensors.begin();
      detail::replace_leaves(result, [&] { return *next++; }, std::identity());
      return result;
    }
  }

 private:
  CompiledAs(const std::shared_ptr<const Original>& f, const CompileOptions& options)
      : Compiled(TaggedFunction([f](const Tensors& tensors) { return call_flat(*f, tensors); }),
                 options),
        f_(f) {}

  /// The result's tensors, with the rest of it as their tag.
  static TaggedTensors flat_result(const Original& f, Arguments&& arguments) {
    if constexpr (std::is_void_v<Result>) {
      return std::apply(f, std::move(arguments)), TaggedTensors();
    } else {
      const auto result = std::make_shared<Result>(std::apply(f, std::move(arguments)));
      detail::Leaves leaves;
      detail::add_leaves(*result, leaves);
      detail::replace_leaves(*result, detail::vacant_tensor,
                             [](const Scalar& x) { return x.to<double>(); });
      return {std::move(leaves.tensors), result};
    }
  }

  static TaggedTensors call_flat(const Original& f, const Tensors& tensors) {
    if constexpr (std::same_as<Arguments, std::tuple<Tensors>>) {
      return flat_result(f, {tensors});
    } else if constexpr ((std::same_as<std::decay_t<Parameters>, Tensor> && ...)) {
      if (tensors.size() == sizeof...(Parameters)) {
        return [&]<std::size_t... I>(std::index_sequence<I...>) {
          return flat_result(f, {tensors[I]...});
        }(std::index_sequence_for<Parameters...>());
      }
    }
    throw TypeError("compile: the function does not take this list of tensors");
  }

  std::shared_ptr<const Original> f_;
};

namespace detail {

template <class T>
concept CompilableParameter = is_tree<std::decay_t<T>>() && std::convertible_to<std::decay_t<T>, T>;

template <class Function>
inline constexpr bool has_compilable_types = false;
template <class Result, class... Parameters>
inline constexpr bool has_compilable_types<std::function<Result(Parameters...)>> =
    (std::is_void_v<Result> || is_tree<Result>()) && (CompilableParameter<Parameters> && ...);

template <class F>
concept Compilable = has_compilable_types<decltype(std::function(std::declval<F>()))>;

/// Stands for a function that was refused, so that using it causes no more errors.
struct Refused {
  Anything operator()(const auto&...) const;
  std::string explain() const;
};

}  // namespace detail

/// `f` compiled; see `Compiled`. `f` takes and returns any mix of tensors, layers, numbers,
/// strings, dtypes and devices, and pairs, tuples, optionals, vectors, maps and plain structs of
/// those, such as `topk`'s result:
///
///     const auto step = compile([&](const Tensor& batch, Scalar decay, bool training) {
///       optimizer.zero_grad();
///       const Tensor loss = model.loss(batch, training) + decay * model.penalty();
///       loss.backward();
///       optimizer.step();
///       return loss;
///     });
///
/// Each value of a number has a trace of its own, except for a float that is taken as a `Scalar`
/// and only meets tensors. Throws `ValueError` unless `max_signatures` is positive.
template <class F>
auto compile(F f, const CompileOptions& options = {}) {
  // Asserting the concept itself would have the compiler explain it at length.
  constexpr bool is_compilable = detail::Compilable<F>;
  if constexpr (is_compilable) {
    return CompiledAs(std::function(std::move(f)), options);
  } else {
    static_assert(
        is_compilable,
        "compile: the function must name its parameters' types (no auto), take them by "
        "value or const reference, and take and return only tensors, layers, numbers, strings, "
        "dtypes, devices, and pairs, tuples, optionals, vectors, maps or plain structs "
        "of those");
    return detail::Refused();
  }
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
#pragma GCC visibility pop
