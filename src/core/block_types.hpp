#pragma once

// The block dtypes: GGUF's, and those that users register. A layout counts their elements, but each
// block lies whole in the last axis, so only its bytes are ever given to a back end.

#include <string>

#include "core/array.hpp"
#include "core/weight_format.hpp"

namespace plait::detail {

struct BlockType {
  std::string name;
  std::int64_t size;
  std::int64_t bytes;
  /// Null unless the dtype has a `BlockLayout`.
  const BlockCoding* coding;
  /// The `BlockFormat` of a user's dtype, which only the layers above know. Null for GGUF's.
  std::shared_ptr<const void> codec;
};

const BlockType& block_type(DType dtype);
std::optional<DType> find_block_type(std::string_view name);
/// Throws `ValueError` if the name is taken or there is no room.
DType add_block_type(BlockType type);

/// Throws `ValueError` unless the layout keeps each block whole.
void check_whole_blocks(const Layout& layout, DType dtype, const char* function);
/// The `uint8` array [..., blocks, bytes].
Array bytes_of_blocks(const Array& array);

}  // namespace plait::detail
