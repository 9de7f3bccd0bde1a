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
constexpr float hidden = -std::numeric_limits<float>::infinity();

/// Fetches the next `rows` rows, if so many are left.
HWY_INLINE void fetch(RowsAhead& ahead, int64_t rows) {
  for (; rows > 0 && ahead.rows > 0; --rows, --ahead.rows, ahead.first += ahead.step_bytes) {
    for (int64_t byte = 0; byte < ahead.row_bytes; byte += 64) prefetch_to_l2(ahead.first + byte);
  }
}

void multiply(const TileProduct& product) {
  RowsAhead ahead = product.lookahead;
  const int64_t share = ceil_div(ahead.rows, ceil_div(product.m, panel_rows));
  Panel<float> panel{};
  panel.a_step = product.a.row_step;
  panel.a_column_step = product.a.column_step;
  panel.b_step = product.b.row_step;
  panel.c_step = product.c.step;
  panel.depth = product.k;
  panel.adds = product.adds;
  for (int64_t i = 0; i < product.m; i += panel.rows) {
    fetch(ahead, share);
    const int64_t left = product.m - i;
    // Two panels of four keep more sums in flight than one of six and one of two.
    panel.rows = left == 7 || left == 8 ? 4 : std::min<int64_t>(panel_rows, left);
    panel.a = product.a.data + i * product.a.row_step;
    for (int64_t j = 0; j < product.n; j += panel_width<float>) {
      panel.b = product.b.data + j;
      panel.c = product.c.row(i) + j;
      panel.columns = std::min(panel_width<float>, product.n - j);
      if (panel.rows > 4) {
        multiply_panel<float, Steps::any>(panel);
      } else if (panel.rows > 1) {
        multiply_panel<float, Steps::any, 4>(panel);
      } else {
        multiply_panel<float, Steps::any, 1>(panel);
      }
    }
  }
}

void multiply_by_dots(const TileProduct& given) {
  TileProduct product = given;  // A copy, which the stores below cannot alias.
  for (int64_t i = 0; i < product.m; ++i) {
    fetch(product.lookahead, 1);
    const float* a = product.a.data + i * product.a.row_step;
    hn::StoreU(hn::Zero(d), d, product.c.row(i));
    for (int64_t j = 0; j < product.n; ++j) {
      const float* b = product.b.data + j * product.b.column_step;
      V sum = hn::Zero(d);
      for_each_vector<float>(product.k, [&](std::size_t p, std::size_t count) PLAIT_LANES {
        sum = hn::MulAdd(load_lanes(d, a + p, count), load_lanes(d, b + p, count), sum);
      });
      product.c.row(i)[j] = hn::ReduceSum(d, sum);
    }
  }
}

/// The last row is repeated to fill a vector, so that spare lanes compute on ordinary numbers.
void transpose(Block from, int64_t rows, int64_t columns, Block to) {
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

void scale_rows(Block x, int64_t rows, int64_t columns, const float* factors) {
  for (int64_t i = 0; i < rows; ++i) {
    const V factor = splat(factors[i]);
    for (int64_t j = 0; j < columns; j += width)
      hn::StoreU(hn::LoadU(d, x.row(i) + j) * factor, d, x.row(i) + j);
  }
}

void scale_columns(Block x, int64_t rows, int64_t columns, const float* factors) {
  for (int64_t j = 0; j < columns; j += width) {
    const V factor = hn::LoadU(d, factors + j);
    if (hn::AllTrue(d, factor == splat(1.0F))) continue;
    for (int64_t i = 0; i < rows; ++i)
      hn::StoreU(hn::LoadU(d, x.row(i) + j) * factor, d, x.row(i) + j);
  }
}

void hide_outside(ScoreTile scores, const std::int32_t* begin, const std::int32_t* end) {
  const Tag<std::int32_t> di;
  for (int64_t j = 0; j < scores.queries; j += width) {
    const auto first = hn::LoadU(di, begin + j);
    const auto stop = hn::LoadU(di, end + j);
    for (std::int32_t key = 0; key < scores.keys; ++key) {
      float* at = scores.data + key * tile_queries + j;
      const auto is_seen = hn::RebindMask(d, hn::AndNot(splat(key) < first, splat(key) < stop));
      hn::StoreU(hn::IfThenElse(is_seen, hn::LoadU(d, at), splat(hidden)), d, at);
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
      hn::StoreU(is_boolean ? hn::IfThenElse(is_false, splat(hidden), score) : score + term, d,
                 scores.data + at);
    }
  }
}

/// exp(x) for x up to 0. A subnormal weight would be slow to multiply by, and so becomes 0.
HWY_INLINE V weight(V x) {
  const Exponential<float> e(x);
  return hn::IfThenZeroElse(x < splat(-87.0F), hn::MulAdd(e.power(), e.p, e.power()));
}

/// What to subtract from a query's scores. If all are hidden, -infinity would make them NaN.
HWY_INLINE V shift_for(V peak) { return hn::IfThenZeroElse(peak == splat(hidden), peak); }

void advance_softmax(ScoreTile scores, RunningSoftmax& softmax) {
  const int64_t end = scores.keys * tile_queries;
  for (int64_t j = 0; j < scores.queries; j += width) {
    float* column = scores.data + j;
    const V before = hn::LoadU(d, softmax.peak + j);
    // Whether or not the peak keeps a NaN, its term carries it into the total.
    V peak = before;
    for (int64_t at = 0; at < end; at += tile_queries)
      peak = hn::Max(peak, hn::LoadU(d, column + at));
    const V shift = shift_for(peak);
    V sum = hn::Zero(d);
    HWY_UNROLL(4)
    for (int64_t at = 0; at < end; at += tile_queries) {
      const V term = weight(hn::LoadU(d, column + at) - shift);
      hn::StoreU(term, d, column + at);
      sum += term;
    }
    const V correction = weight(before - shift);
    hn::StoreU(peak, d, softmax.peak + j);
    hn::StoreU(correction, d, softmax.correction + j);
    hn::StoreU(hn::MulAdd(hn::LoadU(d, softmax.total + j), correction, sum), d, softmax.total + j);
  }
}

void differentiate_softmax(ScoreTile scores, float* gradient, const float* log_denominators,
                           const float* means) {
  const int64_t end = scores.keys * tile_queries;
  for (int64_t j = 0; j < scores.queries; j += width) {
    const V shift = shift_for(hn::LoadU(d, log_denominators + j));
    const V mean = hn::LoadU(d, means + j);
    HWY_UNROLL(4)
    for (int64_t at = j; at < end; at += tile_queries) {
      const V share = weight(at_most(hn::LoadU(d, scores.data + at) - shift, hn::Zero(d)));
      hn::StoreU(share, d, scores.data + at);
      hn::StoreU(share * (hn::LoadU(d, gradient + at) - mean), d, gradient + at);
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
      .hide_outside = hide_outside,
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
