// Products with a packed weight. One row of x meets the codes as they stream from memory. For more
// rows, a panel is expanded into L1 once, and a register-tiled micro-kernel runs down the rows.

#include "backends/cpu/packed/simd_product.hpp"

#include "platform/integers.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/packed/simd_product.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/packed/simd_rounding-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

/// SSE's kernels are the longest and few processors need them, so it has no `multiply_row` and
/// strips of one row.
constexpr bool saves_code = HWY_ARCH_X86 && width == 4;

/// How far one row's product prefetches ahead of the codes that it reads.
constexpr int64_t codes_ahead = 4096;

template <class Codes, int steps>
void multiply_row(const TiledWeight& weight, const std::byte* row, int64_t first_tile,
                  int64_t tiles, float* sums) {
  constexpr int vectors = tile_rows / width;
  const Codes codes(weight);
  const bool has_minimums = weight.format.has(part_minimum);
  const std::byte* cells = weight.data + weight.layout.sections[part_codes].offset_of(first_tile);
  Factors factors;
  for (int64_t tile = first_tile; tile < first_tile + tiles; ++tile, sums += tile_rows) {
    Totals<1, vectors> totals;
    for (Vec<float>& total : totals[0]) total = splat(0.0F);
    for (int64_t first = 0; first < weight.in; first += decoded_terms) {
      const int64_t depth = std::min(decoded_terms, weight.in - first);
      decode_factors(weight, tile, first, depth, factors);
      const auto add = [&](const RoundedSlice* terms, int64_t slice) PLAIT_LANES {
        const std::byte* own = cells + slice * Codes::slice_bytes;
        add_slice<typename Codes::How, steps>(
            {terms}, slice,
            [&](int v, int quad) PLAIT_LANES { return codes.read(own + 4 * width * v, quad); },
            [&](int v) PLAIT_LANES { return std::pair(&factors, v * width); }, has_minimums,
            totals);
      };
      const auto* x = reinterpret_cast<const RoundedSlice*>(row) + first / slice_terms;
      const int64_t slices = ceil_div(depth, slice_terms);
      for (int64_t slice = 0; slice < slices; ++slice) {
        for (int64_t at = 0; at < Codes::slice_bytes; at += cache_line)
          prefetch_to_l2(cells + slice * Codes::slice_bytes + codes_ahead + at);
        add(x, slice);
      }
      for_each_residual(x, [&](int64_t slice) PLAIT_LANES { add(x + weight.slices, slice); });
      cells += slices * Codes::slice_bytes;
    }
    for (int v = 0; v < vectors; ++v) hn::StoreU(totals[0][v], Tag<float>(), sums + v * width);
  }
}

/// Codes that are multiplied as floats have steps of half a slice.
constexpr int64_t float_step = slice_terms / 2;

void multiply_float_row(const TiledWeight& weight, const std::byte* row, int64_t first_tile,
                        int64_t tiles, float* sums) {
  const Tag<float> d;
  const auto* x = reinterpret_cast<const float*>(row);
  const Section& codes = weight.layout.sections[part_codes];
  const std::byte* ahead = weight.data + codes.offset_of(first_tile) + codes_ahead;
  std::fill_n(sums, tiles * tile_rows, 0.0F);
  Factors factors;
  for (int64_t tile = first_tile; tile < first_tile + tiles; ++tile, sums += tile_rows) {
    visit_code_floats(weight, tile, [&](const auto& read) PLAIT_LANES {
      for (int64_t first = 0; first < weight.in; first += float_step) {
        if (first % decoded_terms == 0)
          decode_factors(weight, tile, first, std::min(decoded_terms, weight.in - first), factors);
        for (int line = 0; line < codes.width / 2; ++line, ahead += cache_line)
          prefetch_to_l2(ahead);
        const TileFloats& scales = factors.scales[first % decoded_terms / float_step];
        HWY_UNROLL(1)
        for (int64_t at = 0; at < tile_rows; at += width) {
          auto dot = hn::Zero(d);
          HWY_UNROLL(16)
          for (int64_t i = 0; i < float_step; ++i)
            dot = hn::MulAdd(read(first, i, at), splat(x[first + i]), dot);
          const auto scale = hn::Load(d, scales.rows + at);
          hn::StoreU(hn::MulAdd(dot, scale, hn::LoadU(d, sums + at)), d, sums + at);
        }
      }
    });
  }
}

/// The micro-kernel's registers hold this many rows of x by this many vectors of outputs.
constexpr int strip_rows = saves_code ? 1 : HWY_TARGET == HWY_AVX2 ? 3 : 4;
constexpr int strip_vectors = 2;

/// Floats take four times the room of bytes.
constexpr int64_t float_depth = decoded_terms / 4;

/// A tile whose values have a byte or a float each.
struct ExpandedTile {
  Factors factors;
  union {
    alignas(cache_line) std::int32_t quads[decoded_terms / slice_terms][slice_quads][tile_rows];
    TileFloats floats[float_depth];
  };
};

/// Prefetches the next panel's codes at an even pace while this one is expanded and multiplied.
class PanelPrefetcher {
 public:
  PanelPrefetcher(const TiledWeight& weight, const PanelProduct& product) {
    const Section& codes = weight.layout.sections[part_codes];
    const int64_t slice_bytes = codes.width * quad_cell_bytes;
    next_ = weight.data + codes.offset_of(product.next_tile) +
            product.next_term / slice_terms * slice_bytes;
    tile_bytes_ = codes.tile_bytes();
    const int64_t passes = panel_tiles + ceil_div(product.rows, strip_rows) *
                                             (panel_outputs / (strip_vectors * width));
    lines_ = ceil_div(codes.width, passes);
    stride_ = ceil_div(slice_bytes, lines_ * passes);
  }

  /// Is called for each slice of each pass over this panel.
  HWY_INLINE void advance() {
    for (int64_t i = 0; i < lines_; ++i, next_ += stride_) {
      for (int64_t tile = 0; tile < panel_tiles; ++tile) prefetch_to_l2(next_ + tile * tile_bytes_);
    }
  }

 private:
  const std::byte* next_;
  int64_t tile_bytes_;
  /// An `advance` prefetches this many lines of each tile, at addresses this far apart.
  int64_t lines_;
  int64_t stride_;
};

struct Panel {
  /// The tile that has vector `v` of the outputs from `column` on, and its first row there.
  HWY_INLINE std::pair<const ExpandedTile&, int64_t> locate(int64_t column, int v) const {
    if constexpr (strip_vectors * width == panel_outputs) return {tiles[v], 0};
    return {tiles[column / tile_rows], column % tile_rows + v * width};
  }

  ExpandedTile tiles[panel_tiles];
  int64_t first_term;
  int64_t depth;
  bool has_minimums;
};

/// The micro-kernel for integers.
template <class How, int steps>
struct IntegerStrip {
  static constexpr int64_t depth = decoded_terms;

  template <int rows>
  static HWY_INLINE void add(const Panel& panel, int64_t column, const PanelProduct& product,
                             int64_t first, PanelPrefetcher& prefetcher,
                             Totals<rows, strip_vectors>& totals) {
    const RoundedSlice* x[rows];
    for (int r = 0; r < rows; ++r)
      x[r] = product.row<RoundedSlice>(first + r) + panel.first_term / slice_terms;
    for (int64_t slice = 0; slice * slice_terms < panel.depth; ++slice) {
      prefetcher.advance();
      add_one(panel, column, x, slice, totals);
    }
  }

  /// Adds the rows' residuals to their sums, once those have all of the panel's slices.
  static HWY_NOINLINE void finish(const Panel& panel, const PanelProduct& product, int64_t slices) {
    const Tag<float> d;
    for (int64_t row = 0; row < product.rows; ++row) {
      const RoundedSlice* x = product.row<RoundedSlice>(row) + panel.first_term / slice_terms;
      if (x->residuals == 0) continue;
      for (int64_t column = 0; column < panel_outputs; column += strip_vectors * width) {
        float* sums = product.sums + row * product.sums_step + column;
        Totals<1, strip_vectors> totals;
        for (int v = 0; v < strip_vectors; ++v) totals[0][v] = hn::LoadU(d, sums + v * width);
        for_each_residual(x, [&](int64_t slice) PLAIT_LANES {
          add_one(panel, column, {x + slices}, slice, totals);
        });
        for (int v = 0; v < strip_vectors; ++v) hn::StoreU(totals[0][v], d, sums + v * width);
      }
    }
  }

 private:
  template <int rows>
  static HWY_INLINE void add_one(const Panel& panel, int64_t column,
                                 const RoundedSlice* const (&x)[rows], int64_t slice,
                                 Totals<rows, strip_vectors>& totals) {
    const auto values = [&](int v, int quad) PLAIT_LANES {
      const auto [tile, row] = panel.locate(column, v);
      return hn::Load(Tag<std::int32_t>(), &tile.quads[slice][quad][row]);
    };
    const auto factors = [&](int v) PLAIT_LANES {
      const auto [tile, row] = panel.locate(column, v);
      return std::pair(&tile.factors, row);
    };
    add_slice<How, steps>(x, slice, values, factors, panel.has_minimums, totals);
  }
};

/// The micro-kernel for floats.
struct FloatStrip {
  static constexpr int64_t depth = float_depth;

  template <int rows>
  static HWY_INLINE void add(const Panel& panel, int64_t column, const PanelProduct& product,
                             int64_t first, PanelPrefetcher& prefetcher,
                             Totals<rows, strip_vectors>& totals) {
    const Tag<float> d;
    for (int64_t step = 0; step * float_step < panel.depth; ++step) {
      if (step % 2 == 0) prefetcher.advance();
      Totals<rows, strip_vectors> dots;
      for_each_total(dots, [&](int r, int v) PLAIT_LANES { dots[r][v] = hn::Zero(d); });
      HWY_UNROLL(4)
      for (int64_t term = step * float_step; term < (step + 1) * float_step; ++term) {
        for_each_total(dots, [&](int r, int v) PLAIT_LANES {
          const auto [tile, row] = panel.locate(column, v);
          const float x = product.row<float>(first + r)[panel.first_term + term];
          dots[r][v] = hn::MulAdd(hn::Load(d, tile.floats[term].rows + row), splat(x), dots[r][v]);
        });
      }
      for_each_total(totals, [&](int r, int v) PLAIT_LANES {
        const auto [tile, row] = panel.locate(column, v);
        const auto scale = hn::Load(d, tile.factors.scales[step].rows + row);
        totals[r][v] = hn::MulAdd(dots[r][v], scale, totals[r][v]);
      });
    }
  }
};

/// Multiplies the rows from `first` on in strips of `rows`, and those left over in smaller ones.
template <class Strip, int rows = strip_rows>
HWY_NOINLINE void multiply_strips(const Panel& panel, const PanelProduct& product, int64_t first,
                                  PanelPrefetcher prefetcher) {
  const Tag<float> d;
  for (; first + rows <= product.rows; first += rows) {
    for (int64_t column = 0; column < panel_outputs; column += strip_vectors * width) {
      float* sums = product.sums + first * product.sums_step + column;
      Totals<rows, strip_vectors> totals;
      for_each_total(totals, [&](int r, int v) PLAIT_LANES {
        const float* so_far = sums + r * product.sums_step + v * width;
        totals[r][v] = panel.first_term == 0 ? hn::Zero(d) : hn::LoadU(d, so_far);
      });
      Strip::template add<rows>(panel, column, product, first, prefetcher, totals);
      for_each_total(totals, [&](int r, int v) PLAIT_LANES {
        hn::StoreU(totals[r][v], d, sums + r * product.sums_step + v * width);
      });
    }
  }
  if constexpr (rows > 1) {
    if (first < product.rows)
      multiply_strips<Strip, (rows + 1) / 2>(panel, product, first, prefetcher);
  }
}

template <class Codes>
HWY_NOINLINE void expand_integers(const TiledWeight& weight, int64_t tile, int64_t first,
                                  int64_t depth, PanelPrefetcher& prefetcher,
                                  ExpandedTile& expanded) {
  const Codes codes(weight);
  const std::byte* cells = weight.data + weight.layout.sections[part_codes].offset_of(tile) +
                           first / slice_terms * Codes::slice_bytes;
  for (int64_t slice = 0; slice * slice_terms < depth; ++slice, cells += Codes::slice_bytes) {
    prefetcher.advance();
    for (int64_t row = 0; row < tile_rows; row += width) {
      // All are read before any is stored, so that each cell is loaded once.
      Quads values[slice_quads];
      HWY_UNROLL(8)
      for (int quad = 0; quad < slice_quads; ++quad)
        values[quad] = codes.read(cells + 4 * row, quad);
      HWY_UNROLL(8)
      for (int quad = 0; quad < slice_quads; ++quad)
        hn::Store(values[quad], Tag<std::int32_t>(), &expanded.quads[slice][quad][row]);
    }
  }
}

HWY_NOINLINE void expand_floats(const TiledWeight& weight, int64_t tile, int64_t first,
                                int64_t depth, PanelPrefetcher& prefetcher,
                                ExpandedTile& expanded) {
  visit_code_floats(weight, tile, [&](const auto& read) PLAIT_LANES {
    for (int64_t term = 0; term < depth; term += 2) {
      if (term % slice_terms == 0) prefetcher.advance();
      for (int64_t row = 0; row < tile_rows; row += width) {
        for (int64_t i = 0; i < 2; ++i)
          hn::Store(read(first + term, i, row), Tag<float>(), expanded.floats[term + i].rows + row);
      }
    }
  });
}

template <class Strip, auto expand>
void multiply_panel(const TiledWeight& weight, const PanelProduct& product) {
  PanelPrefetcher prefetcher(weight, product);
  Panel panel;
  panel.first_term = product.first_term;
  panel.depth = std::min(Strip::depth, weight.in - product.first_term);
  panel.has_minimums = weight.format.has(part_minimum);
  for (int64_t i = 0; i < panel_tiles; ++i) {
    decode_factors(weight, product.tiles[i], panel.first_term, panel.depth, panel.tiles[i].factors);
    expand(weight, product.tiles[i], panel.first_term, panel.depth, prefetcher, panel.tiles[i]);
  }
  multiply_strips<Strip>(panel, product, 0, prefetcher);
  if constexpr (!std::is_same_v<Strip, FloatStrip>) Strip::finish(panel, product, weight.slices);
}

/// A `PackedKernels::prepare_row` that writes floats.
float scale_row(const TiledWeight& weight, const float* x, float factor, std::byte* row) {
  auto largest = splat(0);
  for (int64_t i = 0; i < weight.in; i += width) {
    const auto terms = hn::LoadU(Tag<float>(), x + i) * splat(factor);
    hn::StoreU(terms, Tag<float>(), reinterpret_cast<float*>(row) + i);
    largest = hn::Max(largest, magnitude_bits(terms));
  }
  return std::bit_cast<float>(hn::ReduceMax(Tag<std::int32_t>(), largest));
}

template <class Codes, int steps, class How = Codes::How>
PackedKernels integer_kernels() {
  // Only sums of pairs need to know a width. Those of 5 bits gain too little to have their own.
  constexpr int bits = How::value_bits;
  constexpr int widest = !How::sums_pairs || bits == 8 ? 8 : bits <= 4 ? 4 : 6;
  PackedKernels kernels = visit_byte_matrices<How::has_dots>([](auto has_matrices) {
    using Strip = IntegerStrip<Multiplier<widest, How::has_dots, has_matrices()>, steps>;
    return PackedKernels{Strip::depth, 2 * sizeof(RoundedSlice), round_row<How::flips_top_bit>,
                         nullptr, multiply_panel<Strip, expand_integers<Codes>>};
  });
  if constexpr (!saves_code) kernels.multiply_row = multiply_row<Codes, steps>;
  return kernels;
}

template <int steps, bool has_dots>
PackedKernels integer_kernels(const TiledWeight& weight) {
  const NumberFormat& codes = weight.format.parts[part_codes];
  if (codes.encoding != Encoding::table) {
    return visit_code_bits(codes.bits, [](auto bits) {
      return integer_kernels<PackedCodes<bits(), false, Multiplier<bits(), has_dots>>, steps>();
    });
  }
  if (weight.layout.integers->bits == 8)
    return integer_kernels<PackedCodes<4, true, Multiplier<8, has_dots>>, steps>();
  return integer_kernels<PackedCodes<4, true, Multiplier<6, has_dots>>, steps>();
}

}  // namespace

PackedKernels find_packed_kernels(const TiledWeight& weight) {
  if (!weight.layout.integers) {
    return {FloatStrip::depth, slice_terms * sizeof(float), scale_row, multiply_float_row,
            multiply_panel<FloatStrip, expand_floats>};
  }
  return visit_byte_dots([&](auto has_dots) {
    return weight.step_terms == slice_terms ? integer_kernels<1, has_dots()>(weight)
                                            : integer_kernels<2, has_dots()>(weight);
  });
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_packed_kernels);

PackedKernels packed_kernels(const TiledWeight& weight) {
  return HWY_DYNAMIC_DISPATCH(find_packed_kernels)(weight);
}

}  // namespace plait::detail::cpu
#endif
