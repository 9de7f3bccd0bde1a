// Sums and element-wise products of CSR matrices by merging rows, and SpGEMM by Gustavson's
// algorithm with a dense accumulator. A symbolic pass counts each row's entries, and a numeric pass
// fills them.

#include "primitives/sparse_pair.hpp"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "backends/cpu/runtime/backend.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

using std::int32_t;
using std::int64_t;

constexpr int64_t least_task_entries = 1 << 12;
/// Threads take blocks of rows as they finish others, which evens out long rows.
constexpr int64_t block_rows = 64;

template <class T>
struct Operand {
  const int32_t* starts;
  const int32_t* indices;
  const T* values;
};

// In both classes below, `count` is the symbolic pass over a row and `fill` is the numeric pass.

template <class T>
class MergedRows {
 public:
  MergedRows(const SparsePair& pair, Operand<T> a, Operand<T> b)
      : a_(a),
        b_(b),
        subtracts_(pair.operation == SparsePair::Operation::subtract),
        multiplies_(pair.operation == SparsePair::Operation::multiply) {}

  int64_t count(int32_t row) const {
    int64_t length = 0;
    merge(row,
          [&](int32_t /*column*/, int32_t in_a, int32_t in_b) { length += keeps(in_a, in_b); });
    return length;
  }

  void fill(int32_t row, int32_t* indices, T* values) const {
    merge(row, [&](int32_t column, int32_t in_a, int32_t in_b) {
      if (!keeps(in_a, in_b)) return;
      // Adding to zero drops a zero's sign, as adding up duplicates does.
      const T x = in_a < 0 ? 0 : 0 + a_.values[in_a];
      const T y = in_b < 0 ? 0 : 0 + b_.values[in_b];
      *indices++ = column;
      *values++ = multiplies_ ? a_.values[in_a] * y : subtracts_ ? x - y : x + y;
    });
  }

 private:
  bool keeps(int32_t in_a, int32_t in_b) const { return !multiplies_ || (in_a | in_b) >= 0; }

  /// Visits each column of either row with its positions in both, or -1.
  template <class Visit>
  void merge(int32_t row, const Visit& visit) const {
    const int32_t a_end = a_.starts[row + 1];
    const int32_t b_end = b_.starts[row + 1];
    int32_t i = a_.starts[row];
    int32_t j = b_.starts[row];
    while (i < a_end && j < b_end) {
      const int32_t left = a_.indices[i];
      const int32_t right = b_.indices[j];
      if (left < right) {
        visit(left, i++, -1);
      } else if (right < left) {
        visit(right, -1, j++);
      } else {
        visit(left, i++, j++);
      }
    }
    for (; i < a_end; ++i) visit(a_.indices[i], i, -1);
    for (; j < b_end; ++j) visit(b_.indices[j], -1, j);
  }

  Operand<T> a_;
  Operand<T> b_;
  bool subtracts_;
  bool multiplies_;
};

template <class T>
class SpGemmRows {
 public:
  SpGemmRows(const SparsePair& pair, Operand<T> a, Operand<T> b)
      : a_(a), b_(b), last_rows_(pair.width, -1), sums_(pair.entries ? pair.width : 0) {}

  int64_t count(int32_t row) {
    int64_t length = 0;
    for_each_term(row, [&](int32_t /*in_a*/, int32_t /*in_b*/, bool is_new) { length += is_new; });
    return length;
  }

  void fill(int32_t row, int32_t* indices, T* values) {
    int32_t* end = indices;
    for_each_term(row, [&](int32_t in_a, int32_t in_b, bool is_new) {
      if (is_new) *end++ = b_.indices[in_b];
      sums_[b_.indices[in_b]] += a_.values[in_a] * b_.values[in_b];
    });
    if (end - indices > 32) {
      hwy::VQSort(indices, end - indices, hwy::SortAscending());
    } else {
      std::sort(indices, end);
    }
    std::transform(indices, end, values,
                   [&](int32_t j) { return static_cast<T>(std::exchange(sums_[j], 0)); });
  }

 private:
  /// Visits the positions of each term's factors, and whether it is the first in its column.
  template <class Visit>
  void for_each_term(int32_t row, const Visit& visit) {
    for (int32_t i = a_.starts[row], a_end = a_.starts[row + 1]; i < a_end; ++i) {
      const int32_t inner = a_.indices[i];
      for (int32_t j = b_.starts[inner], b_end = b_.starts[inner + 1]; j < b_end; ++j)
        visit(i, j, std::exchange(last_rows_[b_.indices[j]], row) != row);
    }
  }

  Operand<T> a_;
  Operand<T> b_;
  /// For each column, the last row that had a term in it.
  std::vector<int32_t> last_rows_;
  /// In `float64`, so that a long sum keeps its digits.
  std::vector<double> sums_;
};

template <template <class> class Rows, class T>
void run(const SparsePair& pair, Arrays inputs, Arrays outputs) {
  using enum SparsePair::Input;
  const auto operand = [&](int row_starts, int indices, int values) {
    return Operand<T>{inputs[row_starts]->data<int32_t>(), inputs[indices]->data<int32_t>(),
                      pair.entries ? inputs[values]->data<T>() : nullptr};
  };
  const int64_t height = inputs[a_starts]->count() - 1;
  const int64_t entries = inputs[a_indices]->count() + inputs[b_indices]->count();
  // Each SpGEMM task first clears a dense accumulator, which its share of the work must repay.
  const int64_t tasks = std::clamp<int64_t>(entries / std::max(least_task_entries, pair.width / 4),
                                            1, thread_count());
  const int64_t* places = pair.entries ? inputs[starts]->data<int64_t>() : nullptr;
  auto* lengths = pair.entries ? nullptr : outputs[0]->data<int64_t>();
  auto* indices = pair.entries ? outputs[0]->data<int32_t>() : nullptr;
  T* values = pair.entries ? outputs[1]->data<T>() : nullptr;
  std::atomic<int64_t> taken{0};
  parallel_tasks(tasks, [&](int64_t /*task*/) {
    Rows<T> rows(pair, operand(a_starts, a_indices, a_values),
                 operand(b_starts, b_indices, b_values));
    // Long ranges of rows keep the threads' streams of memory apart.
    const int64_t step = std::max(block_rows, height / (256 * tasks));
    for (int64_t first = taken.fetch_add(step); first < height; first = taken.fetch_add(step)) {
      for (int64_t row = first; row < std::min(height, first + step); ++row) {
        if (lengths != nullptr) {
          lengths[row] = rows.count(row);
        } else {
          rows.fill(row, indices + places[row], values + places[row]);
        }
      }
    }
  });
}

}  // namespace

void CpuBackend::sparse_pair(const SparsePair& pair, Arrays inputs, Arrays outputs) {
  visit_among<float, double>(
      pair.entries ? outputs[1]->dtype : float32, [&]<class T>(std::type_identity<T>) {
        const bool multiplies = pair.operation == SparsePair::Operation::matmul;
        (multiplies ? run<SpGemmRows, T> : run<MergedRows, T>)(pair, inputs, outputs);
      });
}

}  // namespace plait::detail::cpu
