// The superinstructions that the peephole optimizations select.

#include "backends/cpu/simd/simd_pairs.hpp"

#include "core/dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/simd_pairs.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/simd/simd_exp-inl.hpp"
#include "backends/cpu/simd/simd_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T, Stores stores>
TileKernel then_multiply(Op first) {
  using V = Vec<T>;
  if (first == Op::negative) {
    return vectorized<T, stores>([](V a, V /*same*/, V c) PLAIT_LANES { return hn::Neg(a) * c; });
  }
  if (first == Op::maximum) {
    return vectorized<T, stores>([](V a, V b, V c)
                                     PLAIT_LANES { return combine<Op::maximum>(a, b) * c; });
  }
  if (first == Op::subtract) {
    return vectorized<T, stores>([](V a, V b, V c) PLAIT_LANES { return (a - b) * c; });
  }
  return vectorized<T, stores>([](V a, V b, V c) PLAIT_LANES { return a * b * c; });
}

template <class T>
TileKernel then_multiply(Op first, bool streamed) {
  return streamed ? then_multiply<T, Stores::streamed>(first)
                  : then_multiply<T, Stores::cached>(first);
}

template <class T>
void dot(void* out, const void* a, const void* b, const void* /*c*/, std::size_t n) {
  const auto product = [&](std::size_t i, std::size_t count) PLAIT_LANES {
    return load_lanes(Tag<T>(), static_cast<const T*>(a) + i, count) *
           load_lanes(Tag<T>(), static_cast<const T*>(b) + i, count);
  };
  *static_cast<T*>(out) = fold_terms<Op::add>(n, T{0}, product);
}

}  // namespace

TileKernel find_then_multiply(Op first, DType dtype, bool streamed) {
  return dtype == float32 ? then_multiply<float>(first, streamed)
                          : then_multiply<double>(first, streamed);
}

template <class T>
TileKernel exp_of_difference() {
  return vectorized<T>([](Vec<T> a, Vec<T> b) PLAIT_LANES { return exp(a - b); });
}

template <class T>
TileKernel moving_average() {
  return vectorized<T>([](Vec<T> a, Vec<T> b, Vec<T> c)
                           PLAIT_LANES { return hn::MulAdd(a - b, c, b); });
}

template <class T>
TileKernel moving_square() {
  return vectorized<T>([](Vec<T> a, Vec<T> b, Vec<T> c)
                           PLAIT_LANES { return hn::MulAdd(a * a - b, c, b); });
}

template <class T>
TileKernel clamp() {
  return vectorized<T>([](Vec<T> a, Vec<T> b, Vec<T> c) PLAIT_LANES {
    return combine<Op::maximum>(combine<Op::minimum>(a, b), c);
  });
}

template <class T>
TileKernel divide_by_root() {
  return vectorized<T>([](Vec<T> a, Vec<T> b, Vec<T> c)
                           PLAIT_LANES { return a / (hn::Sqrt(b) + c); });
}

/// In one loop, the latency of the division overlaps the next exponential.
template <class T>
TileKernel sigmoid() {
  return vectorized<T>([](Vec<T> x)
                           PLAIT_LANES { return splat(T{1}) / (splat(T{1}) + exp(hn::Neg(x))); });
}

template <class T>
TileKernel floored_gate() {
  return vectorized<T>([](Vec<T> a, Vec<T> b, Vec<T> c) PLAIT_LANES {
    return combine<Op::maximum>(a, b) * (splat(T{1}) / (splat(T{1}) + exp(hn::Neg(c))));
  });
}

TileKernel find_floored_gate(DType dtype) {
  return dtype == float32 ? floored_gate<float>() : floored_gate<double>();
}
TileKernel find_exp_of_difference(DType dtype) {
  return dtype == float32 ? exp_of_difference<float>() : exp_of_difference<double>();
}
TileKernel find_moving_average(DType dtype) {
  return dtype == float32 ? moving_average<float>() : moving_average<double>();
}
TileKernel find_moving_square(DType dtype) {
  return dtype == float32 ? moving_square<float>() : moving_square<double>();
}
TileKernel find_clamp(DType dtype) { return dtype == float32 ? clamp<float>() : clamp<double>(); }
TileKernel find_divide_by_root(DType dtype) {
  return dtype == float32 ? divide_by_root<float>() : divide_by_root<double>();
}
TileKernel find_sigmoid(DType dtype) {
  return dtype == float32 ? sigmoid<float>() : sigmoid<double>();
}
TileKernel find_dot(DType dtype) { return dtype == float32 ? dot<float> : dot<double>; }

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_then_multiply);
HWY_EXPORT(find_exp_of_difference);
HWY_EXPORT(find_moving_average);
HWY_EXPORT(find_moving_square);
HWY_EXPORT(find_clamp);
HWY_EXPORT(find_divide_by_root);
HWY_EXPORT(find_sigmoid);
HWY_EXPORT(find_floored_gate);
HWY_EXPORT(find_dot);

TileKernel then_multiply_kernel(Op first, DType dtype, bool streamed) {
  return HWY_DYNAMIC_DISPATCH(find_then_multiply)(first, dtype, streamed);
}
TileKernel exp_of_difference_kernel(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_exp_of_difference)(dtype);
}
TileKernel moving_average_kernel(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_moving_average)(dtype);
}
TileKernel moving_square_kernel(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_moving_square)(dtype);
}
TileKernel clamp_kernel(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_clamp)(dtype); }
TileKernel divide_by_root_kernel(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_divide_by_root)(dtype);
}
TileKernel sigmoid_kernel(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_sigmoid)(dtype); }
TileKernel floored_gate_kernel(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_floored_gate)(dtype);
}
TileKernel dot_kernel(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_dot)(dtype); }

}  // namespace plait::detail::cpu
#endif
