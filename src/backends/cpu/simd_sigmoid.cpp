// The sigmoid in one loop, where its division overlaps its exponential.

#include "backends/cpu/shortcuts.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd_sigmoid.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/simd_exp-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {

template <class T>
TileKernel typed_sigmoid() {
  return vectorized<T>([](Vec<T> x)
                           PLAIT_LANES { return splat(T{1}) / (splat(T{1}) + exp(hn::Neg(x))); });
}

TileKernel find_sigmoid(DType dtype) {
  return dtype == float64 ? typed_sigmoid<double>() : typed_sigmoid<float>();
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_sigmoid);

TileKernel sigmoid_kernel(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_sigmoid)(dtype); }

}  // namespace plait::detail::cpu
#endif
