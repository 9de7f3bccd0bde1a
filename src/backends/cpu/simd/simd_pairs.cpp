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

template <bool counts_flags>
void byte_sum(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::size_t n) {
  const Tag<std::uint64_t> d;
  Vec<std::uint64_t> totals = hn::Zero(d);
  for_each_vector<std::uint8_t>(n, [&](std::size_t i, std::size_t count) PLAIT_LANES {
    const auto x = load_lanes(Tag<std::uint8_t>(), static_cast<const std::uint8_t*>(a) + i, count);
    totals = totals + hn::SumsOf8(counts_flags ? hn::Min(x, splat(std::uint8_t{1})) : x);
  });
  *static_cast<std::uint64_t*>(out) = hn::ReduceSum(d, totals);
}

template <Op op, class V>
HWY_INLINE auto compare(V a, V b) {
  if constexpr (op == Op::equal) return a == b;
  // Highway's != is false for NaN.
  if constexpr (op == Op::not_equal) return hn::Not(a == b);
  if constexpr (op == Op::less) return a < b;
  if constexpr (op == Op::less_equal) return a <= b;
}

/// Calls `use.operator()<op>()` for a comparison.
template <class Use>
auto visit_comparison(Op op, const Use& use) {
  if (op == Op::equal) return use.template operator()<Op::equal>();
  if (op == Op::not_equal) return use.template operator()<Op::not_equal>();
  if (op == Op::less) return use.template operator()<Op::less>();
  return use.template operator()<Op::less_equal>();
}

template <class T, Op op>
void compare_to_bytes(void* out, const void* a, const void* b, const void* /*c*/, std::size_t n) {
  using Bits = hwy::MakeUnsigned<T>;
  const Tag<T> d;
  const hn::Rebind<std::uint8_t, Tag<T>> bytes;
  for_each_vector<T>(n, [&, out, a, b](std::size_t i, std::size_t count) PLAIT_LANES {
    const auto holds = compare<op>(load_lanes(d, static_cast<const T*>(a) + i, count),
                                   load_lanes(d, static_cast<const T*>(b) + i, count));
    const auto flags = hn::IfThenElseZero(hn::RebindMask(Tag<Bits>(), holds), splat(Bits{1}));
    store_lanes(hn::TruncateTo(bytes, flags), bytes, static_cast<std::uint8_t*>(out) + i, count);
  });
}

/// The wide kernel of a stateless function of four vectors of `T`.
template <class T, class F>
WideKernel vectorized_wide(F /*f*/) {
  return [](void* out, const void* a, const void* b, const void* c, const void* d,
            std::size_t n) HWY_ATTR {
    for_each_vector<T>(n, [=](std::size_t i, std::size_t count) PLAIT_LANES {
      const auto of = [&](const void* tile) PLAIT_LANES {
        return load_lanes(Tag<T>(), static_cast<const T*>(tile) + i, count);
      };
      store_lanes(F()(of(a), of(b), of(c), of(d)), Tag<T>(), static_cast<T*>(out) + i, count);
    });
  };
}

template <class T, Op op>
WideKernel compare_and_select() {
  return vectorized_wide<T>([](Vec<T> a, Vec<T> b, Vec<T> c, Vec<T> d)
                                PLAIT_LANES { return hn::IfThenElse(compare<op>(a, b), c, d); });
}

void sum_series(void* out, const void* points, std::span<const double> terms, std::size_t n) {
  // As many chains as the registers hold hide the latency of each step.
  constexpr std::size_t chains = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 4 : 8;
  constexpr std::size_t width = lanes<double>;
  const Tag<double> d;
  for (std::size_t i = 0; i < n; i += chains * width) {
    const auto start = [&](std::size_t j) { return std::min(i + j * width, n); };
    const auto point = [&](std::size_t j) PLAIT_LANES {
      return load_lanes(d, static_cast<const double*>(points) + start(j), n - start(j));
    };
    Vec<double> twice[chains], sum[chains], later[chains];
    HWY_UNROLL(8)
    for (std::size_t j = 0; j < chains; ++j) {
      twice[j] = point(j) + point(j);
      sum[j] = splat(terms.back());
      later[j] = hn::Zero(d);
    }
    HWY_UNROLL(2)
    for (std::size_t k = terms.size() - 2; k > 0; --k) {
      HWY_UNROLL(8)
      for (std::size_t j = 0; j < chains; ++j) {
        const Vec<double> next = hn::MulAdd(twice[j], sum[j], splat(terms[k]) - later[j]);
        later[j] = sum[j];
        sum[j] = next;
      }
    }
    HWY_UNROLL(8)
    for (std::size_t j = 0; j < chains; ++j) {
      store_lanes(hn::MulAdd(point(j), sum[j], splat(terms[0]) - later[j]), d,
                  static_cast<double*>(out) + start(j), n - start(j));
    }
  }
}

}  // namespace

template <class T, Op op>
TileKernel combine_twice() {
  return vectorized<T>([](Vec<T> a, Vec<T> b, Vec<T> c)
                           PLAIT_LANES { return combine<op>(combine<op>(a, b), c); });
}

TileKernel find_combine_twice(Op op, DType dtype) {
  return visit_compute_type(dtype, [&]<class T>(std::type_identity<T>) {
    if (op == Op::add) return combine_twice<T, Op::add>();
    if (op == Op::multiply) return combine_twice<T, Op::multiply>();
    return op == Op::minimum ? combine_twice<T, Op::minimum>() : combine_twice<T, Op::maximum>();
  });
}

TileKernel find_byte_sum(DType storage) {
  return storage == bool_ ? byte_sum<true> : byte_sum<false>;
}

TileKernel find_compare_to_bytes(Op comparison, DType dtype) {
  return visit_compute_type(dtype, [&]<class T>(std::type_identity<T>) {
    return visit_comparison(comparison,
                            []<Op op>() -> TileKernel { return compare_to_bytes<T, op>; });
  });
}

WideKernel find_select(Op comparison, DType dtype) {
  const auto among = [&]<class T>(std::type_identity<T>) {
    return visit_comparison(comparison,
                            []<Op op>() -> WideKernel { return compare_and_select<T, op>(); });
  };
  if (dtype == int8) return among(std::type_identity<std::int8_t>());
  if (dtype == uint8) return among(std::type_identity<std::uint8_t>());
  return visit_compute_type(dtype, among);
}

WideKernel find_high_product_xor() {
  using V = Vec<std::uint32_t>;
  return vectorized_wide<std::uint32_t>(
      [](V a, V b, V c, V d) PLAIT_LANES { return hn::Xor3(hn::MulHigh(a, b), c, d); });
}

SeriesKernel find_series() { return sum_series; }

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
HWY_EXPORT(find_combine_twice);
HWY_EXPORT(find_byte_sum);
HWY_EXPORT(find_compare_to_bytes);
HWY_EXPORT(find_select);
HWY_EXPORT(find_high_product_xor);
HWY_EXPORT(find_series);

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
TileKernel combine_twice_kernel(Op op, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_combine_twice)(op, dtype);
}
TileKernel byte_sum_kernel(DType storage) { return HWY_DYNAMIC_DISPATCH(find_byte_sum)(storage); }
TileKernel compare_to_bytes_kernel(Op comparison, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_compare_to_bytes)(comparison, dtype);
}
WideKernel select_kernel(Op comparison, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_select)(comparison, dtype);
}
WideKernel high_product_xor_kernel() { return HWY_DYNAMIC_DISPATCH(find_high_product_xor)(); }
SeriesKernel series_kernel() { return HWY_DYNAMIC_DISPATCH(find_series)(); }

}  // namespace plait::detail::cpu
#endif
