// Turns packed weights in shared memory into `bfloat16` A fragments. `Config` has `layout()`.
//
// A weight is scale * (value - centre) + shift. The subtraction is exact, and the centre is near
// the value of zero, so that rounding the scale and the shift costs little.

#pragma once

#include "backends/cuda/mma/warpgroup_mma.cuh"
#include "backends/cuda/packed/bf16x2.cuh"
#include "backends/cuda/packed/values.cuh"

namespace plait::kernels {

// Serves one warp for two chunks of a strip.
template <class Config>
class Dequantizer {
  using Codes = ChunkCodes<Config>;
  using Values = PackedValues<Config>;

 public:
  static constexpr int COLUMNS = 2 * chunk_columns;

  // The four threads that have the same rows share out the slots. `first` counts from the start of
  // the strip.
  void read_header(const uint8* header, uint32 first) {
#pragma unroll
    for (int i = 0; i < OWN_SLOTS; ++i)
      own_[i] = slot_at(header, first / panel_columns * panel_columns,
                        first % panel_columns + (4 * i + threadIdx.x % 4) % SLOTS * SPAN);
  }

  void dequantize(RegisterTile<bfloat16, chunk_columns>& to, const Codes& own, int which) {
#pragma unroll
    for (int pair = 0; pair < Codes::PAIRS; ++pair) {
      const int column = which * chunk_columns + pair / 4 * 16;
      if (pair % 4 == 0 && column % SPAN == 0) current_ = from_owner(column / SPAN);
      const auto of_row = [&](uint32 both) { return bf16x2::broadcast(both, pair % 2); };
      const uint32 centred = bf16x2::fma(
          Values::raw(own, pair), bf16x2::power_of_two(EXPONENT - Values::place(pair)),
          CENTRES_EACH_GROUP ? of_row(current_.minus_centre)
                             : Codes::in_halves(__float_as_uint(-float(CENTRE) * UNIT) >> 16));
      to.fragments[pair / 4][pair % 4] =
          Values::HAS_MINIMUM ? bf16x2::fma(centred, of_row(current_.scale), of_row(current_.shift))
                              : bf16x2::multiply(centred, of_row(current_.scale));
    }
  }

 private:
  static constexpr int SPAN = Config::layout().finest_span(COLUMNS), SLOTS = COLUMNS / SPAN;
  static constexpr int OWN_SLOTS = (SLOTS + 3) / 4;

  // In a long group one outlier can leave all the other codes far from the middle one.
  static constexpr bool CENTRES_EACH_GROUP = Values::HAS_MINIMUM &&
                                             !Config::layout().has(part_group_minimums) &&
                                             Config::layout().parts[part_minimum].span > 32;
  static constexpr int CENTRE = Values::HAS_MINIMUM ? 1 << (Codes::BITS - 1) : Values::OFFSET;
  // No `bfloat16` is large enough to turn the smallest subnormal into 1, so integers come out in
  // this unit, and the scale makes up for it.
  static constexpr float UNIT = Values::IS_INTEGER ? 0x1p-6F : 1;
  static constexpr int EXPONENT = Values::IS_INTEGER ? 127 : Values::RAW_EXPONENT;

  // Each has the numbers of a thread's two rows.
  struct Slot {
    uint32 scale, shift, minus_centre;
  };

  static Slot slot_at(const uint8* header, int first, int column) {
    float scales[2], shifts[2], centres[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const auto [scale, zero, added] = Values::affine(header, first, column, row);
      float centre = CENTRE;
      if (CENTRES_EACH_GROUP) {
        centre = Values::HAS_ADDED ? zero - __fdividef(added, scale) : zero;
        centre = rintf(fminf(fmaxf(centre, 0), (1 << Codes::BITS) - 1));
      }
      scales[row] = scale * (1 / UNIT), centres[row] = centre * -UNIT;
      shifts[row] = fmaf(scale, centre - zero, added);
    }
    return {pack(bfloat16(), scales[0], scales[1]), pack(bfloat16(), shifts[0], shifts[1]),
            pack(bfloat16(), centres[0], centres[1])};
  }

  Slot from_owner(int slot) const {
    const auto shuffled = [&](uint32 x, bool is_used) {
      return is_used && SLOTS > 1 ? __shfl_sync(~0U, x, slot % 4, 4) : x;
    };
    const Slot& own = own_[slot / 4];
    return {shuffled(own.scale, true), shuffled(own.shift, Values::HAS_MINIMUM),
            shuffled(own.minus_centre, CENTRES_EACH_GROUP)};
  }

  Slot own_[OWN_SLOTS], current_;
};

}  // namespace plait::kernels
