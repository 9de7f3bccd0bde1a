#pragma once

#include <span>

#include "core/dtype.hpp"
#include "core/layout.hpp"
#include "core/storage.hpp"

namespace plait::detail {

/// Typed elements in a storage: a tensor as back ends see it, without its history.
struct Array : Layout {
  DType dtype;
  std::shared_ptr<Storage> storage;

  /// A new row-major array with unset elements.
  static Array allocate(Runtime& runtime, const Shape& shape, DType dtype, const char* function);

  const Layout& layout() const { return *this; }
  Array with_layout(const Layout& other) const { return {other, dtype, storage}; }
  Runtime& runtime() const { return storage->runtime(); }
  std::size_t byte_count() const { return count() * info(dtype).itemsize; }
  std::size_t byte_offset() const { return offset * info(dtype).itemsize; }

  /// The address of the first element, on devices whose buffers are addresses.
  std::byte* data() const { return static_cast<std::byte*>(storage->memory()) + byte_offset(); }
  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(data());
  }
};

/// The operands of a kernel.
using Arrays = std::span<const Array* const>;

/// Whether the two might share an element. Never wrongly false.
bool may_overlap(const Array& a, const Array& b);
/// Whether both put each position at the same bytes.
bool same_elements(const Array& a, const Array& b);

}  // namespace plait::detail
