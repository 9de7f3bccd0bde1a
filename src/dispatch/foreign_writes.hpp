#pragma once

// A storage's version counts only Plait's own writes. Where another library can write too, the
// elements that a gradient needs are hashed when they are saved, and again when they are used.
// That copies nothing, and memory that no other library can reach is never hashed.

#include "core/array.hpp"

namespace plait::detail {

/// Starts to watch the elements of `saved`, which must not move or change until `unwatch`.
void watch(const Array& saved);
/// Does nothing if `saved` is not watched.
void unwatch(const Array& saved) noexcept;
/// Throws `ValueError` if another library has changed the elements since `watch`: at once on the
/// CPU, and on a GPU at the next read. `saved` only names the watch, and `elements` is a copy of
/// it.
void require_unchanged(const Array* saved, const Array& elements);

/// A time in which another library can write to a storage.
class Export {
 public:
  /// Elements that are watched already are hashed now, on the current stream.
  explicit Export(const Storage& storage);
  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;
  ~Export();

 private:
  const Storage* storage_;
};

}  // namespace plait::detail
