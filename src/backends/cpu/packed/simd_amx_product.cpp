// Products of many rows with a packed weight on AMX. Scaling integer sums after each slice would
// take far longer than AMX takes for them, so x and the scaled weights are rounded to `bfloat16`.

#include "backends/cpu/gemm/amx.hpp"
#include "backends/cpu/packed/simd_product.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/packed/simd_amx_product.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/packed/simd_rounding-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3
namespace {

using std::int64_t;

static_assert(panel_outputs == amx_panel && tile_rows == width);

/// A panel as AMX's right operand: a row for each pair of terms.
using WordPanel = std::uint32_t[decoded_terms / 2][panel_outputs];

/// Writes one tile's columns of a `WordPanel`, and prefetches as much of the codes that follow.
class TileExpander {
 public:
  TileExpander(const TiledWeight& weight, const PanelProduct& product, int64_t which,
               WordPanel& panel)
      : weight_(weight),
        tile_(product.tiles[which]),
        first_(product.first_term),
        depth_(std::min(decoded_terms, weight.in - first_)),
        words_(&panel[0][which * tile_rows]),
        ahead_(cells_of(product.next_tile + which, product.next_term)) {
    decode_factors(weight, tile_, first_, depth_, factors_);
  }

  template <class Codes>
  HWY_NOINLINE void expand_integers() const {
    const Codes codes(weight_);
    const std::byte* cells = cells_of(tile_, first_);
    const auto offset = splat(static_cast<float>(-weight_.layout.integers->offset));
    const float sign = weight_.format.minimum_rule == MinimumRule::added ? 1 : -1;
    const bool has_minimums = weight_.format.has(part_minimum);
    const int half_shift = weight_.step_terms == slice_terms ? 1 : 0;
    std::uint32_t* words = words_;
    for (int64_t slice = 0; slice * slice_terms < depth_; ++slice, cells += Codes::slice_bytes) {
      prefetch(slice, Codes::slice_bytes);
      HWY_UNROLL(2)
      for (int half = 0; half < 2; ++half) {
        const int64_t step = (2 * slice + half) >> half_shift;
        const auto scale = hn::Load(Tag<float>(), factors_.scales[step].rows);
        auto start = offset * scale;
        if (has_minimums)
          start =
              hn::MulAdd(hn::Load(Tag<float>(), factors_.minimums[step].rows), splat(sign), start);
        HWY_UNROLL(4)
        for (int quad = 4 * half; quad < 4 * half + 4; ++quad, words += 2 * panel_outputs) {
          const Quads values = codes.read(cells, quad);
          const auto value = [&](int byte) PLAIT_LANES {
            // An index with its top bit set gives zero.
            const auto places = hn::ShiftLeft<2>(hn::Iota(Tag<std::uint32_t>(), 0) & splat(3U)) +
                                splat(0x80808000U + byte);
            const auto code =
                hn::BitCast(Tag<std::int32_t>(), hn::TableLookupBytesOr0(values, places));
            return hn::MulAdd(hn::ConvertTo(Tag<float>(), code), scale, start);
          };
          store_pair(value(0), value(1), words);
          store_pair(value(2), value(3), words + panel_outputs);
        }
      }
    }
  }

  void expand_floats() const {
    const int64_t slice_bytes = weight_.layout.sections[part_codes].width * quad_cell_bytes;
    visit_code_floats(weight_, tile_, [&](const auto& read) PLAIT_LANES {
      for (int64_t term = 0; term < round_up(depth_, slice_terms); term += 2) {
        if (term % slice_terms == 0) prefetch(term / slice_terms, slice_bytes);
        const auto scale = hn::Load(Tag<float>(), factors_.scales[2 * term / slice_terms].rows);
        const auto value = [&](int64_t i) PLAIT_LANES {
          return term < depth_ ? read(first_ + term, i, 0) * scale : splat(0.0F);
        };
        store_pair(value(0), value(1), words_ + term / 2 * panel_outputs);
      }
    });
  }

 private:
  const std::byte* cells_of(int64_t tile, int64_t term) const {
    const Section& codes = weight_.layout.sections[part_codes];
    return weight_.data + codes.offset_of(tile) +
           term / slice_terms * codes.width * quad_cell_bytes;
  }

  HWY_INLINE void prefetch(int64_t slice, int64_t slice_bytes) const {
    for (int64_t at = 0; at < slice_bytes; at += cache_line)
      prefetch_to_l2(ahead_ + slice * slice_bytes + at);
  }

  static HWY_INLINE void store_pair(Vec<float> even, Vec<float> odd, std::uint32_t* words) {
    hn::Store(bfloat16_pairs(even, odd), Tag<std::uint32_t>(), words);
  }

  const TiledWeight& weight_;
  int64_t tile_;
  int64_t first_;
  int64_t depth_;
  std::uint32_t* words_;
  const std::byte* ahead_;
  Factors factors_;
};

template <auto expand>
void multiply_panel(const TiledWeight& weight, const PanelProduct& product) {
  alignas(cache_line) WordPanel panel;
  for (int64_t i = 0; i < panel_tiles; ++i) (TileExpander(weight, product, i, panel).*expand)();
  const auto words_from = [&](int64_t term) {
    return round_up(std::min(decoded_terms, weight.in - term), slice_terms) / 2;
  };
  const int64_t later = product.first_term + decoded_terms;
  multiply_bfloat16_tiles(
      {.a = product.x + 2 * product.first_term,
       .a_step = product.x_step,
       .b = panel,
       .b_step = sizeof panel[0],
       .panel_step = 0,
       .c = product.sums,
       .c_step = 4 * product.sums_step,
       .rows = product.rows,
       .columns = panel_outputs,
       .depth = words_from(product.first_term),
       .adds = product.first_term > 0,
       .ahead = {product.x + product.first_row_ahead * product.x_step + 2 * later, product.x_step,
                 later < weight.in ? product.rows_ahead : 0, 4 * words_from(later)}});
}

/// A `PackedKernels::prepare_row` that writes `bfloat16`, and zeros up to a whole slice.
float narrow_row(const TiledWeight& weight, const float* x, float factor, std::byte* row) {
  auto largest = splat(0);
  for (int64_t i = 0; i < weight.slices * slice_terms; i += width) {
    const auto terms = i < weight.in ? hn::LoadU(Tag<float>(), x + i) * splat(factor) : splat(0.0F);
    store_floats(terms, reinterpret_cast<BFloat16*>(row) + i, width);
    largest = hn::Max(largest, magnitude_bits(terms));
  }
  return std::bit_cast<float>(hn::ReduceMax(Tag<std::int32_t>(), largest));
}

template <auto expand>
PackedKernels kernels_with() {
  return {.panel_depth = decoded_terms,
          .slice_bytes = 2 * slice_terms,
          .prepare_row = narrow_row,
          .multiply_row = nullptr,
          .multiply_panel = multiply_panel<expand>,
          .most_block_rows = 512,
          .most_block_sums = 1 << 17};
}

template <int bits, bool has_table>
PackedKernels integer_kernels() {
  using Codes = PackedCodes<bits, has_table, Multiplier<8, true>>;
  return kernels_with<&TileExpander::expand_integers<Codes>>();
}

}  // namespace

std::optional<PackedKernels> find_amx_packed_kernels(const TiledWeight& weight) {
  const NumberFormat& codes = weight.format.parts[part_codes];
  if (!weight.layout.integers) return kernels_with<&TileExpander::expand_floats>();
  if (codes.encoding == Encoding::table) return integer_kernels<4, true>();
  return visit_code_bits(codes.bits, [](auto bits) { return integer_kernels<bits(), false>(); });
}
#else
std::optional<PackedKernels> find_amx_packed_kernels(const TiledWeight& /*weight*/) {
  return std::nullopt;
}
#endif

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_amx_packed_kernels);

std::optional<PackedKernels> amx_packed_kernels(const TiledWeight& weight) {
  if (!has_amx()) return std::nullopt;
  return HWY_DYNAMIC_DISPATCH(find_amx_packed_kernels)(weight);
}

}  // namespace plait::detail::cpu
#endif
