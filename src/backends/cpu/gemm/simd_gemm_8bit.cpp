// Packed GEMM of `int8` and FP8 on dot-product instructions, such as x86's VNNI and Arm's SDOT.
// Each 32-bit lane holds a *word* of two or four elements that are neighbours along K.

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

/// A word is four bytes if the processor has their dot product. Otherwise it is two 16-bit numbers,
/// whose products cannot saturate.
struct Int8Words {
  using Accumulator = int32_t;
  /// VNNI takes one operand unsigned, so 128 is added to a, and a compensation is subtracted from
  /// c.
  static constexpr bool offsets_a = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
  static constexpr int64_t k_per_word = offsets_a || HWY_TARGET == HWY_NEON_BF16 ? 4 : 2;

  /// Loads the first `count` elements, and fills the rest of the vector with zeros.
  static HWY_INLINE Vec<Accumulator> load(const int8_t* source, size_t count) {
    if constexpr (k_per_word == 4) {
      return hn::BitCast(Tag<Accumulator>(), load_lanes(Tag<int8_t>(), source, count));
    } else {
      const Tag<std::int16_t> d16;
      const auto bytes = load_lanes(hn::Rebind<int8_t, decltype(d16)>(), source, count);
      return hn::BitCast(Tag<Accumulator>(), hn::PromoteTo(d16, bytes));
    }
  }

  static HWY_INLINE Vec<Accumulator> add(Vec<Accumulator> a, Vec<Accumulator> b,
                                         Vec<Accumulator> accumulators) {
    const Tag<Accumulator> d;
    if constexpr (k_per_word == 4) {
      const Tag<std::conditional_t<offsets_a, std::uint8_t, int8_t>> da;
      return hn::SumOfMulQuadAccumulate(d, hn::BitCast(da, a), hn::BitCast(Tag<int8_t>(), b),
                                        accumulators);
    } else {
      const Tag<std::int16_t> d16;
      return accumulators + hn::WidenMulPairwiseAdd(d, hn::BitCast(d16, a), hn::BitCast(d16, b));
    }
  }
};

/// A word is two `bfloat16`, which hold every FP8 value exactly and as a normal number.
template <class S>
struct Float8Words {
  using Accumulator = float;
  static constexpr bool offsets_a = false;
  static constexpr int64_t k_per_word = 2;

  static HWY_INLINE Vec<Accumulator> load(const int8_t* source, size_t count) {
    const Tag<std::uint16_t> d16;
    const auto* codes = reinterpret_cast<const S*>(source);
    const auto low = load_floats(codes, count);
    const auto high = load_floats(codes + width, count - std::min<size_t>(count, width));
    return hn::BitCast(Tag<Accumulator>(),
                       hn::ConcatOdd(d16, hn::BitCast(d16, high), hn::BitCast(d16, low)));
  }

  static HWY_INLINE Vec<Accumulator> add(Vec<Accumulator> a, Vec<Accumulator> b,
                                         Vec<Accumulator> accumulators) {
    const Tag<hwy::bfloat16_t> d16;
    Vec<Accumulator> unused = accumulators;
    return hn::ReorderWidenMulAccumulate(Tag<Accumulator>(), hn::BitCast(d16, a),
                                         hn::BitCast(d16, b), accumulators, unused);
  }
};

/// Elsewhere, dot products of `bfloat16` are no faster than `float32`'s multiplications.
constexpr bool has_float8_words = HWY_TARGET == HWY_AVX3_ZEN4 && HWY_NATIVE_DOT_BF16;

/// Scratch memory for transposing or decompressing operands before they are packed.
struct Staging {
  static constexpr int64_t step = Block::depth * 4 + 64;

  int8_t contiguous[std::max(panel_columns, Block::strip_rows) * step];
  int8_t expanded[panel_columns * step];
};

template <class Accumulator>
struct Scratch {
  Accumulator b[Block::depth * Block::columns];
  Accumulator a[Block::strip_rows * Block::strip_step];
  /// For each column of b, what the offset of 128 in a adds to its accumulators.
  Accumulator compensation[Block::columns];
  Staging staging;
};

/// Returns `count` rows of `k` contiguous elements, which are copied only if they are strided.
Typed<int8_t> contiguous(Matrix vectors, int64_t count, int64_t k, Staging& staging) {
  if (vectors.column_step == 1) return Typed<int8_t>(vectors);
  const Matrix staged{reinterpret_cast<std::byte*>(staging.contiguous), Staging::step, 1};
  if (vectors.row_step == 1) {
    transpose_kernel(1)(vectors, staged, count, k);
    return Typed<int8_t>(staged);
  }
  for (int64_t i = 0; i < count; ++i) {
    copy_strided(staged.data + i * staged.row_step, 1, vectors.data + i * vectors.row_step,
                 vectors.column_step, k, 1);
  }
  return Typed<int8_t>(staged);
}

/// Decompresses a 2:4 column, putting the two values of each group of four at their positions.
void decompress_column(const int8_t* values, const std::uint32_t* masks, int64_t k, int8_t* dense) {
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

/// Returns the columns of a panel of b as dense, contiguous rows.
Typed<int8_t> columns_of(const RightOperand& b, int64_t count, int64_t k, Staging& staging) {
  const Matrix vectors{b.values.data, b.values.column_step, b.values.row_step};
  if (b.masks == nullptr) return contiguous(vectors, count, k, staging);
  const Typed<int8_t> values = contiguous(vectors, count, k / 2, staging);
  const Typed<int8_t> dense({reinterpret_cast<std::byte*>(staging.expanded), Staging::step, 1});
  for (int64_t j = 0; j < count; ++j) {
    decompress_column(values.at(j, 0), b.masks + j * b.mask_step, k, dense.at(j, 0));
  }
  return dense;
}

/// 128 in each byte.
template <class Accumulator>
HWY_INLINE Vec<Accumulator> offsets() {
  return hn::BitCast(Tag<Accumulator>(), splat<std::uint8_t>(128));
}

template <class Words, class Accumulator = Words::Accumulator>
void pack_block(const RightOperand& b, int64_t n, int64_t k, int64_t panel_depth, void* memory) {
  const Tag<Accumulator> d;
  auto& scratch = *static_cast<Scratch<Accumulator>*>(memory);
  for (int64_t first = 0; first < n; first += panel_columns) {
    const int64_t count = std::min(panel_columns, n - first);
    const Typed<int8_t> columns = columns_of(b.from(0, first, 1), count, k, scratch.staging);
    Accumulator* panel = scratch.b + first * (panel_depth / Words::k_per_word);
    for (int64_t j = 0; j < count; j += width) {
      Vec<Accumulator> compensation = hn::Zero(d);
      for (int64_t p = 0; p < k; p += width * Words::k_per_word) {
        Vec<Accumulator> square[width];
        HWY_UNROLL(16)
        for (int64_t v = 0; v < width; ++v) {
          square[v] = Words::load(columns.at(std::min(j + v, count - 1), p), k - p);
        }
        transpose_square(d, square);
        HWY_UNROLL(16)
        for (int64_t v = 0; v < width; ++v) {
          hn::Store(square[v], d, panel + (p / Words::k_per_word + v) * panel_columns + j);
          if constexpr (Words::offsets_a)
            compensation = Words::add(offsets<Accumulator>(), square[v], compensation);
        }
      }
      hn::Store(compensation, d, scratch.compensation + first + j);
    }
  }
}

template <class Words, class Accumulator>
void pack_strip(Matrix a, int64_t rows, int64_t k, Scratch<Accumulator>& scratch) {
  const Typed<int8_t> vectors = contiguous(a, rows, k, scratch.staging);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t p = 0; p < k; p += width * Words::k_per_word) {
      const Vec<Accumulator> words = Words::load(vectors.at(i, p), k - p);
      hn::Store(Words::offsets_a ? words ^ offsets<Accumulator>() : words, Tag<Accumulator>(),
                scratch.a + i * Block::strip_step + p / Words::k_per_word);
    }
  }
}

template <class Accumulator>
void subtract_compensation(Typed<Accumulator> c, int64_t rows, int64_t n,
                           const Accumulator* compensation) {
  const Tag<Accumulator> d;
  for (int64_t i = 0; i < rows; ++i) {
    Accumulator* accumulators = c.at(i, 0);
    for_each_vector<Accumulator>(n, [&](size_t j, size_t count) PLAIT_LANES {
      store_lanes(load_lanes(d, accumulators + j, count) - hn::Load(d, compensation + j), d,
                  accumulators + j, count);
    });
  }
}

template <class Words, class Accumulator = Words::Accumulator>
void multiply_packed(Matrix a, Matrix c_matrix, int64_t m, int64_t n, int64_t k,
                     int64_t panel_depth, bool adds, void* memory) {
  auto& scratch = *static_cast<Scratch<Accumulator>*>(memory);
  const Typed<Accumulator> c(c_matrix);
  MicroTile<Accumulator> panel{};
  panel.a_step = Block::strip_step;
  panel.c_step = c.row_step;
  panel.depth = ceil_div(k, Words::k_per_word);
  panel.adds = adds;
  for (int64_t i = 0; i < m; i += panel_rows) {
    const int64_t in_strip = i % Block::strip_rows;
    if (in_strip == 0) {
      pack_strip<Words>({a.data + i * a.row_step, a.row_step, a.column_step},
                        std::min(Block::strip_rows, m - i), k, scratch);
    }
    panel.a = scratch.a + in_strip * Block::strip_step;
    panel.rows = std::min<int64_t>(panel_rows, m - i);
    multiply_panels<Words>(panel, scratch.b, panel_depth / Words::k_per_word, c.at(i, 0), n);
    if constexpr (Words::offsets_a)
      subtract_compensation(c.from(i, 0), panel.rows, n, scratch.compensation);
  }
}

template <class Words>
GemmKernels kernels_on() {
  return {.panel_rows = panel_rows,
          .panel_columns = panel_columns,
          .block_columns = Block::columns,
          .block_depth = Block::depth * Words::k_per_word,
          .scratch_elements = sizeof(Scratch<int32_t>) / sizeof(int32_t),
          .pack_block = pack_block<Words>,
          .multiply_packed = multiply_packed<Words>};
}

}  // namespace

std::optional<GemmKernels> find_eight_bit_gemm(DType storage) {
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

HWY_EXPORT(find_eight_bit_gemm);

std::optional<GemmKernels> eight_bit_gemm_kernels(DType storage) {
  return HWY_DYNAMIC_DISPATCH(find_eight_bit_gemm)(storage);
}

}  // namespace plait::detail::cpu
#endif
