#pragma once

#include <memory>

#include "core/array.hpp"
#include "plait/tensor.hpp"

namespace plait::detail {

class Node;
class Rules;

/// One output of a node on the tape, or nothing.
struct Edge {
  std::shared_ptr<Node> node;
  std::size_t output = 0;

  explicit operator bool() const { return node != nullptr; }
  friend bool operator==(const Edge&, const Edge&) = default;
};

struct TensorImpl {
  // User-provided, so that `make_shared` does not zero the whole object first.
  TensorImpl() noexcept {}  // NOLINT(modernize-use-equals-default)

  Array array;
  /// What computed the elements. Read it through `history_of`, which accounts for later writes.
  Edge history;
  /// The storage's version when `history` was true.
  std::uint64_t history_version = 0;
  bool is_leaf = false;
  /// The node that a frozen leaf had. Thawing takes it again, with its hooks.
  std::shared_ptr<Node> frozen_leaf;
  /// For a view, the tensor whose elements it shows, which is never itself a view.
  std::shared_ptr<TensorImpl> base;
  /// For a view, how to differentiate it as a region of `base`.
  const Rules* view_rules = nullptr;
};

struct TensorAccess {
  static const std::shared_ptr<TensorImpl>& handle(const Tensor& x) {
    if (!x.impl_) [[unlikely]] {
      fail<ValueError>("Tensor", "this handle refers to no tensor");
    }
    return x.impl_;
  }
  static Tensor wrap(std::shared_ptr<TensorImpl> impl) {
    Tensor x;
    x.impl_ = std::move(impl);
    return x;
  }
};

inline TensorImpl& impl_of(const Tensor& x) { return *TensorAccess::handle(x); }
inline const Array& array_of(const Tensor& x) { return impl_of(x).array; }

/// A tensor of these elements, with no history and no base.
Tensor tensor_of(Array array);

[[noreturn]] void refuse_two_devices(Device first, Device second, const char* function);
/// Throws `ValueError` if their devices differ.
void require_one_device(const Tensor& a, const Tensor& b, const char* function);

/// The elements of `x` for the host to read. Throws while tracing, when they do not exist.
const Array& readable(const Tensor& x, const char* function);

}  // namespace plait::detail
