// FlashAttention's inner loops: small GEMMs on the micro-kernel, masking, and the online softmax
// with its gradient.

#include "backends/cpu/attention/simd_attention.hpp"

#include <limits>

#include "core/shape.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/simd_attention.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/gemm/simd_microkernel-inl.hpp"
#include "backends/cpu/simd/simd_exp-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;
using V = Vec<float>;

constexpr Tag<float> d;
constexpr int64_t width = lanes<float>;
constexpr float masked = -std::numeric_limits<float>::infinity();

/// Prefetches the next `rows` rows, or as many as are left.
HWY_INLINE void fetch(RowList& ahead, int64_t rows) {
  for (; rows > 0 && ahead.count > 0; --rows) ahead.prefetch_first();
}

void multiply(const TileGemm& gemm) {
  RowList ahead = gemm.rows_ahead;
  const int64_t per_panel = ceil_div(ahead.count, ceil_div(gemm.m, panel_rows));
  MicroTile<float> panel{};
  panel.a_step = gemm.a.row_step;
  panel.a_column_step = gemm.a.column_step;
  panel.b_step = gemm.b.row_step;
  panel.c_step = gemm.c.step;
  panel.depth = gemm.k;
  panel.adds = gemm.adds;
  for (int64_t i = 0; i < gemm.m; i += panel.rows) {
    fetch(ahead, per_panel);
    const int64_t left = gemm.m - i;
    // Two panels of four rows keep more accumulators busy than one of six and one of two.
    panel.rows = left == 7 || left == 8 ? 4 : std::min<int64_t>(panel_rows, left);
    panel.a = gemm.a.data + i * gemm.a.row_step;
    for (int64_t j = 0; j < gemm.n; j += panel_width<float>) {
      panel.b = gemm.b.data + j;
      panel.c = gemm.c.row(i) + j;
      panel.columns = std::min(panel_width<float>, gemm.n - j);
      if (panel.rows > 4) {
        micro_kernel<float, PanelLayout::strided>(panel);
      } else if (panel.rows > 1) {
        micro_kernel<float, PanelLayout::strided, 4>(panel);
      } else {
        micro_kernel<float, PanelLayout::strided, 1>(panel);
      }
    }
  }
}

void multiply_by_dots(const TileGemm& given) {
  TileGemm gemm = given;  // A copy, which the stores below cannot alias.
  for (int64_t i = 0; i < gemm.m; ++i) {
    fetch(gemm.rows_ahead, 1);
    const float* a = gemm.a.data + i * gemm.a.row_step;
    hn::StoreU(hn::Zero(d), d, gemm.c.row(i));
    for (int64_t j = 0; j < gemm.n; ++j) {
      const float* b = gemm.b.data + j * gemm.b.column_step;
      V sum = hn::Zero(d);
      for_each_vector<float>(gemm.k, [&](std::size_t p, std::size_t count) PLAIT_LANES {
        sum = hn::MulAdd(load_lanes(d, a + p, count), load_lanes(d, b + p, count), sum);
      });
      gemm.c.row(i)[j] = hn::ReduceSum(d, sum);
    }
  }
}

/// The last row is repeated to fill a vector, so that spare lanes compute on ordinary numbers.
void transpose(ScratchMatrix from, int64_t rows, int64_t columns, ScratchMatrix to) {
  for (int64_t i = 0; i < rows; i += width) {
    for (int64_t j = 0; j < columns; j += width) {
      V square[width];
      HWY_UNROLL(16)
      for (int64_t v = 0; v < width; ++v)
        square[v] = hn::LoadU(d, from.row(std::min(i + v, rows - 1)) + j);
      transpose_square(d, square);
      HWY_UNROLL(16)
      for (int64_t v = 0; v < width; ++v) hn::StoreU(square[v], d, to.row(j + v) + i);
    }
  }
}

void scale_rows(ScratchMatrix x, int64_t rows, int64_t columns, const float* factors) {
  for (int64_t i = 0; i < rows; ++i) {
    const V factor = splat(factors[i]);
    for (int64_t j = 0; j < columns; j += width)
      hn::StoreU(hn::LoadU(d, x.row(i) + j) * factor, d, x.row(i) + j);
  }
}

void scale_columns(ScratchMatrix x, int64_t rows, int64_t columns, const float* factors) {
  for (int64_t j = 0; j < columns; j += width) {
    const V factor = hn::LoadU(d, factors + j);
    if (hn::AllTrue(d, factor == splat(1.0F))) continue;
    for (int64_t i = 0; i < rows; ++i)
      hn::StoreU(hn::LoadU(d, x.row(i) + j) * factor, d, x.row(i) + j);
  }
}

void scale_nonzero(ScoreTile x, const float* factors) {
  for (int64_t key = 0; key < x.keys; ++key) {
    for (int64_t j = 0; j < x.queries; j += width) {
      const int64_t at = key * tile_queries + j;
      const V element = hn::LoadU(d, x.data + at);
      const V product = element * hn::LoadU(d, factors + at);
      hn::StoreU(hn::IfThenZeroElse(element == hn::Zero(d), product), d, x.data + at);
    }
  }
}

bool all_equal(const float* x, int64_t count, std::uint32_t bits) {
  const Tag<std::uint32_t> du;
  for (int64_t i = 0; i < count; i += width) {
    const auto differs = hn::BitCast(du, hn::LoadU(d, x + i)) != splat(bits);
    if (!hn::AllFalse(du, hn::And(differs, hn::FirstN(du, std::min(count - i, width)))))
      return false;
  }
  return true;
}

bool is_finite(MatrixView x, int64_t rows, int64_t columns) {
  // The difference of a finite number from itself has no bit set.
  V bits = hn::Zero(d);
  for (int64_t i = 0; i < rows; ++i) {
    for_each_vector<float>(columns, [&](std::size_t j, std::size_t count) PLAIT_LANES {
      const V element = hn::LoadN(d, x.data + i * x.row_step + j, count);
      bits = hn::Or(bits, hn::Sub(element, element));
    });
  }
  return hn::AllFalse(d, hn::IsNaN(bits));
}

void mask_outside(ScoreTile scores, const std::int32_t* begin, const std::int32_t* end) {
  const Tag<std::int32_t> di;
  for (int64_t j = 0; j < scores.queries; j += width) {
    const auto first = hn::LoadU(di, begin + j);
    const auto stop = hn::LoadU(di, end + j);
    for (std::int32_t key = 0; key < scores.keys; ++key) {
      float* at = scores.data + key * tile_queries + j;
      const auto is_seen = hn::RebindMask(d, hn::AndNot(splat(key) < first, splat(key) < stop));
      hn::StoreU(hn::IfThenElse(is_seen, hn::LoadU(d, at), splat(masked)), d, at);
    }
  }
}

void apply_mask(ScoreTile scores, const float* mask, bool is_boolean) {
  const Tag<std::int32_t> di;
  for (int64_t key = 0; key < scores.keys; ++key) {
    for (int64_t j = 0; j < scores.queries; j += width) {
      const int64_t at = key * tile_queries + j;
      const V score = hn::LoadU(d, scores.data + at);
      const V term = hn::LoadU(d, mask + at);
      const auto is_false = hn::RebindMask(d, hn::BitCast(di, term) == hn::Zero(di));
      const auto is_hidden = is_boolean ? is_false : term == splat(masked);
      hn::StoreU(hn::IfThenElse(is_hidden, splat(masked), is_boolean ? score : score + term), d,
                 scores.data + at);
    }
  }
}

/// exp(x) for x up to 0. A subnormal weight would be slow to multiply by, and so becomes 0.
HWY_INLINE V weight(V x) {
  const Exponential<float> e(x);
  return hn::IfThenZeroElse(x < splat(-87.0F), hn::MulAdd(e.power(), e.p, e.power()));
}

/// Returns what to subtract from a query's scores. If all are masked, subtracting -infinity would
/// give NaN.
HWY_INLINE V shift_for(V row_max) { return hn::IfThenZeroElse(row_max == splat(masked), row_max); }

void advance_softmax(ScoreTile scores, OnlineSoftmax& softmax) {
  const int64_t end = scores.keys * tile_queries;
  for (int64_t j = 0; j < scores.queries; j += width) {
    float* column = scores.data + j;
    const V before = hn::LoadU(d, softmax.row_max + j);
    // Max may drop a NaN, but that score's term still carries it into the row sum.
    V row_max = before;
    for (int64_t at = 0; at < end; at += tile_queries)
      row_max = hn::Max(row_max, hn::LoadU(d, column + at));
    const V shift = shift_for(row_max);
    V sum = hn::Zero(d);
    HWY_UNROLL(4)
    for (int64_t at = 0; at < end; at += tile_queries) {
      const V term = weight(hn::LoadU(d, column + at) - shift);
      hn::StoreU(term, d, column + at);
      sum += term;
    }
    const V correction = weight(before - shift);
    hn::StoreU(row_max, d, softmax.row_max + j);
    hn::StoreU(correction, d, softmax.correction + j);
    hn::StoreU(hn::MulAdd(hn::LoadU(d, softmax.row_sum + j), correction, sum), d,
               softmax.row_sum + j);
  }
}

void differentiate_softmax(ScoreTile scores, float* gradient, const SoftmaxStatistics& rows) {
  const int64_t end = scores.keys * tile_queries;
  for (int64_t j = 0; j < scores.queries; j += width) {
    const V shift = shift_for(hn::LoadU(d, rows.row_max + j));
    const V log_sum = hn::LoadU(d, rows.log_sum + j);
    const V delta = hn::LoadU(d, rows.delta + j);
    HWY_UNROLL(4)
    for (int64_t at = j; at < end; at += tile_queries) {
      const V gap = at_most(hn::LoadU(d, scores.data + at) - shift, hn::Zero(d));
      const V probability = weight(gap - log_sum);
      hn::StoreU(probability, d, scores.data + at);
      hn::StoreU(probability * (hn::LoadU(d, gradient + at) - delta), d, gradient + at);
    }
  }
}

}  // namespace

AttentionKernels find_attention() {
  return {
      .lanes = width,
      .multiply = multiply,
      .multiply_by_dots = multiply_by_dots,
      .transpose = transpose,
      .scale_rows = scale_rows,
      .scale_columns = scale_columns,
      .scale_nonzero = scale_nonzero,
      .all_equal = all_equal,
      .is_finite = is_finite,
      .mask_outside = mask_outside,
      .apply_mask = apply_mask,
      .advance_softmax = advance_softmax,
      .differentiate_softmax = differentiate_softmax,
  };
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_attention);

AttentionKernels attention_kernels() { return HWY_DYNAMIC_DISPATCH(find_attention)(); }

}  // namespace plait::detail::cpu
#endif
