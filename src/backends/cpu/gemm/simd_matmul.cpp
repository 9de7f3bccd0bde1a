// BLIS-style packing and the macro-kernel for floating-point GEMM, with dense or 2:4 sparse b.
// Packing also converts narrow floats to `float32`.

#include <algorithm>
#include <bit>

#include "backends/cpu/gemm/simd_matmul.hpp"
#include "core/dtype.hpp"
#include "core/shape.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd_matmul.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/gemm/simd_blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

/// Converts a matrix into aligned rows `step` apart. It may write up to a vector past the last row
/// and column, with zeros or copies of the edge.
template <class S, class T = Compute<S>>
void pack(Typed<S> source, int64_t rows, int64_t columns, T* packed, int64_t step) {
  const Tag<T> d;
  constexpr int64_t width = lanes<T>;
  if (source.column_step == 1) {
    for (int64_t i = 0; i < rows; ++i) {
      for_each_vector<T>(columns, [&](std::size_t j, std::size_t count) PLAIT_LANES {
        hn::Store(load_floats(source.at(i, 0) + j, count), d, packed + i * step + j);
      });
    }
  } else if (source.row_step == 1) {
    for (int64_t j = 0; j < columns; j += width) {
      for_each_vector<T>(rows, [&](std::size_t i, std::size_t count) PLAIT_LANES {
        Vec<T> square[width];
        HWY_UNROLL(16)
        for (int64_t v = 0; v < width; ++v) {
          square[v] = load_floats(source.at(0, std::min(j + v, columns - 1)) + i, count);
        }
        transpose_square(d, square);
        HWY_UNROLL(16)
        for (int64_t v = 0; v < width; ++v) hn::Store(square[v], d, packed + (i + v) * step + j);
      });
    }
  } else {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; j += width) {
        S gathered[width];
        for (int64_t v = 0; v < width; ++v)
          gathered[v] = *source.at(i, std::min(j + v, columns - 1));
        hn::Store(load_floats(gathered, width), d, packed + i * step + j);
      }
    }
  }
}

/// Each strip of a stays in L1 while it meets all of the packed block of b, which stays in L2.
template <class S, class T = Compute<S>>
void multiply_packed(Matrix a_matrix, Matrix c_matrix, int64_t m, int64_t n, int64_t k,
                     int64_t panel_depth, bool adds, void* scratch) {
  using Block = Blocking<T>;
  const Typed<S> a(a_matrix);
  const Typed<T> c(c_matrix);
  const T* packed_b = static_cast<T*>(scratch);
  T* packed_a = static_cast<T*>(scratch) + Block::depth * Block::columns;
  const bool reads_a_in_place = std::is_same_v<S, T> && a.column_step == 1;
  MicroTile<T> panel{};
  panel.a_step = reads_a_in_place ? a.row_step : Block::strip_step;
  panel.c_step = c.row_step;
  panel.depth = k;
  panel.adds = adds;
  for (int64_t i = 0; i < m; i += panel_rows) {
    const int64_t in_strip = i % Block::strip_rows;
    if (!reads_a_in_place && in_strip == 0) {
      pack(a.from(i, 0), std::min(Block::strip_rows, m - i), k, packed_a, Block::strip_step);
    }
    panel.a = reads_a_in_place ? reinterpret_cast<const T*>(a.at(i, 0))
                               : packed_a + in_strip * Block::strip_step;
    panel.rows = std::min<int64_t>(panel_rows, m - i);
    multiply_panels(panel, packed_b, panel_depth, c.at(i, 0), n);
  }
}

template <class S, class T = Compute<S>>
void pack_block(const RightOperand& b, int64_t n, int64_t k, int64_t panel_depth, void* scratch) {
  for (int64_t j = 0; j < n; j += panel_width<T>) {
    pack(Typed<S>(b.values).from(0, j), k, std::min(panel_width<T>, n - j),
         static_cast<T*>(scratch) + j * panel_depth, panel_width<T>);
  }
}

// In a product with a 2:4 matrix, vectors run down the rows of a. Each kept value multiplies the
// column of a that its bit of the metadata names, so a dropped one costs nothing.

/// With this many vectors of rows, the accumulators stay in registers, and the columns of a that
/// one word of metadata covers fit in an L1 cache of 32 KB.
constexpr int sparse_vectors = has_32_registers ? 12 : 8;
constexpr int64_t sparse_rows = sparse_vectors * lanes<float>;
/// The extent of K that one word of metadata covers.
constexpr int64_t k_per_word = 32;
constexpr int64_t word_values = k_per_word / 2;

struct SparseScratch {
  static constexpr int64_t words = 2 * Blocking<float>::depth / k_per_word;
  static constexpr int64_t columns = Blocking<float>::columns;

  /// The block of b, in the order in which it is read. The spare column staggers the cache sets.
  float values[words][columns + 1][word_values];
  std::uint32_t masks[words][columns + word_values];
  /// The columns of a that one word covers. A word with too few bits set reads the spare last one.
  float a[k_per_word + 1][sparse_rows];
  float accumulators[columns][sparse_rows];
};

template <class S>
void pack_sparse(const RightOperand& b, int64_t n, int64_t k, int64_t /*panel_depth*/,
                 void* memory) {
  auto& scratch = *static_cast<SparseScratch*>(memory);
  // A vector's worth of columns at a time, so that reading and writing both follow memory.
  for (int64_t first = 0; first < n; first += lanes<float>) {
    const int64_t columns = std::min(lanes<float>, n - first);
    for (int64_t p = 0; p < k; p += k_per_word) {
      const RightOperand part = b.from(p, first, sizeof(S));
      pack(Typed<S>(part.values).transposed(), columns, std::min(k_per_word, k - p) / 2,
           scratch.values[p / k_per_word][first], word_values);
      for (int64_t j = 0; j < columns; ++j) {
        scratch.masks[p / k_per_word][first + j] = part.masks[j * part.mask_step];
      }
    }
  }
}

template <class S>
Typed<std::byte> bytes_of(Typed<S> rows) {
  return Typed<std::byte>(
      {reinterpret_cast<std::byte*>(rows.data), rows.row_step * int64_t{sizeof(S)}, 1});
}

/// The arguments for multiplying by one word of metadata in each column of b.
struct MetadataWord {
  int64_t index;
  int64_t count;
  int64_t rows;
  int64_t columns;
  bool adds;
  /// These are prefetched: the next word's part of a, and a part of c, which is written at the end.
  Typed<std::byte> next_a;
  Typed<std::byte> later_c;
};

template <int Vectors = sparse_vectors>
HWY_NOINLINE void multiply_word(SparseScratch& scratch, const MetadataWord word) {
  const Tag<float> d;
  constexpr int64_t width = lanes<float>;
  if constexpr (Vectors > 1) {
    if (word.rows <= (Vectors - 1) * width) return multiply_word<Vectors - 1>(scratch, word);
  }
  for (int64_t j = 0; j < word.columns; ++j) {
    if (j < word.rows) {
      prefetch_to_l2(word.next_a.at(j, 63));
      prefetch_to_l2(word.next_a.at(j, 127));
      prefetch_to_l2(word.later_c.at(j, 0));
    }
    std::uint32_t bits = scratch.masks[word.index][j];
    const float* values = scratch.values[word.index][j];
    Vec<float> accumulators[Vectors];
    HWY_UNROLL(12)
    for (Vec<float>& sum : accumulators) sum = hn::Zero(d);
    HWY_UNROLL(4)
    for (int64_t p = 0; p < word.count; ++p, bits &= bits - 1) {
      const float* column = scratch.a[std::countr_zero(bits)];
      HWY_UNROLL(12)
      for (int v = 0; v < Vectors; ++v) {
        accumulators[v] =
            hn::MulAdd(hn::Set(d, values[p]), hn::Load(d, column + v * width), accumulators[v]);
      }
    }
    HWY_UNROLL(12)
    for (int v = 0; v < Vectors; ++v) {
      float* total = scratch.accumulators[j] + v * width;
      hn::Store(word.adds ? accumulators[v] + hn::Load(d, total) : accumulators[v], d, total);
    }
  }
}

template <class S>
void multiply_sparse(Matrix a_matrix, Matrix c_matrix, int64_t m, int64_t n, int64_t k,
                     int64_t /*panel_depth*/, bool adds, void* memory) {
  auto& scratch = *static_cast<SparseScratch*>(memory);
  for (int64_t i = 0; i < m; i += sparse_rows) {
    const int64_t rows = std::min(sparse_rows, m - i);
    const Typed<S> a = Typed<S>(a_matrix).from(i, 0);
    const Typed<float> c = Typed<float>(c_matrix).from(i, 0);
    if (adds) pack(c.transposed(), n, rows, scratch.accumulators[0], sparse_rows);
    for (int64_t p = 0; p < k; p += k_per_word) {
      const int64_t depth = std::min(k_per_word, k - p);
      pack(a.from(0, p).transposed(), depth, rows, scratch.a[0], sparse_rows);
      multiply_word(scratch,
                    {p / k_per_word, depth / 2, rows, n, adds || p > 0,
                     bytes_of(a.from(0, p + depth)), bytes_of(c.from(0, std::min(p / 2, n - 1)))});
    }
    transpose_kernel(sizeof(float))(
        {reinterpret_cast<std::byte*>(scratch.accumulators), 1, sparse_rows},
        {reinterpret_cast<std::byte*>(c.data), c.row_step, 1}, rows, n);
  }
}

}  // namespace

GemmKernels find_gemm(DType storage) {
  return visit_among<float, double, Float16, BFloat16, Float8E4M3, Float8E5M2>(
      storage, []<class S>(std::type_identity<S>) {
        using Block = Blocking<Compute<S>>;
        return GemmKernels{
            .panel_rows = panel_rows,
            .panel_columns = panel_width<Compute<S>>,
            .block_columns = Block::columns,
            .block_depth = Block::depth,
            .scratch_elements =
                Block::depth * Block::columns + Block::strip_rows * Block::strip_step,
            .pack_block = pack_block<S>,
            .multiply_packed = multiply_packed<S>,
        };
      });
}

GemmKernels find_sparse_gemm(DType storage) {
  return visit_among<float, Float16, BFloat16, Float8E4M3>(
      storage, []<class S>(std::type_identity<S>) {
        return GemmKernels{
            .panel_rows = sparse_rows,
            .panel_columns = lanes<float>,
            .block_columns = SparseScratch::columns,
            .block_depth = SparseScratch::words * k_per_word,
            .scratch_elements = sizeof(SparseScratch) / sizeof(float),
            .pack_block = pack_sparse<S>,
            .multiply_packed = multiply_sparse<S>,
        };
      });
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_gemm);
HWY_EXPORT(find_sparse_gemm);

GemmKernels sparse_gemm_kernels(DType storage) {
  return HWY_DYNAMIC_DISPATCH(find_sparse_gemm)(storage);
}

GemmKernels gemm_kernels(DType storage) { return HWY_DYNAMIC_DISPATCH(find_gemm)(storage); }

}  // namespace plait::detail::cpu
#endif
