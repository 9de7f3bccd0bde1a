// Gather and scatter. Where the indices are constant along the innermost axis, whole rows are
// moved.

#include "primitives/indexing.hpp"

#include <hwy/cache_control.h>

#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/simd/combine.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "backends/cpu/simd/strided.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

constexpr std::int64_t least_indexing_work = 1 << 14;

/// Walks a selection, turning its indices into offsets.
class Walker {
 public:
  Walker(const Selection& selection, const Array& tensor, const Array& dense, Arrays indices,
         const char* function)
      : loop_(selection.loop(tensor, dense, indices)),
        axes_(selection.indexed_axes(tensor)),
        indices_(indices),
        function_(function) {}

  std::int64_t count() const { return loop_.count(); }
  std::int64_t picked_step() const { return loop_.inner_stride(Selection::picked); }
  std::int64_t dense_step() const { return loop_.inner_stride(Selection::dense); }

  /// Visits the positions from `begin` to `end`. A run whose indices are constant goes to
  /// `row(picked offset, dense offset, length)`, and any other element to `element(picked offset,
  /// dense offset)`.
  template <class Row, class Element>
  void walk(std::int64_t begin, std::int64_t end, const Row& row, const Element& element) const {
    const auto steps = loop_.strides(loop_.rank() - 1);
    const bool has_rows = std::ranges::all_of(steps.subspan(Selection::first_index),
                                              [](std::int64_t step) { return step == 0; });
    const auto visit_run = [&](const Loop::Offsets& offsets, std::int64_t length) {
      if (!has_rows && indices_.size() == 1) return walk_one_index(offsets, length, element);
      std::array<std::int64_t, 256> picked;
      if (has_rows) {
        resolve(offsets, 0, 1, picked.data());
        row(picked[0], offsets[Selection::dense], length);
        return;
      }
      for (std::int64_t start = 0; start < length; start += std::ssize(picked)) {
        const std::int64_t n = std::min<std::int64_t>(std::ssize(picked), length - start);
        resolve(offsets, start, n, picked.data());
        const std::int64_t step = dense_step();
        const std::int64_t first = offsets[Selection::dense] + start * step;
        for (std::int64_t i = 0; i < n; ++i) element(picked[i], first + i * step);
      }
    };
    loop_.for_each_run(begin, end, Loop::Offsets(loop_.operands(), 0), visit_run);
  }

  /// Throws if any index is out of range.
  void check_indices() const {
    parallel_ranges(count(), 4 * least_indexing_work, [&](std::int64_t begin, std::int64_t end) {
      walk(
          begin, end, [](std::int64_t, std::int64_t, std::int64_t) {},
          [](std::int64_t, std::int64_t) {});
    });
  }

  /// How many neighbouring positions may pick the same element. Others never do.
  std::int64_t overlapping_positions() const {
    std::int64_t positions = count();
    for (int axis = 0; axis < loop_.rank() && loop_.stride(axis, Selection::picked) != 0; ++axis)
      positions /= loop_.sizes()[axis];
    return positions;
  }

 private:
  /// The commonest case, as one loop.
  template <class Element>
  void walk_one_index(const Loop::Offsets& offsets, std::int64_t length, Element element) const {
    const auto [size, stride, wrap] = axes_[0];
    const std::int64_t step = loop_.inner_stride(Selection::first_index);
    const std::int64_t own_step = picked_step(), other_step = dense_step();
    const std::int64_t* next = indices_[0]->data<std::int64_t>() + offsets[Selection::first_index];
    std::int64_t picked = offsets[Selection::picked], dense = offsets[Selection::dense];
    const auto checked = [&, size = size, wrap = wrap](std::int64_t given) {
      const std::int64_t index = given < 0 ? given + wrap : given;
      if (static_cast<std::uint64_t>(index) >= static_cast<std::uint64_t>(size)) [[unlikely]]
        fail_index(function_, given, size);
      return index;
    };
    if (step == 1 && stride == 1 && own_step == 0) {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < length; ++i)
        element(picked + checked(next[i]), dense + i * other_step);
      return;
    }
    for (; length > 0; --length, next += step, picked += own_step, dense += other_step)
      element(picked + checked(*next) * stride, dense);
  }

  /// The offsets in the tensor of `n` positions of a run.
  void resolve(const Loop::Offsets& offsets, std::int64_t start, std::int64_t n,
               std::int64_t* picked) const {
    const std::int64_t first = offsets[Selection::picked];
    const std::int64_t own_step = picked_step();
    for (std::int64_t i = 0; i < n; ++i) picked[i] = first + (start + i) * own_step;
    for (std::size_t k = 0; k < indices_.size(); ++k) {
      const auto [size, stride, wrap] = axes_[k];
      const std::int64_t step = loop_.inner_stride(Selection::first_index + k);
      const std::int64_t* indices =
          indices_[k]->data<std::int64_t>() + offsets[Selection::first_index + k] + start * step;
      for (std::int64_t i = 0; i < n; ++i) {
        const std::int64_t given = indices[i * step];
        const std::int64_t index = given < 0 ? given + wrap : given;
        if (index < 0 || index >= size) fail_index(function_, given, size);
        picked[i] += index * stride;
      }
    }
  }

  Loop loop_;
  Selection::IndexedAxes axes_;
  Arrays indices_;
  const char* function_;
};

template <Combine combine, class T>
void scatter_combining(const Walker& walker, std::int64_t begin, std::int64_t end, const T* values,
                       T* target) {
  const TileKernel kernel = arithmetic_kernel(opcode_of(combine), dtype_of<T>);
  const auto element = [=](std::int64_t picked, std::int64_t dense) {
    target[picked] = combined(combine, target[picked], values[dense]);
  };
  const auto row = [&](std::int64_t picked, std::int64_t dense, std::int64_t n) {
    if (walker.picked_step() == 1 && walker.dense_step() == 1) {
      kernel(target + picked, target + picked, values + dense, nullptr, n);
      return;
    }
    for (std::int64_t i = 0; i < n; ++i) {
      element(picked + i * walker.picked_step(), dense + i * walker.dense_step());
    }
  };
  walker.walk(begin, end, row, element);
}

/// Copies positions between the tensor and the dense side.
template <bool Gathers>
void move_elements(const Walker& walker, std::int64_t begin, std::int64_t end, const Array& from,
                   const Array& to) {
  const int size = from.dtype.itemsize();
  std::byte* target = to.data();
  const std::byte* source = from.data();
  const std::int64_t to_step = (Gathers ? walker.dense_step() : walker.picked_step()) * size;
  const std::int64_t from_step = (Gathers ? walker.picked_step() : walker.dense_step()) * size;
  const bool streams =
      Gathers && to_step == size && from_step == size && to.byte_count() >= least_streamed_bytes;
  const TileKernel stream = streams ? streaming_copy_kernel() : nullptr;
  visit_size(size, [&]<class T>(std::type_identity<T>) {
    constexpr std::int64_t bytes = sizeof(T);
    walker.walk(
        begin, end,
        [=](std::int64_t picked, std::int64_t dense, std::int64_t n) {
          if (streams && n * bytes >= 1024)
            return stream(target + dense * bytes, source + picked * bytes, nullptr, nullptr,
                          n * bytes);
          copy_strided(target + (Gathers ? dense : picked) * bytes, to_step,
                       source + (Gathers ? picked : dense) * bytes, from_step, n, bytes);
        },
        [=](std::int64_t picked, std::int64_t dense) {
          std::memcpy(target + (Gathers ? dense : picked) * bytes,
                      source + (Gathers ? picked : dense) * bytes, bytes);
        });
  });
  if (streams) hwy::FlushStream();
}

}  // namespace

void CpuBackend::gather(const Gather& gather, const Array& source, Arrays indices,
                        const Array& output) {
  const Walker walker(gather.selection, source, output, indices, gather.function());
  parallel_ranges(walker.count(), least_indexing_work, [&](std::int64_t begin, std::int64_t end) {
    move_elements<true>(walker, begin, end, source, output);
  });
}

// Positions that may pick the same element run in order on one thread, so the last write wins and
// sums are deterministic.
void CpuBackend::scatter(const Scatter& scatter, const Array& values, Arrays indices,
                         const Array& target) {
  const Walker walker(scatter.selection, target, values, indices, scatter.function());
  // The target may be the user's tensor, which an error must leave whole.
  if (!scatter.combine) walker.check_indices();
  const std::int64_t grain = round_up(least_indexing_work, walker.overlapping_positions());
  parallel_ranges(walker.count(), grain, [&](std::int64_t begin, std::int64_t end) {
    if (!scatter.combine) return move_elements<false>(walker, begin, end, values, target);
    visit_compute_type(target.dtype, [&]<class T>(std::type_identity<T>) {
      using enum Combine;
      constexpr std::array loops{scatter_combining<add, T>, scatter_combining<multiply, T>,
                                 scatter_combining<minimum, T>, scatter_combining<maximum, T>};
      loops[static_cast<std::size_t>(*scatter.combine)](walker, begin, end, values.data<T>(),
                                                        target.data<T>());
    });
  });
}

}  // namespace plait::detail::cpu
