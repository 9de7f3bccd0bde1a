#pragma once

#include <functional>
#include <vector>

#include "plait/tensor.hpp"

#pragma GCC visibility push(default)
namespace plait {

/// A scope that sets whether this thread records operations for differentiation.
class [[nodiscard]] GradMode {
 public:
  explicit GradMode(bool enabled);
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;
  ~GradMode();

 private:
  bool previous_;
};

/// A scope in which this thread records nothing: `const auto scope = no_grad();`.
inline GradMode no_grad() { return GradMode(false); }

/// Whether this thread records operations for differentiation.
bool is_grad_enabled();

/// A list of tensors.
using Tensors = std::vector<Tensor>;
/// A function from tensors to tensors, as transforms take it.
using Function = std::function<Tensors(const Tensors&)>;

/// What `vjp` returns.
struct VjpResult {
  Tensors out;
  /// Maps one cotangent for each output to one gradient for each primal. It may be called many
  /// times, and throws `ValueError` if the cotangents do not match the outputs.
  Function pullback;
};

/// Reverse mode: runs `f` and returns its results with their pullback. No `grad()` changes.
/// Throws `TypeError` unless every primal is floating or complex.
VjpResult vjp(const Function& f, const Tensors& primals);

/// What `jvp` returns.
struct JvpResult {
  Tensors out;
  Tensors tangent;
};

/// Forward mode: runs `f` and returns its results with their derivatives along `tangents`.
/// Throws as `vjp` does, and `ValueError` if the tangents do not match the primals.
JvpResult jvp(const Function& f, const Tensors& primals, const Tensors& tangents);

}  // namespace plait
#pragma GCC visibility pop
