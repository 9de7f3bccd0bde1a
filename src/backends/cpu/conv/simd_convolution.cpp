// The inner loops of convolution: im2col into one packed panel of a GEMM, indirect GEMM, and direct
// convolution.

#include <algorithm>

#include "core/dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/simd_convolution.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd_microkernel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;
using Taps = std::span<const int64_t>;
using Runs = std::span<const Run>;

template <int Step, class T>
HWY_INLINE Vec<T> load_spaced(const T* first) {
  const Tag<T> d;
  if constexpr (Step == 1) return hn::LoadU(d, first);
  return hn::ConcatEven(d, hn::LoadU(d, first + lanes<T>), hn::LoadU(d, first));
}

/// Whole vectors are stored, and what spills past a run is overwritten by the next.
template <class T, int Step>
void gather_vectors(const T* x, Taps taps, Runs runs, T* panel, int64_t panel_columns) {
  // A panel has at most 64 columns, and each takes one move at worst.
  int64_t from[64];
  int64_t to[64];
  int moves = 0;
  int64_t column = 0;
  for (const auto [offset, length] : runs) {
    for (int64_t i = 0; i < length; i += lanes<T>, ++moves) {
      from[moves] = offset + i * Step;
      to[moves] = column + i;
    }
    column += length;
  }
  for (const int64_t tap : taps) {
    for (int i = 0; i < moves; ++i)
      hn::StoreU(load_spaced<Step>(x + tap + from[i]), Tag<T>(), panel + to[i]);
    panel += panel_columns;
  }
}

template <class T>
void gather_panel(const void* image, Taps taps, Runs runs, int64_t step, void* rows,
                  int64_t panel_columns) {
  const auto* x = static_cast<const T*>(image);
  auto* panel = static_cast<T*>(rows);
  if (step == 1) return gather_vectors<T, 1>(x, taps, runs, panel, panel_columns);
  if (step == 2) return gather_vectors<T, 2>(x, taps, runs, panel, panel_columns);
  for (const int64_t tap : taps) {
    T* next = panel;
    for (const auto [offset, length] : runs) {
      for (int64_t i = 0; i < length; ++i) *next++ = x[tap + offset + i * step];
    }
    panel += panel_columns;
  }
}

/// Taps are summed in pieces, since the rounding error of a chain of additions grows with its
/// length.
constexpr std::size_t longest_chain = 256;

/// Computes four vectors at a time, from any runs, so that their chains of additions overlap.
template <class T, int Step>
void convolve_vectors(const T* x, Taps taps, Runs runs, const T* weights, T* output) {
  constexpr int at_once = 4;
  const T* from[at_once];
  T* to[at_once];
  int waiting = 0;
  const auto flush = [&]() PLAIT_LANES {
    Vec<T> totals[at_once];
    for (Vec<T>& total : totals) total = hn::Zero(Tag<T>());
    for (std::size_t t = 0; t < taps.size();) {
      Vec<T> sums[at_once];
      for (Vec<T>& sum : sums) sum = hn::Zero(Tag<T>());
      for (const std::size_t end = std::min(t + longest_chain, taps.size()); t < end; ++t) {
        HWY_UNROLL(4)
        for (int i = 0; i < at_once; ++i)
          sums[i] = hn::MulAdd(splat(weights[t]), load_spaced<Step>(from[i] + taps[t]), sums[i]);
      }
      HWY_UNROLL(4)
      for (int i = 0; i < at_once; ++i) totals[i] += sums[i];
    }
    for (int i = 0; i < at_once; ++i) hn::StoreU(totals[i], Tag<T>(), to[i]);
    waiting = 0;
  };
  for (const auto [offset, length] : runs) {
    for (int64_t i = 0; i < length; i += lanes<T>) {
      from[waiting] = x + offset + i * Step;
      to[waiting++] = output + i;
      if (waiting == at_once) flush();
    }
    output += length;
  }
  if (waiting == 0) return;
  std::fill(from + waiting, from + at_once, from[waiting - 1]);
  std::fill(to + waiting, to + at_once, to[waiting - 1]);
  flush();
}

template <class T>
void convolve_runs(const void* x, Taps taps, Runs runs, int64_t step, const void* weights,
                   void* output) {
  (step == 1 ? convolve_vectors<T, 1>
             : convolve_vectors<T, 2>)(static_cast<const T*>(x), taps, runs,
                                       static_cast<const T*>(weights), static_cast<T*>(output));
}

template <class T, class Accumulate = MultiplyAdd>
void convolve_pixels(const void* x, Taps taps, std::span<const int64_t> pixels, const void* weights,
                     int64_t columns, void* sums) {
  constexpr int64_t depth = longest_chain;
  MicroTile<T> tile{};
  tile.a = static_cast<const T*>(x);
  tile.columns = tile.b_step = tile.c_step = columns;
  for (int64_t p = 0; p < std::ssize(taps); p += depth) {
    tile.b = static_cast<const T*>(weights) + p * columns;
    tile.column_offsets = &taps[p];
    tile.depth = std::min(depth, std::ssize(taps) - p);
    tile.adds = p > 0;
    for (int64_t i = 0; i < std::ssize(pixels); i += panel_rows) {
      tile.row_offsets = &pixels[i];
      tile.rows = std::min<int64_t>(panel_rows, std::ssize(pixels) - i);
      tile.c = static_cast<T*>(sums) + i * columns;
      micro_kernel<T, PanelLayout::indirect, panel_rows, panel_vectors, Accumulate>(tile);
    }
  }
}

ConvolutionKernels find_convolution(DType dtype) {
#if HWY_TARGET == HWY_AVX3
  if (dtype == bfloat16)
    return {gather_panel<float>, nullptr, convolve_pixels<float, AddBFloat16Dots>, lanes<float>};
#endif
  return visit_among<float, double>(dtype, []<class T>(std::type_identity<T>) {
    return ConvolutionKernels{gather_panel<T>, convolve_runs<T>, convolve_pixels<T>, lanes<T>};
  });
}

}  // namespace
}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_convolution);

ConvolutionKernels convolution_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_convolution)(dtype);
}

}  // namespace plait::detail::cpu
#endif
