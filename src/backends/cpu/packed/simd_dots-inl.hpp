// Integer dot products of a tile's codes with x. Highway includes this once for each target.

#if defined(PLAIT_SIMD_DOTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_DOTS_INL
#undef PLAIT_SIMD_DOTS_INL
#else
#define PLAIT_SIMD_DOTS_INL
#endif

#include "backends/cpu/packed/simd_numbers-inl.hpp"
#include "backends/cpu/simd/simd_extensions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {

/// Each lane has the four bytes of a quad.
using Quads = Vec<std::int32_t>;

inline constexpr std::int64_t quad_cell_bytes = 4 * tile_rows;

/// How values of up to `bits` bits are multiplied, with or without two of the `Extensions`.
template <int bits, bool with_dots, bool with_matrices = false>
struct Multiplier {
  static constexpr int value_bits = bits;
  static constexpr bool has_dots = with_dots;
  static constexpr bool has_matrices = with_matrices;
  /// Without VNNI, x86 multiplies bytes into saturating 16-bit sums of pairs.
  static constexpr bool sums_pairs = HWY_ARCH_X86 && !has_dots;
  /// Only VNNI takes all unsigned bytes. Elsewhere the top bit of 8-bit values is flipped, which
  /// makes them signed and 128 less.
  static constexpr bool flips_top_bit = bits == 8 && !(HWY_ARCH_X86 && has_dots);
};

/// GCC would otherwise do all of a step's multiplications first, and spill their results.
template <class V>
HWY_INLINE void compute_now([[maybe_unused]] V& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("" : "+v"(sum.raw));
#endif
}

/// The dot products of a step.
template <class How, int quads>
struct Dots {
  /// This many sums of pairs add up within 16 bits, since x is at most 127 in magnitude.
  static constexpr int run = std::min(quads, 1 << std::max(7 - How::value_bits, 0));

  // GCC would compile an implicit constructor without the target's instructions.
  HWY_INLINE Dots() {}  // NOLINT(modernize-use-equals-default)

  HWY_INLINE void add(int quad, Quads values, Quads x) {
    const Tag<std::int32_t> d;
    const Tag<std::uint8_t> du8;
    const auto signed_values = hn::BitCast(Tag<std::int8_t>(), values);
    const auto terms = hn::BitCast(Tag<std::int8_t>(), x);
    if constexpr (How::has_dots) {
      sums = add_byte_dots(values, x, sums);
    } else if constexpr (!How::sums_pairs) {
      sums = hn::SumOfMulQuadAccumulate(d, signed_values, terms, sums);
    } else {
      const Tag<std::int16_t> d16;
      // The instruction's first operand is unsigned, so signs move to the second.
      const auto next =
          How::flips_top_bit
              ? hn::SatWidenMulPairwiseAdd(d16, hn::BitCast(du8, hn::Abs(signed_values)),
                                           hn::IfNegativeThenNegOrUndefIfZero(signed_values, terms))
              : hn::SatWidenMulPairwiseAdd(d16, hn::BitCast(du8, values), terms);
      pairs = quad % run == 0 ? next : pairs + next;
      compute_now(pairs);
      if ((quad + 1) % run != 0) return;
      sums += hn::WidenMulPairwiseAdd(d, pairs, hn::Set(d16, 1));
      compute_now(sums);
    }
  }

  Vec<std::int32_t> sums;
  Vec<std::int16_t> pairs;
};

/// Reads the values of codes as they are packed.
template <int bits, bool has_table, class Multiplied>
class PackedCodes {
 public:
  using How = Multiplied;
  static constexpr std::int64_t slice_bytes = bits * quad_cell_bytes;

  explicit PackedCodes(const TiledWeight& weight)
      : table_(hn::LoadDup128(Tag<std::uint8_t>(), weight.layout.integers->table.data())) {}

  /// `slice` is where some rows' shares of a slice's first cell start.
  HWY_INLINE Quads read(const std::byte* slice, int quad) const {
    const Tag<std::uint32_t> d;
    const auto plane = [&](const BitPlace& place) PLAIT_LANES {
      const auto word = load_lanes(d, slice + place.cell * quad_cell_bytes, width);
      const int up = place.from_bit - place.shift;
      return (up > 0 ? hn::ShiftLeftSame(word, up) : hn::ShiftRightSame(word, -up)) &
             splat((((1U << place.bits) - 1) << place.from_bit) * 0x01010101U);
    };
    const auto [low, high] = planes_of(bits, quad);
    auto values = high.bits == 0 ? plane(low) : plane(low) | plane(high);
    if constexpr (has_table) values = hn::TableLookupBytes(table_, values);
    if constexpr (How::flips_top_bit) values ^= splat(0x80808080U);
    return hn::BitCast(Tag<std::int32_t>(), values);
  }

 private:
  Vec<std::uint8_t> table_;
};

/// The running sums of some rows of x with some vectors of outputs.
template <int rows, int vectors>
using Totals = Vec<float>[rows][vectors];

template <int rows, int vectors, class Body>
HWY_INLINE void for_each_total(Totals<rows, vectors>& /*totals*/, const Body& body) {
  HWY_UNROLL(32)
  for (int i = 0; i < rows * vectors; ++i) body(i / vectors, i % vectors);
}

/// Adds the quads from `first` on to the dots, two of them and two rows at a time.
template <class How, int quads, int rows, int vectors, class Values>
HWY_INLINE void add_quad_pairs(const RoundedSlice* const (&x)[rows], std::int64_t slice, int first,
                               const Values& values, Dots<How, quads> (&dots)[rows][vectors]) {
  const auto for_each_pair = [&](const auto& body) PLAIT_LANES {
    HWY_UNROLL(8)
    for (int i = 0; i < rows / 2 * vectors; ++i) {
      const int r = i / vectors * 2, v = i % vectors;
      body(r, v, dots[r][v].sums, dots[r + 1][v].sums);
    }
  };
  const auto exchange = [](int, int, Quads& a, Quads& b) PLAIT_LANES { exchange_halves(a, b); };
  for_each_pair(exchange);
  HWY_UNROLL(4)
  for (int quad = first; quad < first + quads; quad += 2) {
    for_each_pair([&](int r, int v, Quads& left, Quads& right) PLAIT_LANES {
      add_byte_matrices(load_row_pair(Tag<std::int32_t>(), &x[r][slice].quads[quad],
                                      &x[r + 1][slice].quads[quad]),
                        values(v, quad), values(v, quad + 1), left, right);
    });
  }
  for_each_pair(exchange);
}

/// Adds one slice to the totals. `values(v, quad)` gives the weight's values for vector v, and
/// `tile_of(v)` its tile's `Factors` and its first row there.
template <class How, int steps, int rows, int vectors, class Values, class TileOf>
HWY_INLINE void add_slice(const RoundedSlice* const (&x)[rows], std::int64_t slice,
                          const Values& values, const TileOf& tile_of, bool has_minimums,
                          Totals<rows, vectors>& totals) {
  constexpr int quads = slice_quads / steps;
  const Tag<float> d;
  Totals<rows, vectors> scaled;
  HWY_UNROLL(2)
  for (int step = 0; step < steps; ++step) {
    Dots<How, quads> dots[rows][vectors];
    for_each_total(totals, [&](int r, int v)
                               PLAIT_LANES { dots[r][v].sums = splat(x[r][slice].starts[step]); });
    if constexpr (How::has_matrices && rows % 2 == 0) {
      add_quad_pairs(x, slice, step * quads, values, dots);
    } else {
      HWY_UNROLL(8)
      for (int quad = step * quads; quad < (step + 1) * quads; ++quad) {
        Quads of_weight[vectors];
        HWY_UNROLL(4)
        for (int v = 0; v < vectors; ++v) of_weight[v] = values(v, quad);
        for_each_total(totals, [&](int r, int v) PLAIT_LANES {
          dots[r][v].add(quad, of_weight[v], splat(x[r][slice].quads[quad]));
        });
      }
    }
    for_each_total(totals, [&](int r, int v) PLAIT_LANES {
      const auto dot = hn::ConvertTo(d, dots[r][v].sums);
      const auto [factors, row] = tile_of(v);
      const auto scale = hn::Load(d, factors->scales[slice * steps + step].rows + row);
      scaled[r][v] = step == 0 ? dot * scale : hn::MulAdd(dot, scale, scaled[r][v]);
    });
  }
  for_each_total(totals, [&](int r, int v) PLAIT_LANES {
    totals[r][v] = hn::MulAdd(scaled[r][v], splat(x[r][slice].scale), totals[r][v]);
  });
  if (!has_minimums) return;
  HWY_UNROLL(2)
  for (int step = 0; step < steps; ++step) {
    for_each_total(totals, [&](int r, int v) PLAIT_LANES {
      const auto [factors, row] = tile_of(v);
      const auto minimum = hn::Load(d, factors->minimums[slice * steps + step].rows + row);
      totals[r][v] = hn::MulAdd(minimum, splat(x[r][slice].sums[step]), totals[r][v]);
    });
  }
}

/// Calls `visit(slice)` for each slice that has a residual, in the pass that starts at x.
template <class Visit>
HWY_INLINE void for_each_residual(const RoundedSlice* x, const Visit& visit) {
  for (std::uint32_t bits = x->residuals; bits != 0; bits &= bits - 1)
    visit(std::countr_zero(bits));
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
