// Packed GEMM of `int8`, FP8 and `bfloat16` on dot-product instructions: x86's VNNI, BF16 and AMX,
// and Arm's SDOT and i8mm. Each 32-bit lane holds a *word* of two or four elements that are
// neighbours along K.

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cpu/gemm/amx.hpp"
#include "backends/cpu/gemm/simd_matmul.hpp"
#include "backends/cpu/simd/strided.hpp"
#include "core/dtype.hpp"
#include "core/shape.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd_gemm_words.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/gemm/simd_blocks-inl.hpp"
#include "backends/cpu/simd/simd_extensions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int32_t;
using std::int64_t;
using std::int8_t;
using std::size_t;

constexpr int64_t width = lanes<int32_t>;

/// A word is four bytes if the processor has their dot product. Otherwise it is two 16-bit numbers,
/// whose products cannot saturate.
template <bool has_dots, bool is_amx = false>
struct Int8Words {
  using Stored = int8_t;
  using Accumulator = int32_t;
  /// VNNI takes one operand unsigned, so 128 is added to a, and a compensation is subtracted from
  /// c.
  static constexpr bool offsets_a = HWY_ARCH_X86 && has_dots && !is_amx;
  static constexpr int64_t k_per_word = has_dots ? 4 : 2;

  /// Loads the first `count` elements, and fills the rest of the vector with zeros.
  static HWY_INLINE Vec<Accumulator> load(const Stored* source, size_t count) {
    if constexpr (has_dots) {
      return hn::BitCast(Tag<Accumulator>(), load_lanes(Tag<int8_t>(), source, count));
    } else {
      const Tag<std::int16_t> d16;
      const auto bytes = load_lanes(hn::Rebind<int8_t, decltype(d16)>(), source, count);
      return hn::BitCast(Tag<Accumulator>(), hn::PromoteTo(d16, bytes));
    }
  }

  static HWY_INLINE Vec<Accumulator> add(Vec<Accumulator> a, Vec<Accumulator> b,
                                         Vec<Accumulator> accumulators) {
    if constexpr (has_dots) {
      return add_byte_dots(a, b, accumulators);
    } else {
      const Tag<std::int16_t> d16;
      return accumulators +
             hn::WidenMulPairwiseAdd(Tag<Accumulator>(), hn::BitCast(d16, a), hn::BitCast(d16, b));
    }
  }
};

/// The largest block of b, in words by columns, and how its panels and the strips of a are cut.
struct VectorBlock {
  static constexpr int64_t depth = Blocking<int32_t>::depth;
  static constexpr int64_t columns = Blocking<int32_t>::columns;
  static constexpr int64_t panel_columns = panel_width<int32_t>;
  static constexpr int64_t strip_rows = Blocking<int32_t>::strip_rows;
};

template <class Accumulator, class Block>
struct Scratch {
  /// In words. It is not a power of two, so that rows fall in different cache sets.
  static constexpr int64_t step = Block::depth + 16;

  Accumulator b[Block::depth * Block::columns];
  Accumulator a[Block::strip_rows * step];
  /// For each column of b, what the offset of 128 in a adds to its accumulators.
  Accumulator compensation[Block::columns];
  /// Operands are transposed or decompressed into these before they are packed.
  Accumulator contiguous[std::max(Block::panel_columns, Block::strip_rows) * step];
  Accumulator expanded[Block::panel_columns * step];
};

/// Rows of `Stored` in one of the arrays of a `Scratch`.
template <class Stored, class Scratch>
Matrix staged_in(void* array) {
  return {static_cast<std::byte*>(array), Scratch::step * 4 / int64_t{sizeof(Stored)}, 1};
}

/// Returns `count` rows of `k` contiguous elements, which are copied only if they are strided.
template <class Stored, class Scratch>
Typed<Stored> contiguous(Matrix vectors, int64_t count, int64_t k, Scratch& scratch) {
  constexpr int size = sizeof(Stored);
  if (vectors.column_step == 1) return Typed<Stored>(vectors);
  const Matrix staged = staged_in<Stored, Scratch>(scratch.contiguous);
  if (vectors.row_step == 1) {
    transpose_kernel(size)(vectors, staged, count, k);
    return Typed<Stored>(staged);
  }
  for (int64_t i = 0; i < count; ++i) {
    copy_strided(staged.data + i * staged.row_step * size, size,
                 vectors.data + i * vectors.row_step * size, vectors.column_step * size, k, size);
  }
  return Typed<Stored>(staged);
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
template <class Stored, class Scratch>
Typed<Stored> columns_of(const RightOperand& b, int64_t count, int64_t k, Scratch& scratch) {
  const Matrix vectors{b.values.data, b.values.column_step, b.values.row_step};
  if constexpr (sizeof(Stored) == 1) {
    if (b.masks != nullptr) {
      const Typed<int8_t> values = contiguous<int8_t>(vectors, count, k / 2, scratch);
      const Typed<int8_t> dense(staged_in<int8_t, Scratch>(scratch.expanded));
      for (int64_t j = 0; j < count; ++j)
        decompress_column(values.at(j, 0), b.masks + j * b.mask_step, k, dense.at(j, 0));
      return dense;
    }
  }
  return contiguous<Stored>(vectors, count, k, scratch);
}

/// 128 in each byte.
template <class Accumulator>
HWY_INLINE Vec<Accumulator> offsets() {
  return hn::BitCast(Tag<Accumulator>(), splat<std::uint8_t>(128));
}

/// Packs b into panels of words, with zeros after K up to a whole vector of them.
template <class Words, class Block>
class BlockPacker {
 public:
  using Stored = Words::Stored;
  using Accumulator = Words::Accumulator;

  static void pack(const RightOperand& b, int64_t n, int64_t k, int64_t panel_depth, void* memory) {
    const BlockPacker packer(panel_depth, memory);
    if constexpr (Words::offsets_a) std::ranges::fill(packer.scratch_.compensation, 0);
    // Words that are just their elements' bits can be interleaved from contiguous rows.
    if constexpr (Words::k_per_word * sizeof(Stored) == 4) {
      if (b.values.column_step == 1 && b.masks == nullptr)
        return packer.pack_rows(Typed<Stored>(b.values), n, k);
    }
    packer.pack_columns(b, n, k);
  }

 private:
  BlockPacker(int64_t panel_depth, void* memory)
      : scratch_(*static_cast<Scratch<Accumulator, Block>*>(memory)),
        panel_words_(panel_depth / Words::k_per_word) {}

  HWY_INLINE void store(Vec<Accumulator> words, int64_t row, size_t column) const {
    const Tag<Accumulator> d;
    const size_t in_panel = column % Block::panel_columns;
    hn::Store(
        words, d,
        scratch_.b + (column - in_panel) * panel_words_ + row * Block::panel_columns + in_panel);
  }

  /// Adds to the compensation of a vector of columns.
  template <size_t count>
  HWY_INLINE void compensate(const Vec<Accumulator> (&words)[count], size_t column) const {
    if constexpr (Words::offsets_a) {
      const Tag<Accumulator> d;
      auto sum = hn::Zero(d);
      for (const Vec<Accumulator>& word : words)
        sum = Words::add(offsets<Accumulator>(), word, sum);
      hn::Store(sum + hn::Load(d, scratch_.compensation + column), d,
                scratch_.compensation + column);
    }
  }

  void pack_columns(const RightOperand& b, int64_t n, int64_t k) const {
    for (int64_t first = 0; first < n; first += Block::panel_columns) {
      const int64_t count = std::min(Block::panel_columns, n - first);
      const Typed<Stored> columns =
          columns_of<Stored>(b.from(0, first, sizeof(Stored)), count, k, scratch_);
      for (int64_t j = 0; j < count; j += width) {
        for (int64_t p = 0; p < k; p += width * Words::k_per_word) {
          Vec<Accumulator> square[width];
          HWY_UNROLL(16)
          for (int64_t v = 0; v < width; ++v) {
            const Stored* source = columns.at(std::min(j + v, count - 1), p);
            prefetch_to_l2(source + width * columns.row_step);
            square[v] = Words::load(source, k - p);
          }
          transpose_square(Tag<Accumulator>(), square);
          HWY_UNROLL(16)
          for (int64_t v = 0; v < width; ++v)
            store(square[v], p / Words::k_per_word + v, first + j);
          compensate(square, first + j);
        }
      }
    }
  }

  void pack_rows(Typed<Stored> b, int64_t n, int64_t k) const {
    constexpr int64_t rows_ahead = 16;
    const Tag<std::uint32_t> du;
    const hn::Rebind<std::make_unsigned_t<Stored>, decltype(du)> stored;
    for (int64_t p = 0; p < round_up(k, width * Words::k_per_word); p += Words::k_per_word) {
      for_each_vector<Accumulator>(n, [&](size_t j, size_t count) PLAIT_LANES {
        auto bits = hn::Zero(du);
        HWY_UNROLL(4)
        for (int i = 0; i < Words::k_per_word; ++i) {
          if (p + i >= k) break;
          prefetch_to_l2(b.at(p + i + rows_ahead, 0) + j);
          const auto elements = hn::PromoteTo(du, load_lanes(stored, b.at(p + i, 0) + j, count));
          bits |= hn::ShiftLeftSame(elements, i * 8 * int{sizeof(Stored)});
        }
        const Vec<Accumulator> words[] = {hn::BitCast(Tag<Accumulator>(), bits)};
        store(words[0], p / Words::k_per_word, j);
        compensate(words, j);
      });
    }
  }

  Scratch<Accumulator, Block>& scratch_;
  int64_t panel_words_;
};

/// Packs rows of a, `step` words apart, with zeros after K up to a whole vector of words.
template <class Words, class Scratch, class Accumulator = Words::Accumulator>
void pack_strip(Typed<typename Words::Stored> a, int64_t rows, int64_t k, int64_t step,
                Scratch& scratch) {
  const auto vectors = contiguous<typename Words::Stored>(
      {reinterpret_cast<std::byte*>(a.data), a.row_step, a.column_step}, rows, k, scratch);
  for (int64_t i = 0; i < rows; ++i) {
    const auto* from = vectors.at(i, 0);
    Accumulator* to = scratch.a + i * step;
    const auto copy = [&](int64_t p, size_t count) PLAIT_LANES {
      const Vec<Accumulator> words = Words::load(from + p, count);
      hn::Store(Words::offsets_a ? words ^ offsets<Accumulator>() : words, Tag<Accumulator>(),
                to + p / Words::k_per_word);
    };
    constexpr int64_t piece = width * Words::k_per_word;
    int64_t p = 0;
    for (; p + piece <= k; p += piece) copy(p, piece);
    if (p < k) copy(p, k - p);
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

template <class Words, class Accumulate, class Accumulator = Words::Accumulator>
void multiply_by_vectors(Matrix a, Matrix c_matrix, int64_t m, int64_t n, int64_t k,
                         int64_t panel_depth, bool adds, void* memory) {
  auto& scratch = *static_cast<Scratch<Accumulator, VectorBlock>*>(memory);
  const Typed<Accumulator> c(c_matrix);
  MicroTile<Accumulator> panel{};
  panel.a_step = scratch.step;
  panel.c_step = c.row_step;
  panel.depth = ceil_div(k, Words::k_per_word);
  panel.adds = adds;
  for (int64_t i = 0; i < m; i += panel_rows) {
    const int64_t in_strip = i % VectorBlock::strip_rows;
    if (in_strip == 0) {
      pack_strip<Words>(Typed<typename Words::Stored>(a).from(i, 0),
                        std::min(VectorBlock::strip_rows, m - i), k, scratch.step, scratch);
    }
    panel.a = scratch.a + in_strip * scratch.step;
    panel.rows = std::min<int64_t>(panel_rows, m - i);
    multiply_panels<Accumulate>(panel, scratch.b, panel_depth / Words::k_per_word, c.at(i, 0), n);
    if constexpr (Words::offsets_a)
      subtract_compensation(c.from(i, 0), panel.rows, n, scratch.compensation);
  }
}

template <class Words, class Accumulate = Words>
GemmKernels vector_kernels() {
  return {.panel_rows = panel_rows,
          .panel_columns = VectorBlock::panel_columns,
          .block_columns = VectorBlock::columns,
          .block_depth = VectorBlock::depth * Words::k_per_word,
          .scratch_elements = sizeof(Scratch<int32_t, VectorBlock>) / sizeof(int32_t),
          .pack_block = BlockPacker<Words, VectorBlock>::pack,
          .multiply_packed = multiply_by_vectors<Words, Accumulate>};
}

#if HWY_TARGET == HWY_AVX3
/// The `bfloat16` bits of an FP8 type's 16 largest magnitudes, and then of its 16 smallest.
template <class S, class F = Fields<S>>
constexpr std::array<std::uint16_t, 32> around_zero = [] {
  constexpr float unit = std::bit_cast<float>(F::rebias + (1U << 23)) / F::smallest_normal;
  std::array<std::uint16_t, 32> table{};
  for (std::uint32_t i = 0; i < table.size(); ++i) {
    const std::uint32_t code = (i + 112) % 128;
    table[i] = code > F::overflow                              ? 0x7FC0
               : code == F::overflow && S::format.has_infinity ? 0x7F80
               : code < F::smallest_normal ? std::bit_cast<std::uint32_t>(code * unit) >> 16
                                           : ((code << F::shift) + F::rebias) >> 16;
  }
  return table;
}();

/// A word is two `bfloat16`, which also hold every FP8 value exactly and as a normal number.
template <class S>
struct FloatWords : AddBFloat16Dots {
  using Stored = std::conditional_t<sizeof(S) == 1, int8_t, std::int16_t>;
  using Accumulator = float;
  static constexpr bool offsets_a = false;
  static constexpr int64_t k_per_word = 2;

  static HWY_INLINE Vec<Accumulator> load(const Stored* source, size_t count) {
    const Tag<std::uint16_t> d16;
    if constexpr (std::is_same_v<S, BFloat16>) {
      return hn::BitCast(Tag<Accumulator>(), load_lanes(d16, source, count));
    } else {
      // Normal numbers only move their fields. The few other magnitudes lie around 0, modulo 128.
      const Tag<std::int16_t> signed16;
      const auto codes = hn::BitCast(
          d16,
          hn::PromoteTo(signed16, load_lanes(hn::Rebind<int8_t, decltype(d16)>(), source, count)));
      const auto normal = hn::ShiftLeft<7 - S::format.mantissa_bits>(codes & hn::Set(d16, 127)) +
                          hn::Set(d16, Fields<S>::rebias >> 16);
      const auto place = (codes + hn::Set(d16, 16)) & hn::Set(d16, 127);
      const auto unusual = hn::TableLookupLanes(hn::LoadU(d16, around_zero<S>.data()),
                                                hn::Indices512<std::uint16_t>{place.raw});
      return hn::BitCast(Tag<Accumulator>(),
                         hn::OrAnd(hn::IfThenElse(place < hn::Set(d16, 32), unusual, normal), codes,
                                   hn::Set(d16, 0x8000)));
    }
  }
};

/// Half of the 2 MB of L2 that processors with AMX have.
struct AmxBlock {
  static constexpr int64_t depth = 512;
  static constexpr int64_t columns = 512;
  static constexpr int64_t panel_columns = amx_panel;
  static constexpr int64_t strip_rows = amx_panel;
};

/// Each strip of a meets all of b, while the next strip is prefetched.
template <class Words, class Accumulator = Words::Accumulator>
void multiply_by_amx(Matrix a_matrix, Matrix c, int64_t m, int64_t n, int64_t k,
                     int64_t panel_depth, bool adds, void* memory) {
  using Stored = Words::Stored;
  constexpr int64_t size = sizeof(Stored);
  constexpr int64_t tile_terms = amx_tile * Words::k_per_word;
  auto& scratch = *static_cast<Scratch<Accumulator, AmxBlock>*>(memory);
  const Typed<Stored> a(a_matrix);
  const int64_t tiles = ceil_div(k, tile_terms);
  // An odd number of lines keeps the rows in different cache sets.
  const int64_t step = (tiles | 1) * amx_tile;
  const bool has_whole_lines =
      size * Words::k_per_word == 4 && a.column_step == 1 && k % tile_terms == 0 &&
      (reinterpret_cast<std::uintptr_t>(a.data) | a.row_step * size) % 64 == 0;
  for (int64_t i = 0; i < m; i += amx_panel) {
    const int64_t rows = std::min(amx_panel, m - i);
    const auto* later = reinterpret_cast<const std::byte*>(a.at(i + amx_panel, 0));
    AmxProduct product{.a = a.at(i, 0),
                       .a_step = a.row_step * size,
                       .b = scratch.b,
                       .b_step = 4 * amx_panel,
                       .panel_step = 4 * amx_panel * panel_depth / Words::k_per_word,
                       .c = Typed<Accumulator>(c).at(i, 0),
                       .c_step = 4 * c.row_step,
                       .rows = rows,
                       .columns = n,
                       .depth = tiles * amx_tile,
                       .adds = adds,
                       .ahead = a.column_step == 1
                                    ? RowsAhead{later, a.row_step * size, amx_panel, k * size}
                                    : RowsAhead{later, a.column_step * size, k, amx_panel * size}};
    if (!has_whole_lines || rows % amx_tile != 0) {
      pack_strip<Words>(a.from(i, 0), rows, k, step, scratch);
      product.a = scratch.a;
      product.a_step = 4 * step;
    }
    std::is_integral_v<Accumulator> ? multiply_int8_tiles(product)
                                    : multiply_bfloat16_tiles(product);
  }
}

template <class Words>
GemmKernels amx_kernels() {
  return {.panel_rows = amx_panel,
          .panel_columns = amx_panel,
          .block_columns = 512,
          .block_depth = 512 * Words::k_per_word,
          .scratch_elements = sizeof(Scratch<int32_t, AmxBlock>) / sizeof(int32_t),
          .pack_block = BlockPacker<Words, AmxBlock>::pack,
          .multiply_packed = multiply_by_amx<Words>,
          .fetch_cost = 48 * Words::k_per_word,
          .most_swapped_rows = 64};
}
#endif

}  // namespace

std::optional<GemmKernels> find_word_gemm(DType storage, [[maybe_unused]] bool suits_amx) {
#if HWY_TARGET == HWY_AVX3
  const bool uses_amx = suits_amx && has_amx();
  if (storage == int8 && uses_amx) return amx_kernels<Int8Words<true, true>>();
  if (storage != int8 && (uses_amx || extensions().bfloat16_dots)) {
    return visit_among<BFloat16, Float8E4M3, Float8E5M2>(
        storage, [&]<class S>(std::type_identity<S>) {
          return uses_amx ? amx_kernels<FloatWords<S>>() : vector_kernels<FloatWords<S>>();
        });
  }
#endif
  if (storage != int8) return std::nullopt;
  return visit_byte_dots([]<bool has_dots>(std::bool_constant<has_dots>) {
    using Words = Int8Words<has_dots>;
    return visit_byte_matrices<has_dots>([](auto has_matrices) {
      return vector_kernels<Words, std::conditional_t<has_matrices(), AddByteMatrices, Words>>();
    });
  });
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_word_gemm);

std::optional<GemmKernels> word_gemm_kernels(DType storage, bool suits_amx) {
  return HWY_DYNAMIC_DISPATCH(find_word_gemm)(storage, suits_amx);
}

}  // namespace plait::detail::cpu
#endif
