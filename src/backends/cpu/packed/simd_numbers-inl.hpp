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

/// Calls `visitor(read)`, where `read(number, row)` gives that number of a part for a vector of the
/// tile's rows.
template <class Visitor>
HWY_INLINE void visit_numbers(const TiledWeight& weight, BlockPart part, std::int64_t tile,
                              const Visitor& visitor) {
  using std::int64_t;
  const Section& section = weight.layout.sections[part];
  const std::byte* cells = weight.data + section.offset_of(tile);
  const int bits = section.width;
  const auto offset = splat(weight.format.parts[part].offset);
  const auto bytes = [&](int64_t cell, int64_t row) PLAIT_LANES {
    const std::byte* from = cells + cell * tile_rows + row;
    if (row == 0) __builtin_prefetch(from + numbers_ahead);
    const hn::Rebind<std::uint8_t, Tag<float>> d8;
    return hn::PromoteTo(Tag<std::int32_t>(), load_lanes(d8, from, width));
  };
  const auto shared_bytes = [&](int64_t number, int64_t row) PLAIT_LANES {
    const int64_t bit = number * bits;
    return hn::ShiftRightSame(bytes(bit >> 3, row), static_cast<int>(bit & 7)) &
           splat((1 << bits) - 1);
  };
  const auto floats = [&]<class Stored>(Stored /*type*/) PLAIT_LANES {
    visitor([&](int64_t number, int64_t row) PLAIT_LANES {
      const Stored* from = reinterpret_cast<const Stored*>(cells) + number * tile_rows + row;
      if (row == 0) __builtin_prefetch(from + numbers_ahead / sizeof(Stored));
      return load_floats(from, width);
    });
  };
  switch (weight.format.parts[part].encoding) {
    case Encoding::float16:
      return floats(Float16());
    case Encoding::bfloat16:
      return floats(BFloat16());
    case Encoding::float32:
      return floats(0.0F);
    case Encoding::float8_e4m3fn:
      return floats(Float8E4M3());
    case Encoding::float8_e5m2:
      return floats(Float8E5M2());
    case Encoding::power_of_two:
      return visitor([&](int64_t number, int64_t row)
                         PLAIT_LANES { return power_of_two(bytes(number, row) - offset); });
    case Encoding::table:
      return visitor([&](int64_t number, int64_t row) PLAIT_LANES {
        return look_up(weight.format.table.data(), shared_bytes(number, row));
      });
    default:
      return visitor([&](int64_t number, int64_t row) PLAIT_LANES {
        const auto stored = bits == 8 ? bytes(number, row) : shared_bytes(number, row);
        return hn::ConvertTo(Tag<float>(), stored - offset);
      });
  }
}

inline void widen_numbers(const TiledWeight& weight, BlockPart part, std::int64_t tile,
                          std::int64_t first, std::int64_t count, TileFloats* HWY_RESTRICT out) {
  visit_numbers(weight, part, tile, [&](const auto& read) PLAIT_LANES {
    for (std::int64_t i = 0; i < count; ++i) {
      for (std::int64_t row = 0; row < tile_rows; row += width)
        hn::Store(read(first + i, row), Tag<float>(), out[i].rows + row);
    }
  });
}

/// Follows which of a part's numbers each step has.
struct StepCursor {
  StepCursor(std::int64_t step, std::int64_t steps_each)
      : number(step < steps_each ? 0 : step / steps_each),
        left((number + 1) * steps_each - step),
        steps(steps_each) {}

  void advance() {
    if (--left > 0) return;
    left = steps;
    ++number;
  }

  std::int64_t number;
  std::int64_t left;
  std::int64_t steps;
};

/// Gives each of some steps its block's number, times its group's if the format has those.
inline void decode_steps(const TiledWeight& weight, BlockPart of_block, BlockPart of_group,
                         std::int64_t tile, std::int64_t first, std::int64_t count,
                         TileFloats* HWY_RESTRICT out) {
  const bool has_groups = weight.format.has(of_group);
  if (weight.steps_per_block == 1 && !has_groups)
    return widen_numbers(weight, of_block, tile, first, count, out);
  StepCursor block(first, weight.steps_per_block);
  const std::int64_t first_block = block.number;
  TileFloats blocks[Factors::most_steps];
  widen_numbers(weight, of_block, tile, first_block,
                (first + count - 1) / block.steps + 1 - first_block, blocks);
  const auto spread = [&](const auto& read) PLAIT_LANES {
    StepCursor group(first, weight.steps_per_group);
    for (std::int64_t i = 0; i < count; ++i, block.advance(), group.advance()) {
      for (std::int64_t row = 0; row < tile_rows; row += width) {
        const auto outer = hn::Load(Tag<float>(), blocks[block.number - first_block].rows + row);
        hn::Store(outer * read(group.number, row), Tag<float>(), out[i].rows + row);
      }
    }
  };
  if (has_groups) return visit_numbers(weight, of_group, tile, spread);
  spread([](std::int64_t /*number*/, std::int64_t /*row*/) PLAIT_LANES { return splat(1.0F); });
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
