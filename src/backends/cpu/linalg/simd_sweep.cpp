#include "backends/cpu/linalg/simd_sweep.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/linalg/simd_sweep.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/simd_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

/// Sweeps the columns from j on in groups of `Width`, and those left over in narrower ones.
template <bool HasDots, bool HasSums, int Width = (HasDots && HasSums ? 4 : 8), class T>
void sweep_from(const Sweep<T> s, int64_t j) {
  const Tag<T> d;
  for (; j + Width <= s.columns; j += Width) {
    const T* first = s.a + j * s.step;
    Vec<T> dots[Width], weights[Width];
    for (int c = 0; c < Width; ++c) {
      dots[c] = hn::Zero(d);
      weights[c] = HasSums ? splat(s.weights[j + c]) : hn::Zero(d);
    }
    for (int64_t i = 0; i < s.rows; i += lanes<T>) {
      const Vec<T> x = HasDots ? hn::LoadU(d, s.x + i) : hn::Zero(d);
      Vec<T> sum = HasSums ? hn::LoadU(d, s.sums + i) : hn::Zero(d);
      HWY_UNROLL(8)
      for (int c = 0; c < Width; ++c) {
        const Vec<T> a = hn::LoadU(d, first + c * s.step + i);
        if constexpr (HasDots) dots[c] = hn::MulAdd(a, x, dots[c]);
        if constexpr (HasSums) sum = hn::MulAdd(a, weights[c], sum);
      }
      if constexpr (HasSums) hn::StoreU(sum, d, s.sums + i);
    }
    for (int c = 0; HasDots && c < Width; ++c) s.dots[j + c] = hn::ReduceSum(d, dots[c]);
  }
  if constexpr (Width > 1) sweep_from<HasDots, HasSums, Width / 2>(s, j);
}

template <class T>
void sweep_all(const Sweep<T>& s) {
  if (s.dots == nullptr) return sweep_from<false, true>(s, 0);
  s.sums == nullptr ? sweep_from<true, false>(s, 0) : sweep_from<true, true>(s, 0);
}

void sweep_floats(const Sweep<float>& s) { sweep_all(s); }
void sweep_doubles(const Sweep<double>& s) { sweep_all(s); }

}  // namespace
}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(sweep_floats);
HWY_EXPORT(sweep_doubles);

void sweep(const Sweep<float>& operands) { HWY_DYNAMIC_DISPATCH(sweep_floats)(operands); }
void sweep(const Sweep<double>& operands) { HWY_DYNAMIC_DISPATCH(sweep_doubles)(operands); }

}  // namespace plait::detail::cpu
#endif
