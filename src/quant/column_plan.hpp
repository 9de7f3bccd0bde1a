#pragma once

#include <cstdint>
#include <vector>

namespace plait::detail {

/// How the columns of matrices, which belong to groups of any sizes in any order, are stored in
/// blocks of one size. Each block has columns of one group only, and then perhaps padding.
struct ColumnPlan {
  /// Takes each column's group, for one matrix or more. A block has `code_bits` for each column,
  /// and `header_bytes`.
  ColumnPlan(const std::vector<std::vector<std::int64_t>>& groups_of_columns, std::int64_t groups,
             int code_bits, int header_bytes);

  /// A multiple of 16, as kernels need, unless that would more than double the bytes.
  std::int64_t block_size = 0;
  /// [matrices, stored columns], as `CompressedWeight::columns`. Empty if all stay in their places.
  std::vector<std::int64_t> columns;
  /// [matrices, blocks]. Empty if each block is the group of its number.
  std::vector<std::int64_t> groups_of_blocks;
};

}  // namespace plait::detail
