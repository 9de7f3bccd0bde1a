// Widens the numbers of a tile to floats: scales, minimums, and codes that are not integers.
// Highway includes this once for each target.

#if defined(PLAIT_SIMD_NUMBERS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_NUMBERS_INL
#undef PLAIT_SIMD_NUMBERS_INL
#else
#define PLAIT_SIMD_NUMBERS_INL
#endif

#include "backends/cpu/packed/simd_product.hpp"
#include "backends/cpu/simd/simd_loops-inl.hpp"
#include "platform/integers.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {

inline constexpr std::int64_t width = lanes<float>;

/// The most terms of a tile that are decoded at once. A panel of them stays in L1.
inline constexpr std::int64_t decoded_terms = 512;

/// A number for each row of a tile.
struct alignas(cache_line) TileFloats {
  float rows[tile_rows];
};

/// The scale and the minimum of each step.
struct Factors {
  static constexpr std::int64_t most_steps = decoded_terms / (slice_terms / 2);

  TileFloats scales[most_steps];
  TileFloats minimums[most_steps];
};

/// How far the small sections are prefetched ahead of their use.
inline constexpr std::int64_t numbers_ahead = 512;

HWY_INLINE Vec<float> look_up(const float* table, Vec<std::int32_t> index) {
  const Tag<float> d;
  if constexpr (width == 16) {
    return hn::TableLookupLanes(hn::LoadU(d, table), hn::IndicesFromVec(d, index));
  } else if constexpr (width == 8) {
    return hn::TwoTablesLookupLanes(d, hn::LoadU(d, table), hn::LoadU(d, table + width),
                                    hn::IndicesFromVec(d, index));
  } else {
    return hn::GatherIndex(d, table, index);
  }
}

/// The product of two halves also reaches the subnormal powers.
HWY_INLINE Vec<float> power_of_two(Vec<std::int32_t> exponent) {
  const auto biased = exponent + splat(2 * 127);
  const auto half = hn::ShiftRight<1>(biased);
  return hn::BitCast(Tag<float>(), hn::ShiftLeft<23>(half)) *
         hn::BitCast(Tag<float>(), hn::ShiftLeft<23>(biased - half));
}

HWY_INLINE Vec<std::int32_t> load_bytes(const std::byte* from) {
  const hn::Rebind<std::uint8_t, Tag<float>> d8;
  return hn::PromoteTo(Tag<std::int32_t>(), load_lanes(d8, from, width));
}

/// Calls `visitor(read)`, where `read(first, i, row)` gives the value of code `first + i` for a
/// vector of the tile's rows. `first` is even, so that a constant `i` tells which nibble that is.
template <class Visitor>
HWY_INLINE void visit_code_floats(const TiledWeight& weight, std::int64_t tile,
                                  const Visitor& visitor) {
  using std::int64_t;
  const std::byte* cells = weight.data + weight.layout.sections[part_codes].offset_of(tile);
  const auto floats = [&]<class Stored>(Stored /*type*/) PLAIT_LANES {
    visitor([=](int64_t first, int64_t i, int64_t row) PLAIT_LANES {
      return load_floats(reinterpret_cast<const Stored*>(cells) + (first + i) * tile_rows + row,
                         width);
    });
  };
  const Encoding encoding = weight.format.parts[part_codes].encoding;
  if (encoding == Encoding::float8_e4m3fn) return floats(Float8E4M3());
  if (encoding == Encoding::float8_e5m2) return floats(Float8E5M2());
  const std::array table = weight.format.table;
  visitor([&](int64_t first, int64_t i, int64_t row) PLAIT_LANES {
    const auto pair = load_bytes(cells + ((first >> 1) + i / 2) * tile_rows + row);
    return look_up(table.data(), i % 2 == 0 ? pair & splat(15) : hn::ShiftRight<4>(pair));
  });
}

/// Calls `visitor(read)`, where `read(number, row)` gives that number of a part other than the
/// codes for a vector of the tile's rows.
template <bool is_of_groups, class Visitor>
HWY_INLINE void visit_numbers(const TiledWeight& weight, BlockPart part, std::int64_t tile,
                              const Visitor& visitor) {
  using std::int64_t;
  const Section& section = weight.layout.sections[part];
  const std::byte* cells = weight.data + section.offset_of(tile);
  const auto locate = [=](int64_t cell, int64_t row, int64_t row_bytes) {
    const std::byte* address = cells + (cell * tile_rows + row) * row_bytes;
    if (row == 0) __builtin_prefetch(address + numbers_ahead);
    return address;
  };
  const auto floats = [&]<class Stored>(Stored /*type*/) PLAIT_LANES {
    visitor([=](int64_t number, int64_t row) PLAIT_LANES {
      return load_floats(reinterpret_cast<const Stored*>(locate(number, row, sizeof(Stored))),
                         width);
    });
  };
  const Encoding encoding = weight.format.parts[part].encoding;
  const auto offset = splat(weight.format.parts[part].offset);
  if constexpr (is_of_groups) {
    if (encoding == Encoding::float8_e4m3fn) return floats(Float8E4M3());
  } else {
    if (encoding == Encoding::float16) return floats(Float16());
    if (encoding == Encoding::bfloat16) return floats(BFloat16());
    if (encoding == Encoding::float32) return floats(0.0F);
    if (encoding == Encoding::power_of_two) {
      return visitor([&](int64_t number, int64_t row) PLAIT_LANES {
        return power_of_two(load_bytes(locate(number, row, 1)) - offset);
      });
    }
  }
  const int bits = section.width;
  if (bits == 8) {
    return visitor([&](int64_t number, int64_t row) PLAIT_LANES {
      return hn::ConvertTo(Tag<float>(), load_bytes(locate(number, row, 1)) - offset);
    });
  }
  visitor([&](int64_t number, int64_t row) PLAIT_LANES {
    const int64_t bit = number * bits;
    const auto shifted =
        hn::ShiftRightSame(load_bytes(locate(bit >> 3, row, 1)), static_cast<int>(bit & 7));
    return hn::ConvertTo(Tag<float>(), (shifted & splat((1 << bits) - 1)) - offset);
  });
}

inline void widen_block_numbers(const TiledWeight& weight, BlockPart part, std::int64_t tile,
                                std::int64_t first, std::int64_t count,
                                TileFloats* HWY_RESTRICT out) {
  visit_numbers<false>(weight, part, tile, [&](const auto& read) PLAIT_LANES {
    for (std::int64_t i = 0; i < count; ++i) {
      for (std::int64_t row = 0; row < tile_rows; row += width)
        hn::Store(read(first + i, row), Tag<float>(), out[i].rows + row);
    }
  });
}

/// Gives each of some steps its block's number, times its group's if the format has those.
inline void decode_steps(const TiledWeight& weight, BlockPart of_block, BlockPart of_group,
                         std::int64_t tile, std::int64_t first, std::int64_t count,
                         TileFloats* HWY_RESTRICT out) {
  using std::int64_t;
  const bool has_groups = weight.format.has(of_group);
  const int64_t per_block = weight.steps_per_block;
  const int64_t per_group = weight.steps_per_group;
  if (per_block == 1 && !has_groups)
    return widen_block_numbers(weight, of_block, tile, first, count, out);
  const int64_t end = first + count;
  const int64_t first_block = first / per_block;
  TileFloats blocks[Factors::most_steps];
  widen_block_numbers(weight, of_block, tile, first_block, ceil_div(end, per_block) - first_block,
                      blocks);
  const auto spread = [&](const auto& read) PLAIT_LANES {
    for (int64_t block = first_block, step = first; step < end; ++block) {
      for (const int64_t stop = std::min(end, (block + 1) * per_block); step < stop; ++step) {
        const int64_t group = per_group > 1 ? step / per_group : step;
        for (int64_t row = 0; row < tile_rows; row += width) {
          const auto outer = hn::Load(Tag<float>(), blocks[block - first_block].rows + row);
          hn::Store(outer * read(group, row), Tag<float>(), out[step - first].rows + row);
        }
      }
    }
  };
  if (has_groups) return visit_numbers<true>(weight, of_group, tile, spread);
  spread([](int64_t /*group*/, int64_t /*row*/) PLAIT_LANES { return splat(1.0F); });
}

/// Decodes the factors of `depth` terms from `first_term` on. A zero point becomes a minimum.
inline void decode_factors(const TiledWeight& weight, std::int64_t tile, std::int64_t first_term,
                           std::int64_t depth, Factors& factors) {
  const int step_bits = std::countr_zero(static_cast<std::uint64_t>(weight.step_terms));
  const std::int64_t first = first_term >> step_bits;
  const std::int64_t count = depth >> step_bits;
  if (depth % slice_terms != 0) factors.scales[count] = factors.minimums[count] = {};
  decode_steps(weight, part_scale, part_group_scales, tile, first, count, factors.scales);
  if (!weight.format.has(part_minimum)) return;
  decode_steps(weight, part_minimum, part_group_minimums, tile, first, count, factors.minimums);
  if (weight.format.minimum_rule != MinimumRule::zero_point) return;
  const Tag<float> d;
  for (std::int64_t i = 0; i < count; ++i) {
    for (std::int64_t row = 0; row < tile_rows; row += width) {
      float* minimum = factors.minimums[i].rows + row;
      hn::Store(hn::Load(d, minimum) * hn::Load(d, factors.scales[i].rows + row), d, minimum);
    }
  }
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
