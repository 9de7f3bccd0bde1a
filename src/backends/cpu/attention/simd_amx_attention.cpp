// Attention's small GEMMs on AMX. Their operands are rounded to `bfloat16` as they are packed,
// which changes only the softmax's weights and their gradients, as on a GPU's tensor cores.

#include "backends/cpu/attention/simd_attention.hpp"
#include "backends/cpu/gemm/amx.hpp"
#include "platform/integers.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/simd_amx_attention.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/simd/simd_extensions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3
namespace {

using std::int64_t;
using std::uint32_t;

constexpr Tag<float> d;
constexpr int64_t width = lanes<float>;
constexpr int64_t tile_terms = 2 * amx_tile;

/// Each operand has a head's size along one axis at most.
using Operand = uint32_t[largest_amx_head_size * tile_keys / 2];

/// Terms `p` and `p + 1` of a vector of columns, from a matrix of `k` rows that lie `step` apart.
HWY_INLINE Vec<uint32_t> pair_at(const float* rows, int64_t step, int64_t p, int64_t k,
                                 int64_t count) {
  const auto row = [&](int64_t i) PLAIT_LANES {
    return i < k ? load_lanes(d, rows + i * step, count) : hn::Zero(d);
  };
  return bfloat16_pairs(row(p), row(p + 1));
}

/// Packs one tile of a, from row `i` and term `p` on.
HWY_INLINE void pack_tile(const TileGemm& gemm, int64_t i, int64_t p, uint32_t* words,
                          int64_t step) {
  const MatrixView a = gemm.a;
  const int64_t rows = std::min(gemm.m - i, amx_tile);
  const int64_t terms = gemm.k - p;
  if (a.column_step == 1) {
    const float* from = a.data + i * a.row_step + p;
    for (int64_t row = 0; row < rows; ++row, from += a.row_step) {
      const auto high = terms > width ? load_lanes(d, from + width, terms - width) : hn::Zero(d);
      hn::Store(bfloat16_run(load_lanes(d, from, terms), high), Tag<uint32_t>(),
                words + row * step);
    }
    return;
  }
  Vec<uint32_t> square[width];
  const float* from = a.data + i + p * a.column_step;
  HWY_UNROLL(16)
  for (int64_t v = 0; v < width; ++v) square[v] = pair_at(from, a.column_step, 2 * v, terms, rows);
  transpose_square(Tag<uint32_t>(), square);
  HWY_UNROLL(16)
  for (int64_t v = 0; v < width; ++v) hn::Store(square[v], Tag<uint32_t>(), words + v * step);
}

void multiply(const TileGemm& given) {
  TileGemm gemm = given;  // A copy, which the stores below cannot alias.
  const int64_t depth = round_up(gemm.k, tile_terms) / 2;
  alignas(64) Operand a;
  alignas(64) Operand b;
  const int64_t per_tile =
      ceil_div(gemm.rows_ahead.count, ceil_div(gemm.m, amx_tile) * depth / amx_tile);
  for (int64_t i = 0; i < gemm.m; i += amx_tile) {
    for (int64_t p = 0; p < gemm.k; p += tile_terms) {
      for (int64_t row = std::min(per_tile, gemm.rows_ahead.count); row > 0; --row)
        gemm.rows_ahead.prefetch_first();
      pack_tile(gemm, i, p, a + i * depth + p / 2, depth);
    }
  }
  for (int64_t j = 0; j < gemm.n; j += width) {
    uint32_t* words = b + (j - j % amx_panel) * depth + j % amx_panel;
    for (int64_t p = 0; p < 2 * depth; p += 2, words += amx_panel)
      hn::Store(pair_at(gemm.b.data + j, gemm.b.row_step, p, gemm.k, width), Tag<uint32_t>(),
                words);
  }
  multiply_bfloat16_tiles({.a = a,
                           .a_step = 4 * depth,
                           .b = b,
                           .b_step = 4 * amx_panel,
                           .panel_step = 4 * amx_panel * depth,
                           .c = gemm.c.data,
                           .c_step = 4 * gemm.c.step,
                           .rows = gemm.m,
                           .columns = gemm.n,
                           .depth = depth,
                           .adds = gemm.adds});
}

}  // namespace

TileGemmKernel find_amx_attention() { return multiply; }
#else
TileGemmKernel find_amx_attention() { return nullptr; }
#endif

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_amx_attention);

TileGemmKernel amx_attention_kernel() {
  return has_amx() ? HWY_DYNAMIC_DISPATCH(find_amx_attention)() : nullptr;
}

}  // namespace plait::detail::cpu
#endif
