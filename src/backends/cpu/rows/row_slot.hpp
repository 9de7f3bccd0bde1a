#pragma once

#include "core/array.hpp"

namespace plait::detail::cpu {

/// Where the current batch of rows lies in a slot of `RowStages`. Steps are strides in elements.
struct RowSlot {
  const Array* array;
  std::int64_t row_step;
  std::int64_t column_step;
  /// Whether stores to it should bypass the caches.
  bool is_streamed = false;
  std::int64_t offset = 0;
  std::byte* data = array->data();
  std::int64_t itemsize = array->dtype.itemsize();

  std::byte* at(std::int64_t row, std::int64_t column = 0) const {
    return data + (offset + row * row_step + column * column_step) * itemsize;
  }
};

}  // namespace plait::detail::cpu
