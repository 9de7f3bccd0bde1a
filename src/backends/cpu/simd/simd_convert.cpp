// Conversions between storage and compute types.

#include <cstring>
#include <limits>

#include "backends/cpu/simd/strided.hpp"
#include "core/dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/simd_convert.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/simd/simd_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

template <class To, class From>
HWY_INLINE To convert_number(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (x >= static_cast<From>(Limits::max())) return Limits::max();
    if (x <= static_cast<From>(Limits::min())) return Limits::min();
  }
  return static_cast<To>(x);
}

template <class To, class From>
TileKernel converter() {
  return scalarized<From>([](From x) { return convert_number<To>(x); });
}

template <class Narrow>
void load_narrow(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::size_t n) {
  for_each_vector<float>(n, [&](std::size_t i, std::size_t count) PLAIT_LANES {
    store_lanes(load_floats(static_cast<const Narrow*>(a) + i, count), Tag<float>(),
                static_cast<float*>(out) + i, count);
  });
}

template <class Narrow>
void load_scaled(float* out, const void* codes, float scale, std::size_t n) {
  for_each_vector<float>(n, [&](std::size_t i, std::size_t count) PLAIT_LANES {
    store_lanes(load_floats(static_cast<const Narrow*>(codes) + i, count) * splat(scale),
                Tag<float>(), out + i, count);
  });
}

/// Rounds as `store_floats` does, but two vectors at a time: a `bfloat16` is the upper half of a
/// float, so one shuffle gathers both. Returns how many it stored.
std::size_t store_upper_halves(std::uint16_t* to, const float* from, std::size_t n) {
  const Tag<std::uint32_t> du;
  const Tag<std::uint16_t> halves;
  const auto rounded = [&](const float* source) PLAIT_LANES {
    const Vec<float> x = hn::LoadU(Tag<float>(), source);
    const auto bits = hn::BitCast(du, x);
    const auto nearest = bits + (hn::ShiftRight<16>(bits) & splat(1U)) + splat(0x7FFFU);
    return hn::BitCast(halves, hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(x)),
                                              bits | splat(0x7FFF0000U), nearest));
  };
  std::size_t i = 0;
  for (; i + 2 * lanes<float> <= n; i += 2 * lanes<float>) {
    hn::StoreU(hn::ConcatOdd(halves, rounded(from + i + lanes<float>), rounded(from + i)), halves,
               to + i);
  }
  return i;
}

template <class Narrow>
void store_narrow(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::size_t n) {
  const auto* from = static_cast<const float*>(a);
  auto* to = static_cast<Narrow*>(out);
  std::size_t done = 0;
  if constexpr (Fields<Narrow>::rebias == 0)
    done = store_upper_halves(static_cast<std::uint16_t*>(out), from, n);
  for_each_vector<float>(n - done, [=](std::size_t i, std::size_t count) PLAIT_LANES {
    store_floats(load_floats(from + done + i, count), to + done + i, count);
  });
}

void stream_bytes(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::size_t n) {
  const Tag<std::uint8_t> d;
  constexpr std::size_t width = lanes<std::uint8_t>;
  auto* to = static_cast<std::uint8_t*>(out);
  const auto* from = static_cast<const std::uint8_t*>(a);
  std::size_t i = std::min(n, -reinterpret_cast<std::uintptr_t>(to) % width);
  if (i > 0) std::memcpy(to, from, i);
  for (; i + width <= n; i += width) hn::Stream(hn::LoadU(d, from + i), d, to + i);
  if (i < n) std::memcpy(to + i, from + i, n - i);
}

template <class T>
void pack_alternate(std::byte* destination, const std::byte* source, std::int64_t n) {
  constexpr std::int64_t prefetch_distance = 8192;
  const Tag<T> d;
  auto* to = reinterpret_cast<T*>(destination);
  const auto* from = reinterpret_cast<const T*>(source);
  const auto load = [&](std::int64_t at) PLAIT_LANES { return hn::LoadU(d, from + at); };
  std::int64_t i = 0;
  HWY_UNROLL(2)
  for (; i + lanes<T> < n; i += lanes<T>) {
    prefetch_to_l2(source + 2 * i * sizeof(T) + prefetch_distance);
    hn::StoreU(hn::ConcatEven(d, load(2 * i + lanes<T>), load(2 * i)), d, to + i);
  }
  if (n > lanes<T>) {
    // The last vector starts one element early, so that it ends with the last one wanted.
    i = n - lanes<T>;
    return hn::StoreU(hn::ConcatOdd(d, load(2 * i - 1 + lanes<T>), load(2 * i - 1)), d, to + i);
  }
  for (; i < n; ++i) std::memcpy(to + i, from + 2 * i, sizeof(T));
}

/// Packs every third element, such as one channel of pixels or one coordinate of points.
template <class T>
void pack_thirds(T* to, const T* from, std::int64_t n) {
  const Tag<T> d;
  std::int64_t i = 0;
  if constexpr (sizeof(T) >= 4) {
    // The first two vectors hold two thirds of a result, and the next has the rest.
    const auto places = hn::Iota(d, 0) * splat(T{3});
    const auto is_early = places < splat(T{2 * lanes<T>});
    const auto early = hn::IndicesFromVec(d, hn::IfThenElseZero(is_early, places));
    const auto late = hn::IndicesFromVec(d, places & splat(T{lanes<T> - 1}));
    for (; i + lanes<T> < n; i += lanes<T>) {
      const auto part = [&](int k)
                            PLAIT_LANES { return hn::LoadU(d, from + 3 * i + k * lanes<T>); };
      hn::StoreU(hn::IfThenElse(is_early, hn::TwoTablesLookupLanes(d, part(0), part(1), early),
                                hn::TableLookupLanes(part(2), late)),
                 d, to + i);
    }
  } else {
    for (; i + lanes<T> < n; i += lanes<T>) {
      Vec<T> first, second, third;
      hn::LoadInterleaved3(d, from + 3 * i, first, second, third);
      hn::StoreU(first, d, to + i);
    }
  }
  for (; i < n; ++i) std::memcpy(to + i, from + 3 * i, sizeof(T));
}

template <class T>
void interleave(void* out, const void* a, const void* b, const void* /*c*/, std::size_t n) {
  const Tag<T> d;
  for_each_vector<T>(n, [&](std::size_t i, std::size_t count) PLAIT_LANES {
    const auto first = load_lanes(d, static_cast<const T*>(a) + i, count);
    const auto second = load_lanes(d, static_cast<const T*>(b) + i, count);
    T* pairs = static_cast<T*>(out) + 2 * i;
    store_lanes(hn::InterleaveWholeLower(d, first, second), d, pairs, 2 * count);
    if (2 * count > lanes<T>) {
      store_lanes(hn::InterleaveWholeUpper(d, first, second), d, pairs + lanes<T>,
                  2 * count - lanes<T>);
    }
  });
}

template <class T>
void deinterleave(void* a, void* b, const void* pairs, std::size_t n) {
  const Tag<T> d;
  for_each_vector<T>(n, [=](std::size_t i, std::size_t count) PLAIT_LANES {
    const T* from = static_cast<const T*>(pairs) + 2 * i;
    const auto low = load_lanes(d, from, 2 * count);
    const auto high =
        2 * count > lanes<T> ? load_lanes(d, from + lanes<T>, 2 * count - lanes<T>) : hn::Zero(d);
    store_lanes(hn::ConcatEven(d, high, low), d, static_cast<T*>(a) + i, count);
    store_lanes(hn::ConcatOdd(d, high, low), d, static_cast<T*>(b) + i, count);
  });
}

/// Gathers the first rows several at a time, if those lie within a vector. Returns how many.
template <class T>
std::int64_t shuffle_rows(T* to, Matrix from, std::int64_t rows, std::int64_t columns) {
  const std::int64_t span = (columns - 1) * from.column_step + 1;
  if (from.row_step <= 0 || from.column_step < 0 || span > lanes<T>) return 0;
  const std::int64_t at_once = std::min(lanes<T> / columns, (lanes<T> - span) / from.row_step + 1);
  if (at_once < 2) return 0;
  T places[lanes<T>]{};
  for (std::int64_t i = 0; i < at_once; ++i) {
    for (std::int64_t j = 0; j < columns; ++j)
      places[i * columns + j] = i * from.row_step + j * from.column_step;
  }
  const Tag<T> d;
  const auto indices = hn::SetTableIndices(d, places);
  const auto* source = reinterpret_cast<const T*>(from.data);
  std::int64_t row = 0;
  // With a row left for each lane, whole vectors stay inside both arrays.
  for (; row + lanes<T> <= rows; row += at_once) {
    hn::StoreU(hn::TableLookupLanes(hn::LoadU(d, source + row * from.row_step), indices), d,
               to + row * columns);
  }
  return row;
}

/// Without AVX-512's masks, part of a vector takes longer to move than this many single elements.
constexpr std::int64_t few_columns = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 ? 0 : 4;

template <class T>
void gather_rows(std::byte* destination, Matrix from, std::int64_t rows, std::int64_t columns) {
  const Tag<T> d;
  auto* to = reinterpret_cast<T*>(destination);
  const T* const end = to + rows * columns;
  const auto* row = reinterpret_cast<const T*>(from.data);
  if constexpr (sizeof(T) >= 4) {
    const std::int64_t done = shuffle_rows(to, from, rows, columns);
    to += done * columns;
    row += done * from.row_step;
  }
  const auto copy = [&](const auto& load) PLAIT_LANES {
    for (; to < end; to += columns, row += from.row_step) {
      // A row's last vector may reach into the next row, which is written later.
      for (std::int64_t j = 0; j < columns; j += lanes<T>)
        store_lanes(load(j), d, to + j, end - to - j);
    }
  };
  if (from.column_step == 0)
    return copy([&](std::int64_t) PLAIT_LANES { return hn::Set(d, *row); });
  if (from.column_step == 1 && columns > few_columns)
    return copy([&](std::int64_t j) PLAIT_LANES { return load_lanes(d, row + j, columns - j); });
  if (from.column_step == 2) {
    return copy([&](std::int64_t j) PLAIT_LANES {
      const std::int64_t span = 2 * (columns - j) - 1;
      const auto high =
          span > lanes<T> ? load_lanes(d, row + 2 * j + lanes<T>, span - lanes<T>) : hn::Zero(d);
      return hn::ConcatEven(d, high, load_lanes(d, row + 2 * j, span));
    });
  }
  for (; to < end; row += from.row_step) {
    for (std::int64_t j = 0; j < columns; ++j) *to++ = row[j * from.column_step];
  }
}

/// Writes every other element, and touches none between them, which another thread may own.
template <class T>
HWY_INLINE void spread_alternate(T* to, const T* from, std::int64_t n) {
  if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) {
    const Tag<T> d;
    constexpr std::int64_t half = lanes<T> / 2;
    const auto is_even = hn::OddEven(splat(T{1}), hn::Zero(d)) == hn::Zero(d);
    for (std::int64_t i = 0; i < n; i += half) {
      const std::int64_t count = std::min(half, n - i);
      const auto x = hn::LoadN(d, from + i, count);
      hn::BlendedStore(hn::InterleaveWholeLower(d, x, x),
                       hn::And(is_even, hn::FirstN(d, 2 * count)), d, to + 2 * i);
    }
  } else {
    for (std::int64_t i = 0; i < n; ++i) std::memcpy(to + 2 * i, from + i, sizeof(T));
  }
}

template <class T>
void scatter_rows(Matrix to, const std::byte* source, std::int64_t rows, std::int64_t columns) {
  const Tag<T> d;
  const auto* from = reinterpret_cast<const T*>(source);
  auto* row = reinterpret_cast<T*>(to.data);
  for (; rows > 0; --rows, from += columns, row += to.row_step) {
    if (to.column_step == 2) {
      spread_alternate(row, from, columns);
    } else if (to.column_step == 1 && columns > few_columns) {
      for (std::int64_t j = 0; j < columns; j += lanes<T>)
        store_lanes(load_lanes(d, from + j, columns - j), d, row + j, columns - j);
    } else {
      for (std::int64_t j = 0; j < columns; ++j) row[j * to.column_step] = from[j];
    }
  }
}

/// `from` is the last element in memory.
template <class T>
void pack_reversed(T* to, const T* from, std::int64_t n) {
  const Tag<T> d;
  std::int64_t i = 0;
  for (; i + lanes<T> <= n; i += lanes<T>)
    hn::StoreU(hn::Reverse(d, hn::LoadU(d, from - i - (lanes<T> - 1))), d, to + i);
  for (; i < n; ++i) std::memcpy(to + i, from - i, sizeof(T));
}

/// Calls `visitor(T())` with the unsigned integer of up to 8 bytes that has this size.
template <class Visitor>
auto visit_word(int size, const Visitor& visitor) {
  if (size == 1) return visitor(std::uint8_t{0});
  if (size == 2) return visitor(std::uint16_t{0});
  if (size == 4) return visitor(std::uint32_t{0});
  return visitor(std::uint64_t{0});
}

}  // namespace

GatherKernel find_gather(int size) {
  return visit_word(size, []<class T>(T) -> GatherKernel { return gather_rows<T>; });
}

ScatterKernel find_scatter(int size) {
  return visit_word(size, []<class T>(T) -> ScatterKernel { return scatter_rows<T>; });
}

void copy_vectors_of(std::byte* to, int to_step, const std::byte* from, int from_step,
                     std::int64_t n, int size) {
  visit_word(size, [&]<class T>(T) HWY_ATTR {
    if (from_step == 2) return pack_alternate<T>(to, from, n);
    const auto* source = reinterpret_cast<const T*>(from);
    if (from_step == 3) return pack_thirds(reinterpret_cast<T*>(to), source, n);
    if (to_step == 2) return spread_alternate(reinterpret_cast<T*>(to), source, n);
    pack_reversed(reinterpret_cast<T*>(to), source, n);
  });
}

template <class T>
void transpose(Matrix from, Matrix to, std::int64_t rows, std::int64_t columns) {
  const hn::CappedTag<T, 16> d;
  constexpr std::int64_t width = hn::MaxLanes(d);
  const auto source = [&](std::int64_t i, std::int64_t j) {
    return reinterpret_cast<const T*>(from.data) + i + j * from.column_step;
  };
  const auto target = [&](std::int64_t i, std::int64_t j) {
    return reinterpret_cast<T*>(to.data) + i * to.row_step + j;
  };
  if (rows < width || columns < width) {
    for (std::int64_t j = 0; j < columns; ++j) {
      for (std::int64_t i = 0; i < rows; ++i) std::memcpy(target(i, j), source(i, j), sizeof(T));
    }
    return;
  }
  // The last square along each axis overlaps the one before it.
  for (std::int64_t column = 0; column < columns; column += width) {
    for (std::int64_t row = 0; row < rows; row += width) {
      const std::int64_t i = std::min(row, rows - width), j = std::min(column, columns - width);
      hn::Vec<decltype(d)> square[width];
      HWY_UNROLL(16)
      for (std::int64_t v = 0; v < width; ++v) {
        square[v] = hn::LoadU(d, source(i, j + v));
        prefetch_to_l2(source(i, j + v + width));
      }
      transpose_square(d, square);
      HWY_UNROLL(16)
      for (std::int64_t v = 0; v < width; ++v) hn::StoreU(square[v], d, target(i + v, j));
    }
  }
}

TransposeKernel find_transpose(int size) {
  return visit_word(size, []<class T>(T) -> TransposeKernel { return transpose<T>; });
}

TileKernel find_convert(DType from, DType to) {
  return visit_compute_type(from, [&]<class From>(std::type_identity<From>) {
    return visit_compute_type(
        to, []<class To>(std::type_identity<To>) { return converter<To, From>(); });
  });
}

TileKernel find_load(DType storage) {
  return visit_dtype(storage, []<class T>(std::type_identity<T>) -> TileKernel {
    if constexpr (sizeof(T) >= 4) {
      return nullptr;
    } else if constexpr (std::is_same_v<T, bool>) {
      return scalarized<std::uint8_t>([](std::uint8_t byte) { return std::uint32_t{byte != 0}; });
    } else if constexpr (std::is_integral_v<T>) {
      return converter<std::int32_t, T>();
    } else {
      return load_narrow<T>;
    }
  });
}

ScaledLoadKernel find_scaled_load(DType storage) {
  return storage == float8_e5m2 ? load_scaled<Float8E5M2> : load_scaled<Float8E4M3>;
}

TileKernel find_store(DType storage) {
  return visit_dtype(storage, []<class T>(std::type_identity<T>) -> TileKernel {
    if constexpr (sizeof(T) >= 4) {
      return nullptr;
    } else if constexpr (std::is_integral_v<T>) {
      return converter<hwy::UnsignedFromSize<sizeof(T)>, std::uint32_t>();
    } else {
      return store_narrow<T>;
    }
  });
}

void fill_lines(void* out, std::uint64_t word, std::size_t bytes) {
  const Tag<std::uint64_t> d;
  for (std::size_t i = 0; i < (bytes + 63) / 64 * 8; i += lanes<std::uint64_t>) {
    hn::StoreU(splat(word), d, static_cast<std::uint64_t*>(out) + i);
  }
}

void fill_steps(void* out, std::int64_t first, std::int64_t step, std::size_t n) {
  const Tag<std::int64_t> d;
  auto next = hn::Iota(d, 0) * splat(step) + splat(first);
  for_each_vector<std::int64_t>(n, [&](std::size_t i, std::size_t count) PLAIT_LANES {
    store_lanes(next, d, static_cast<std::int64_t*>(out) + i, count);
    next = next + splat(step * lanes<std::int64_t>);
  });
}

TileKernel find_truth() {
  return vectorized<std::uint8_t>([](Vec<std::uint8_t> x)
                                      PLAIT_LANES { return hn::Min(x, splat(std::uint8_t{1})); });
}

TileKernel find_interleave(int size) {
  if (size == 2) return interleave<std::uint16_t>;
  return size == 4 ? interleave<std::uint32_t> : interleave<std::uint64_t>;
}

DeinterleaveKernel find_deinterleave(int size) {
  return size == 4 ? deinterleave<std::uint32_t> : deinterleave<std::uint64_t>;
}

TileKernel find_streaming_copy() { return stream_bytes; }

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(copy_vectors_of);
HWY_EXPORT(find_scatter);
HWY_EXPORT(find_convert);
HWY_EXPORT(find_gather);
HWY_EXPORT(find_load);
HWY_EXPORT(find_scaled_load);
HWY_EXPORT(fill_lines);
HWY_EXPORT(fill_steps);
HWY_EXPORT(find_transpose);
HWY_EXPORT(find_store);
HWY_EXPORT(find_truth);
HWY_EXPORT(find_interleave);
HWY_EXPORT(find_deinterleave);
HWY_EXPORT(find_streaming_copy);

void copy_by_vectors(std::byte* to, int to_step, const std::byte* from, int from_step,
                     std::int64_t n, int size) {
  HWY_DYNAMIC_DISPATCH(copy_vectors_of)(to, to_step, from, from_step, n, size);
}

TileKernel convert_kernel(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(find_convert)(from, to);
}
TransposeKernel transpose_kernel(int size) { return HWY_DYNAMIC_DISPATCH(find_transpose)(size); }
GatherKernel gather_kernel(int size) { return HWY_DYNAMIC_DISPATCH(find_gather)(size); }
ScatterKernel scatter_kernel(int size) { return HWY_DYNAMIC_DISPATCH(find_scatter)(size); }
void repeat_word(void* out, std::uint64_t word, std::size_t bytes) {
  HWY_DYNAMIC_DISPATCH(fill_lines)(out, word, bytes);
}
void count_from(void* out, std::int64_t first, std::int64_t step, std::size_t n) {
  HWY_DYNAMIC_DISPATCH(fill_steps)(out, first, step, n);
}
TileKernel load_kernel(DType storage) { return HWY_DYNAMIC_DISPATCH(find_load)(storage); }
ScaledLoadKernel scaled_load_kernel(DType storage) {
  return HWY_DYNAMIC_DISPATCH(find_scaled_load)(storage);
}
TileKernel store_kernel(DType storage) { return HWY_DYNAMIC_DISPATCH(find_store)(storage); }
TileKernel truth_kernel() { return HWY_DYNAMIC_DISPATCH(find_truth)(); }
TileKernel interleave_kernel(int size) { return HWY_DYNAMIC_DISPATCH(find_interleave)(size); }
DeinterleaveKernel deinterleave_kernel(int size) {
  return HWY_DYNAMIC_DISPATCH(find_deinterleave)(size);
}
TileKernel streaming_copy_kernel() { return HWY_DYNAMIC_DISPATCH(find_streaming_copy)(); }

}  // namespace plait::detail::cpu
#endif
