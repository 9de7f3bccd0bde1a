#pragma once

#include <atomic>
#include <functional>

#include "ir/builder.hpp"
#include "ops/kit/map_call.hpp"

namespace plait::detail {

/// What a formula takes: a tensor, a number, or a dtype for its body to read with `dtype()`.
struct Argument {
  Argument(const Tensor& x) : tensor(&x), dtype(array_of(x).dtype) {}
  Argument(const Scalar& x) : number(x), dtype(x.dtype()) {}
  template <Element T>
  Argument(T x) : Argument(Scalar(x)) {}
  Argument(const Operand& x)
      : Argument(x.tensor() ? Argument(*x.tensor()) : Argument(x.scalar())) {}
  Argument(DType type) : dtype(type) {}

  const Tensor* tensor = nullptr;
  Scalar number;
  DType dtype;
};

/// `x` if it is there, or else the number `fallback`.
inline Argument or_else(const std::optional<Tensor>& x, const Scalar& fallback) {
  return x ? Argument(*x) : Argument(fallback);
}

/// An element-wise function, written once for every dtype and device and differentiable:
///
///     static const Formula formula("silu", [](Value x) { return x * sigmoid(x); });
///     return formula(x);
///
/// The body runs once for each combination of argument dtypes, and returns a `Value` or `Values`.
/// Numbers stay arguments of the kernel, so changing one compiles nothing.
class Formula {
 public:
  template <class Body>
  Formula(const char* function, Body body) : function_(function), body_(spread(+body)) {}
  /// A body that takes any number of arguments.
  Formula(const char* function, Values (*body)(const Values&)) : function_(function), body_(body) {}
  /// One opcode.
  Formula(const char* function, Op op);

  /// The call, not yet run. Throws if the arguments' shapes or dtypes do not suit it.
  MapCall bind_all(std::span<const Argument> arguments) const;
  template <class... Arguments>
  MapCall bind(const Arguments&... arguments) const {
    return bind_all(std::array{Argument(arguments)...});
  }

  /// The only output.
  template <class... Arguments>
  Tensor operator()(const Arguments&... arguments) const {
    return bind(arguments...).run();
  }

 private:
  using Spread = std::function<Values(const Values&)>;
  using Signature = SmallVector<std::uint16_t, 16>;

  /// The formula for one signature. Like programs, these are never destroyed.
  struct Instance {
    Signature signature;
    const Program* program;
    std::vector<ScalarBinding> bindings;
    const Instance* next;
  };

  template <class Result, class... Parameters>
  static Spread spread(Result (*body)(Parameters...)) {
    return [body](const Values& values) {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return Values{body(values[I]...)};
      }(std::index_sequence_for<Parameters...>());
    };
  }

  const Instance* instantiate(std::span<const Argument> arguments,
                              const Signature& signature) const;

  const char* function_;
  Spread body_;
  mutable std::atomic<const Instance*> instances_{nullptr};
};

}  // namespace plait::detail
