// Packed products of `int8` and FP8 on dot-product instructions. Each 32-bit lane holds a *word* of
// neighbouring terms.

// Only this file gains from the targets that have those instructions.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON | HWY_ALL_SVE)

#include <algorithm>

#include "backends/cpu/gemm/simd_matmul.hpp"
#include "backends/cpu/simd/strided.hpp"
#include "core/shape.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd_gemm_8bit.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/gemm/simd_blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int32_t;
using std::int64_t;
using std::int8_t;
using std::size_t;

// Words of every kind have four bytes.
using Block = Blocking<int32_t>;
constexpr int64_t width = lanes<int32_t>;
constexpr int64_t panel_columns = panel_width<int32_t>;

/// Four bytes where the processor has their dot product, and else two 16-bit numbers, whose
/// products cannot saturate.
struct Int8Words {
  using Sum = int32_t;
  /// x86 takes one side unsigned, so 128 is added to a, and its share is taken off again.
  static constexpr bool offsets_a = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
  static constexpr int64_t terms = offsets_a || HWY_TARGET == HWY_NEON_BF16 ? 4 : 2;

  /// Of the first `count` terms, and zeros.
  static HWY_INLINE Vec<Sum> load(const int8_t* source, size_t count) {
    if constexpr (terms == 4) {
      return hn::BitCast(Tag<Sum>(), load_lanes(Tag<int8_t>(), source, count));
    } else {
      const Tag<std::int16_t> d16;
      const auto bytes = load_lanes(hn::Rebind<int8_t, decltype(d16)>(), source, count);
      return hn::BitCast(Tag<Sum>(), hn::PromoteTo(d16, bytes));
    }
  }

  static HWY_INLINE Vec<Sum> add(Vec<Sum> a, Vec<Sum> b, Vec<Sum> sums) {
    const Tag<Sum> d;
    if constexpr (terms == 4) {
      const Tag<std::conditional_t<offsets_a, std::uint8_t, int8_t>> da;
      return hn::SumOfMulQuadAccumulate(d, hn::BitCast(da, a), hn::BitCast(Tag<int8_t>(), b), sums);
    } else {
      const Tag<std::int16_t> d16;
      return sums + hn::WidenMulPairwiseAdd(d, hn::BitCast(d16, a), hn::BitCast(d16, b));
    }
  }
};

/// Two `bfloat16`, which hold FP8 exactly and as normal numbers.
template <class S>
struct Float8Words {
  using Sum = float;
  static constexpr bool offsets_a = false;
  static constexpr int64_t terms = 2;

  static HWY_INLINE Vec<Sum> load(const int8_t* source, size_t count) {
    const Tag<std::uint16_t> d16;
    const auto* codes = reinterpret_cast<const S*>(source);
    const auto low = load_floats(codes, count);
    const auto high = load_floats(codes + width, count - std::min<size_t>(count, width));
    return hn::BitCast(Tag<Sum>(),
                       hn::ConcatOdd(d16, hn::BitCast(d16, high), hn::BitCast(d16, low)));
  }

  static HWY_INLINE Vec<Sum> add(Vec<Sum> a, Vec<Sum> b, Vec<Sum> sums) {
    const Tag<hwy::bfloat16_t> d16;
    Vec<Sum> unused = sums;
    return hn::ReorderWidenMulAccumulate(Tag<Sum>(), hn::BitCast(d16, a), hn::BitCast(d16, b), sums,
                                         unused);
  }
};

/// Elsewhere, dot products of `bfloat16` are no faster than `float32`'s multiplications.
constexpr bool has_float8_words = HWY_TARGET == HWY_AVX3_ZEN4 && HWY_NATIVE_DOT_BF16;

/// Room to rearrange lines of bytes in.
struct Staging {
  static constexpr int64_t step = Block::depth * 4 + 64;

  int8_t contiguous[std::max(panel_columns, Block::strip_rows) * step];
  int8_t expanded[panel_columns * step];
};

template <class Sum>
struct Scratch {
  Sum b[Block::depth * Block::columns];
  Sum a[Block::strip_rows * Block::strip_step];
  /// For each column of b, what an offset of a adds to its sums.
  Sum excess[Block::columns];
  Staging staging;
};

/// Lines of `k` terms with those contiguous: in place, or staged.
Typed<int8_t> contiguous(Matrix lines, int64_t count, int64_t k, Staging& staging) {
  if (lines.column_step == 1) return Typed<int8_t>(lines);
  const Matrix staged{reinterpret_cast<std::byte*>(staging.contiguous), Staging::step, 1};
  if (lines.row_step == 1) {
    transpose_kernel(1)(lines, staged, count, k);
    return Typed<int8_t>(staged);
  }
  for (int64_t i = 0; i < count; ++i) {
    copy_strided(staged.data + i * staged.row_step, 1, lines.data + i * lines.row_step,
                 lines.column_step, k, 1);
  }
  return Typed<int8_t>(staged);
}

/// Puts each run's two values in their places.
void expand_line(const int8_t* values, const std::uint32_t* masks, int64_t k, int8_t* dense) {
  const Tag<std::uint32_t> d;
  const auto shifts = hn::ShiftLeft<2>(hn::Iota(d, 0) & splat(7U));
  const auto is_second_word = hn::Iota(d, 0) > splat(7U);
  for_each_vector<std::uint32_t>(k / 4, [&](size_t run, size_t count) PLAIT_LANES {
    const auto words = hn::IfThenElse(is_second_word, splat(masks[(run + count - 1) / 8]),
                                      splat(masks[run / 8] >> 4 * (run % 8)));
    const auto keeps = [&](int place)
                           PLAIT_LANES { return hn::TestBit(words >> shifts, splat(1U << place)); };
    // Pairs may start at an odd address.
    const hn::Rebind<std::uint16_t, decltype(d)> d16;
    const hn::Repartition<std::uint8_t, decltype(d16)> d8;
    const auto pairs =
        hn::PromoteTo(d, hn::BitCast(d16, load_lanes(d8, values + 2 * run, 2 * count)));
    auto first = pairs & splat(255U);
    first =
        hn::IfThenElse(keeps(0), first,
                       hn::IfThenElse(keeps(1), hn::ShiftLeft<8>(first), hn::ShiftLeft<16>(first)));
    auto second = pairs & splat(255U << 8);
    second = hn::IfThenElse(keeps(3), hn::ShiftLeft<16>(second),
                            hn::IfThenElse(keeps(2), hn::ShiftLeft<8>(second), second));
    hn::StoreU(first | second, d, reinterpret_cast<std::uint32_t*>(dense) + run);
  });
}

/// The columns of a panel of b, as dense lines.
Typed<int8_t> columns_of(const RightFactor& b, int64_t count, int64_t k, Staging& staging) {
  const Matrix lines{b.values.data, b.values.column_step, b.values.row_step};
  if (b.masks == nullptr) return contiguous(lines, count, k, staging);
  const Typed<int8_t> values = contiguous(lines, count, k / 2, staging);
  const Typed<int8_t> dense({reinterpret_cast<std::byte*>(staging.expanded), Staging::step, 1});
  for (int64_t j = 0; j < count; ++j) {
    expand_line(values.at(j, 0), b.masks + j * b.mask_step, k, dense.at(j, 0));
  }
  return dense;
}

/// 128 in each byte.
template <class Sum>
HWY_INLINE Vec<Sum> offsets() {
  return hn::BitCast(Tag<Sum>(), splat<std::uint8_t>(128));
}

template <class Words, class Sum = Words::Sum>
void pack_block(const RightFactor& b, int64_t n, int64_t k, int64_t panel_depth, void* memory) {
  const Tag<Sum> d;
  auto& scratch = *static_cast<Scratch<Sum>*>(memory);
  for (int64_t first = 0; first < n; first += panel_columns) {
    const int64_t count = std::min(panel_columns, n - first);
    const Typed<int8_t> columns = columns_of(b.from(0, first, 1), count, k, scratch.staging);
    Sum* panel = scratch.b + first * (panel_depth / Words::terms);
    for (int64_t j = 0; j < count; j += width) {
      Vec<Sum> excess = hn::Zero(d);
      for (int64_t p = 0; p < k; p += width * Words::terms) {
        Vec<Sum> square[width];
        HWY_UNROLL(16)
        for (int64_t v = 0; v < width; ++v) {
          square[v] = Words::load(columns.at(std::min(j + v, count - 1), p), k - p);
        }
        transpose_square(d, square);
        HWY_UNROLL(16)
        for (int64_t v = 0; v < width; ++v) {
          hn::Store(square[v], d, panel + (p / Words::terms + v) * panel_columns + j);
          if constexpr (Words::offsets_a) excess = Words::add(offsets<Sum>(), square[v], excess);
        }
      }
      hn::Store(excess, d, scratch.excess + first + j);
    }
  }
}

template <class Words, class Sum>
void pack_strip(Matrix a, int64_t rows, int64_t k, Scratch<Sum>& scratch) {
  const Typed<int8_t> lines = contiguous(a, rows, k, scratch.staging);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t p = 0; p < k; p += width * Words::terms) {
      const Vec<Sum> words = Words::load(lines.at(i, p), k - p);
      hn::Store(Words::offsets_a ? words ^ offsets<Sum>() : words, Tag<Sum>(),
                scratch.a + i * Block::strip_step + p / Words::terms);
    }
  }
}

template <class Sum>
void remove_excess(Typed<Sum> c, int64_t rows, int64_t n, const Sum* excess) {
  const Tag<Sum> d;
  for (int64_t i = 0; i < rows; ++i) {
    Sum* sums = c.at(i, 0);
    for_each_vector<Sum>(n, [&](size_t j, size_t count) PLAIT_LANES {
      store_lanes(load_lanes(d, sums + j, count) - hn::Load(d, excess + j), d, sums + j, count);
    });
  }
}

template <class Words, class Sum = Words::Sum>
void multiply_packed(Matrix a, Matrix c_matrix, int64_t m, int64_t n, int64_t k,
                     int64_t panel_depth, bool adds, void* memory) {
  auto& scratch = *static_cast<Scratch<Sum>*>(memory);
  const Typed<Sum> c(c_matrix);
  Panel<Sum> panel{};
  panel.a_step = Block::strip_step;
  panel.c_step = c.row_step;
  panel.depth = ceil_div(k, Words::terms);
  panel.adds = adds;
  for (int64_t i = 0; i < m; i += panel_rows) {
    const int64_t in_strip = i % Block::strip_rows;
    if (in_strip == 0) {
      pack_strip<Words>({a.data + i * a.row_step, a.row_step, a.column_step},
                        std::min(Block::strip_rows, m - i), k, scratch);
    }
    panel.a = scratch.a + in_strip * Block::strip_step;
    panel.rows = std::min<int64_t>(panel_rows, m - i);
    multiply_panels<Words>(panel, scratch.b, panel_depth / Words::terms, c.at(i, 0), n);
    if constexpr (Words::offsets_a) remove_excess(c.from(i, 0), panel.rows, n, scratch.excess);
  }
}

template <class Words>
ProductKernels kernels_on() {
  return {.panel_rows = panel_rows,
          .panel_columns = panel_columns,
          .block_columns = Block::columns,
          .block_depth = Block::depth * Words::terms,
          .scratch_elements = sizeof(Scratch<int32_t>) / sizeof(int32_t),
          .pack_block = pack_block<Words>,
          .multiply_packed = multiply_packed<Words>};
}

}  // namespace

std::optional<ProductKernels> find_eight_bit_products(DType storage) {
  if (storage == int8) return kernels_on<Int8Words>();
  if constexpr (has_float8_words) {
    return storage == float8_e5m2 ? kernels_on<Float8Words<Float8E5M2>>()
                                  : kernels_on<Float8Words<Float8E4M3>>();
  }
  return std::nullopt;
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_eight_bit_products);

std::optional<ProductKernels> eight_bit_product_kernels(DType storage) {
  return HWY_DYNAMIC_DISPATCH(find_eight_bit_products)(storage);
}

}  // namespace plait::detail::cpu
#endif
