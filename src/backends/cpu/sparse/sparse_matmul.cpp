// CSR times a dense vector or matrix (SpMV and SpMM), balanced by Merrill and Garland's merge path,
// and the sampled dense product (SDDMM).

#include "primitives/sparse_matmul.hpp"

#include <hwy/cache_control.h>

#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/runtime/scratch.hpp"
#include "backends/cpu/simd/simd_pairs.hpp"
#include "backends/cpu/sparse/simd_sparse.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

using std::int64_t;

constexpr int64_t least_task_work = 1 << 14;

template <class Visitor>
void visit_types(DType dtype, DType index, const Visitor& visitor) {
  visit_among<float, double, std::complex<float>, std::complex<double>, std::uint64_t>(
      dtype, [&](auto number) {
        visit_among<std::int32_t, int64_t>(index,
                                           [&](auto position) { visitor(number, position); });
      });
}

template <class T>
T times(T a, T b) {
  return a * b;
}

/// The standard operator would call a function that looks for infinities.
template <class T>
std::complex<T> times(std::complex<T> a, std::complex<T> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// The sum of `term(i)` from `begin` to `end`. Four chains of additions overlap.
template <class Term>
[[gnu::always_inline]] inline auto sum_of(int64_t begin, int64_t end, const Term& term) {
  decltype(term(0)) total{};
  if (end - begin >= 8) {
    std::array<decltype(total), 4> parts{};
    for (; begin + 4 <= end; begin += 4) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) parts[i] += term(begin + i);
    }
    total = (parts[0] + parts[1]) + (parts[2] + parts[3]);
  }
  for (; begin < end; ++begin) total += term(begin);
  return total;
}

/// The scalar kernel, which takes one column of x at a time.
template <class T, class Index, bool IsVector>
void multiply_stretch(const Stretch& stretch) {
  const int64_t first = stretch.first_entry;
  const int64_t rows = stretch.rows;
  const int64_t width = IsVector ? 1 : stretch.width;
  const auto* ends = static_cast<const Index*>(stretch.ends);
  const auto* indices = static_cast<const Index*>(stretch.indices) + first;
  const auto* values = static_cast<const T*>(stretch.values);
  for (int64_t column = 0; column < width; ++column) {
    const T* x = static_cast<const T*>(stretch.x) + column;
    T* y = static_cast<T*>(stretch.y) + column;
    const auto term = [=](int64_t i) { return times(values[i], x[indices[i] * width]); };
    int64_t begin = 0;
    for (int64_t row = 0; row < rows; ++row) {
      hwy::Prefetch(values + begin + Stretch::prefetch_distance);
      hwy::Prefetch(indices + begin + Stretch::prefetch_distance);
      const int64_t end = ends[row] - first;
      y[row * width] = sum_of(begin, end, term);
      begin = end;
    }
    static_cast<T*>(stretch.carry)[column] = sum_of(begin, stretch.last_entry - first, term);
  }
}

/// Whether the stretch's rows are long, or so uneven that a scalar loop's exit would be
/// mispredicted.
template <class Index>
bool is_ragged(const Stretch& stretch) {
  constexpr int64_t sample = 32;
  if (stretch.rows < sample + 2) return true;
  const auto* ends = static_cast<const Index*>(stretch.ends);
  int64_t changes = 0;
  for (int64_t i = 0; i < sample; ++i)
    changes += ends[i + 2] - ends[i + 1] != ends[i + 1] - ends[i];
  return changes > sample / 3;
}

template <class T, class Index>
void run_stretch(const Stretch& stretch) {
  if constexpr (std::is_floating_point_v<T>) {
    const StretchKernels simd = stretch_kernels(dtype_of<T>, dtype_of<Index>);
    if (stretch.width > 1) return simd.wide(stretch);
    if (simd.ragged != nullptr && is_ragged<Index>(stretch)) return simd.ragged(stretch);
  } else if (stretch.width > 1) {
    return multiply_stretch<T, Index, false>(stretch);
  }
  multiply_stretch<T, Index, true>(stretch);
}

/// The values of the entries from `first` to `last`, side by side.
template <class T, class Index>
const T* values_of(Arrays inputs, int64_t first, int64_t last) {
  const T* values = inputs[SparseMatmul::values]->data<T>();
  if (inputs.size() <= SparseMatmul::order) return values + first;
  const Index* order = inputs[SparseMatmul::order]->data<Index>();
  T* gathered = reinterpret_cast<T*>(thread_scratch((last - first) * sizeof(T)));
  std::transform(order + first, order + last, gathered, [=](Index i) { return values[i]; });
  return gathered;
}

template <class T, class Index>
void multiply(Arrays inputs, const Array& output, const char* function) {
  // A wide stretch is short, so that its rows of x are still in the cache for its next columns.
  const int span = static_cast<int>(
      std::clamp<int64_t>(256 / width_of(output), 2, Stretch::most_steps / SparseMatmul::tile));
  const SparseWork work(inputs, span);
  const int64_t width = work.width;
  const int64_t steps = int64_t{span} * SparseMatmul::tile;
  const Index* tile_rows = inputs[SparseMatmul::tile_rows]->data<Index>();
  const auto first_row = [&](int64_t i) -> int64_t {
    return tile_rows[std::min(i * span, work.tiles)];
  };
  const auto first_entry = [&](int64_t i) {
    return std::min(i * steps, work.rows + work.entries) - first_row(i);
  };
  const Array carries =
      Array::allocate(output.runtime(), {work.stretches, width}, output.dtype, function);
  const auto run = [&](int64_t i) {
    run_stretch<T, Index>(
        {.first_entry = first_entry(i),
         .last_entry = first_entry(i + 1),
         .rows = first_row(i + 1) - first_row(i),
         .ends = inputs[SparseMatmul::starts]->data<Index>() + first_row(i) + 1,
         .indices = inputs[SparseMatmul::indices]->data(),
         .values = values_of<T, Index>(inputs, first_entry(i), first_entry(i + 1)),
         .x = inputs[SparseMatmul::x]->data(),
         .width = width,
         .y = output.data<T>() + first_row(i) * width,
         .carry = carries.data<T>() + i * width});
  };
  parallel_ranges(work.stretches, ceil_div(least_task_work, steps * width),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t i = begin; i < end; ++i) run(i);
                  });
  for (int64_t i = 0; i + 1 < work.stretches; ++i) {
    const T* carry = carries.data<T>() + i * width;
    T* y = output.data<T>() + first_row(i + 1) * width;
    std::transform(carry, carry + width, y, y, std::plus());
  }
}

template <class T, class Index>
void sample(Arrays inputs, const Array& output) {
  const int64_t width = width_of(*inputs[SampledMatmul::a]);
  const T* a = inputs[SampledMatmul::a]->data<T>();
  const T* b = inputs[SampledMatmul::b]->data<T>();
  const Index* rows_of_a = inputs[SampledMatmul::rows_of_a]->data<Index>();
  const Index* rows_of_b = inputs[SampledMatmul::rows_of_b]->data<Index>();
  T* dots = output.data<T>();
  const TileKernel dot =
      std::is_floating_point_v<T> && width >= 16 ? dot_kernel(output.dtype) : nullptr;
  parallel_ranges(
      output.count(), ceil_div(least_task_work, width), [=](int64_t begin, int64_t end) {
        for (int64_t entry = begin; entry < end; ++entry) {
          const T* left = a + rows_of_a[entry] * width;
          const T* right = b + rows_of_b[entry] * width;
          if (dot != nullptr) {
            dot(dots + entry, left, right, nullptr, width);
          } else {
            dots[entry] = sum_of(0, width, [=](int64_t i) { return times(left[i], right[i]); });
          }
        }
      });
}

}  // namespace

void CpuBackend::sparse_matmul(const SparseMatmul& product, Arrays inputs, Arrays outputs) {
  visit_types(outputs[0]->dtype, inputs[SparseMatmul::indices]->dtype,
              [&]<class T, class Index>(std::type_identity<T>, std::type_identity<Index>) {
                multiply<T, Index>(inputs, *outputs[0], product.function());
              });
}

void CpuBackend::sampled_matmul(const SampledMatmul& /*product*/, Arrays inputs, Arrays outputs) {
  visit_types(outputs[0]->dtype, inputs[SampledMatmul::rows_of_a]->dtype,
              [&]<class T, class Index>(std::type_identity<T>, std::type_identity<Index>) {
                sample<T, Index>(inputs, *outputs[0]);
              });
}

}  // namespace plait::detail::cpu
