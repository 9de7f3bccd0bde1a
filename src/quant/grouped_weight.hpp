#pragma once

// What the checkpoints' formats have in common on their way to a `PackedWeight`.

#include <vector>

#include "plait/block_layout.hpp"
#include "plait/packed.hpp"

namespace plait::detail {

/// A weight [..., out, in] whose values are scale * (code - zero), with a scale and perhaps a zero
/// for each group of a row's columns. All its shapes are checked.
struct GroupedWeight {
  /// [..., out, in] of `uint8`, `int8` or FP8, with one code in each.
  Tensor codes;
  int bits = 8;
  /// Floating [..., out, groups].
  Tensor scales;
  /// Real, and like the scales.
  std::optional<Tensor> zeros{};
  /// Subtracted from `uint8` codes, as a zero that all groups share.
  int offset = 0;
  /// How many neighbouring columns are a group. The last may have fewer.
  std::int64_t group = 0;
  /// In place of that, each column's group: one list for all the matrices, or one for each.
  std::vector<std::vector<std::int64_t>> groups_of_columns{};
};

/// Throws `ValueError` if the tensors are on different devices.
nn::PackedWeight pack_groups(const GroupedWeight& given, const char* function);

/// The weight [..., out, blocks * `block_size`] whose bytes are [..., out, blocks, bytes].
nn::PackedWeight pack_bytes(const Tensor& bytes, const BlockLayout& layout, std::int64_t block_size,
                            const char* function);

/// Throws `ValueError` unless x has `rank` axes, or one more for the experts.
void require_matrices(const Tensor& x, const char* name, const char* function, int rank = 2);

}  // namespace plait::detail
