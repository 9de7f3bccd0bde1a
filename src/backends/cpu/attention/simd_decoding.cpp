#include "backends/cpu/attention/simd_decoding.hpp"

#include "core/dtype.hpp"
#include "core/shape.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/simd_decoding.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/gemm/simd_microkernel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;
using V = Vec<float>;

constexpr Tag<float> d;
constexpr int64_t width = lanes<float>;
/// A block of accumulators has up to this many queries, by `panel_vectors` keys or vectors of
/// columns.
constexpr int block_queries = 4;

/// Prefetches rows evenly over a number of steps, since a burst would stall the arithmetic.
class PacedPrefetch {
 public:
  PacedPrefetch(RowList rows, int64_t steps) : rows_(rows), count_(rows.count), steps_(steps) {}

  HWY_INLINE void step() {
    for (owed_ += count_; owed_ >= steps_; owed_ -= steps_) rows_.prefetch_first();
  }

 private:
  RowList rows_;
  int64_t count_, steps_;
  int64_t owed_ = 0;
};

/// Prefetches part of a row that is needed soon after row `now`. Prefetches are only hints, and
/// many of the scattered rows that were requested a tile earlier would otherwise still miss.
HWY_INLINE void prefetch_near(RowList rows, int64_t now, int64_t first_byte, int64_t bytes) {
  constexpr int64_t distance = 16;
  const std::byte* row = rows.rows[std::min(now + distance, rows.count - 1)] + first_byte;
  for (int64_t byte = 0; byte < bytes; byte += 64) hwy::Prefetch(row + byte);
}

template <class Stored>
HWY_INLINE V load_stored(const std::byte* row, int64_t column) {
  const Stored* source = reinterpret_cast<const Stored*>(row) + column;
  if constexpr (std::is_integral_v<Stored>) {
    const auto codes = hn::LoadU(hn::Rebind<Stored, Tag<float>>(), source);
    return hn::ConvertTo(d, hn::PromoteTo(Tag<std::int32_t>(), codes));
  } else {
    return load_floats(source, width);
  }
}

/// The sum of a vector's blocks of four lanes.
template <class D>
HWY_INLINE hn::Vec128<float> add_blocks(D whole, hn::Vec<D> x) {
  if constexpr (hn::MaxLanes(whole) == 4) {
    return x;
  } else {
    const hn::Half<D> half;
    return add_blocks(half, hn::LowerHalf(half, x) + hn::UpperHalf(half, x));
  }
}

/// The sums of the lanes of four vectors, which share their shuffles.
HWY_INLINE hn::Vec128<float> four_sums(V a, V b, V c, V e) {
  const hn::Repartition<std::uint64_t, Tag<float>> pairs;
  const auto ab = hn::BitCast(pairs, hn::InterleaveLower(d, a, b) + hn::InterleaveUpper(d, a, b));
  const auto ce = hn::BitCast(pairs, hn::InterleaveLower(d, c, e) + hn::InterleaveUpper(d, c, e));
  return add_blocks(d, hn::BitCast(d, hn::InterleaveLower(pairs, ab, ce)) +
                           hn::BitCast(d, hn::InterleaveUpper(pairs, ab, ce)));
}

/// Calls `body(first, size)` for blocks of queries, with the size as a constant. A block may reach
/// one past the last query.
template <class Body>
HWY_INLINE void for_query_blocks(int64_t queries, const Body& body) {
  for (int64_t first = 0; first < queries; first += block_queries) {
    if (queries - first > 2) {
      body(first, std::integral_constant<int, block_queries>());
    } else if (queries - first == 2) {
      body(first, std::integral_constant<int, 2>());
    } else {
      body(first, std::integral_constant<int, 1>());
    }
  }
}

template <class Stored, int Queries>
void score_block(RowList keys, ScratchMatrix queries, ScoreTile scores, int64_t first,
                 PacedPrefetch& shared_prefetch) {
  PacedPrefetch prefetch = shared_prefetch;  // A copy, which stays in registers.
  const int64_t size = keys.row_bytes / static_cast<int64_t>(sizeof(Stored));
  const float* query_rows[Queries];
  for (int i = 0; i < Queries; ++i)
    query_rows[i] = queries.row(std::min(first + i, scores.queries - 1));
  for (int64_t key = 0; key < keys.count; key += panel_vectors) {
    const std::byte* rows[panel_vectors];
    V sums[panel_vectors][Queries];
    HWY_UNROLL(4)
    for (int j = 0; j < panel_vectors; ++j) {
      rows[j] = keys.rows[std::min(key + j, keys.count - 1)];
      prefetch_near(keys, key + j, 0, keys.row_bytes);
      for (V& sum : sums[j]) sum = hn::Zero(d);
    }
    for (int64_t column = 0; column < size; column += width) {
      prefetch.step();
      HWY_UNROLL(4)
      for (int j = 0; j < panel_vectors; ++j) {
        const V element = load_stored<Stored>(rows[j], column);
        HWY_UNROLL(4)
        for (int i = 0; i < Queries; ++i)
          sums[j][i] = hn::MulAdd(element, hn::LoadU(d, query_rows[i] + column), sums[j][i]);
      }
    }
    HWY_UNROLL(4)
    for (int j = 0; j < panel_vectors; ++j) {
      const V* of = sums[j];
      float* row = scores.data + (key + j) * tile_queries;
      // The softmax also works on the spare lanes, which should hold ordinary numbers.
      if (first == 0) hn::StoreU(hn::Zero(d), d, row);
      hn::StoreU(four_sums(of[0], of[1 % Queries], of[2 % Queries], of[3 % Queries]),
                 hn::Full128<float>(), row + first);
    }
  }
  shared_prefetch = prefetch;
}

template <class Stored>
void score(RowList keys, ScratchMatrix queries, ScoreTile scores, RowList ahead) {
  const int64_t vectors = keys.row_bytes / static_cast<int64_t>(sizeof(Stored)) / width;
  PacedPrefetch prefetch(ahead, ceil_div(scores.queries, block_queries) *
                                    ceil_div(keys.count, panel_vectors) * vectors);
  for_query_blocks(scores.queries, [&](int64_t first, auto size) PLAIT_LANES {
    score_block<Stored, size>(keys, queries, scores, first, prefetch);
  });
}

/// Adds to `Vectors` vectors of each query's sums, from `column` on.
template <class Stored, int Queries, int Vectors>
void weigh_block(RowList values, const float* weights, ScratchMatrix to, int64_t column, bool adds,
                 PacedPrefetch& shared_prefetch) {
  constexpr int64_t itemsize = sizeof(Stored);
  PacedPrefetch prefetch = shared_prefetch;
  V sums[Queries][Vectors];
  HWY_UNROLL(4)
  for (int i = 0; i < Queries; ++i) {
    HWY_UNROLL(4)
    for (int j = 0; j < Vectors; ++j)
      sums[i][j] = adds ? hn::LoadU(d, to.row(i) + column + j * width) : hn::Zero(d);
  }
  for (int64_t key = 0; key < values.count; ++key) {
    prefetch.step();
    prefetch_near(values, key, column * itemsize, Vectors * width * itemsize);
    HWY_UNROLL(4)
    for (int j = 0; j < Vectors; ++j) {
      const V element = load_stored<Stored>(values.rows[key], column + j * width);
      HWY_UNROLL(4)
      for (int i = 0; i < Queries; ++i)
        sums[i][j] = hn::MulAdd(element, splat(weights[key * tile_queries + i]), sums[i][j]);
    }
  }
  HWY_UNROLL(4)
  for (int i = 0; i < Queries; ++i) {
    HWY_UNROLL(4)
    for (int j = 0; j < Vectors; ++j) hn::StoreU(sums[i][j], d, to.row(i) + column + j * width);
  }
  shared_prefetch = prefetch;
}

template <class Stored>
void weigh(RowList values, ScoreTile weights, ScratchMatrix sums, bool adds, RowList ahead) {
  const int64_t vectors = values.row_bytes / static_cast<int64_t>(sizeof(Stored)) / width;
  const int64_t panels = vectors / panel_vectors;
  PacedPrefetch prefetch(ahead, ceil_div(weights.queries, block_queries) *
                                    (panels + vectors % panel_vectors) * values.count);
  for_query_blocks(weights.queries, [&](int64_t first, auto size) PLAIT_LANES {
    const ScratchMatrix to{sums.row(first), sums.step};
    const float* own = weights.data + first;
    for (int64_t i = 0; i < panels; ++i) {
      weigh_block<Stored, size, panel_vectors>(values, own, to, i * panel_width<float>, adds,
                                               prefetch);
    }
    for (int64_t i = panels * panel_vectors; i < vectors; ++i)
      weigh_block<Stored, size, 1>(values, own, to, i * width, adds, prefetch);
  });
}

}  // namespace

DecodingKernels find_decoding(DType stored) {
  return visit_among<float, Float16, BFloat16, Float8E4M3, Float8E5M2, std::int8_t>(
      stored, []<class T>(std::type_identity<T>) { return DecodingKernels{score<T>, weigh<T>}; });
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_decoding);

DecodingKernels decoding_kernels(DType stored) {
  return HWY_DYNAMIC_DISPATCH(find_decoding)(stored);
}

}  // namespace plait::detail::cpu
#endif
