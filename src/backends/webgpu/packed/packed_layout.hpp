#pragma once

#include "backends/webgpu/codegen/shader_launch.hpp"
#include "primitives/packed.hpp"

namespace plait::detail::webgpu {

/// The sizes of a weight in the layout that `packed_layout.wgsl` describes.
class PackedLayout {
 public:
  static constexpr std::int64_t tile_rows = 32;
  static constexpr std::int64_t quad_rows = 4;
  static constexpr std::int64_t chunk_codes = 32;

  /// A range of the weight's words.
  struct Section {
    Array of(const Array& all) const { return all.with_layout(all.sliced(0, start, words)); }

    std::int64_t start = 0;
    std::int64_t words = 0;
  };

  /// Throws `ValueError` if a row is too long for shaders to count its bits.
  explicit PackedLayout(const PackedShape& shape);

  /// The number of quads in one expert's matrix.
  std::int64_t quads() const { return ceil_div(shape_.out, quad_rows); }
  /// The number of chunks in one row.
  std::int64_t chunks() const { return ceil_div(shape_.in, chunk_codes); }
  /// How many numbers of the part one row has.
  std::int64_t numbers(BlockPart part) const { return shape_.in / shape_.format->span(part); }
  /// How many items of the part one row has.
  std::int64_t items(BlockPart part) const;

  const Section& section(BlockPart part) const { return sections_[part]; }
  /// It is empty unless the codes have a table.
  const Section& table() const { return table_; }
  std::int64_t words() const { return table_.start + table_.words; }

  /// Passes what `packed_layout.wgsl` needs.
  void pass(ShaderLaunch& kernel) const;

 private:
  std::int64_t stored_rows() const { return shape_.experts * quads() * quad_rows; }

  PackedShape shape_;
  PerPart<Section> sections_;
  Section table_;
};

}  // namespace plait::detail::webgpu
