// Prefix scans, as a single-pass chained scan: each part of a long row is reduced, waits for the
// total of the parts before it, and is then scanned while it is still in cache. Rows are cut at
// fixed positions, so results do not depend on the thread count.

#include <atomic>
#include <thread>
#include <vector>

#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/simd/combine.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/rows.hpp"

namespace plait::detail::cpu {
namespace {

/// Within a tile, totals are kept in the elements' own type.
constexpr std::int64_t scan_tile = 256;
/// A part stays in L2 between being totalled and being scanned.
constexpr std::int64_t tiles_in_part = 128;

template <class T>
class Scanner {
 public:
  explicit Scanner(Combine combine)
      : combine_(combine),
        identity_(identity_of(combine).to<Carry>()),
        fold_(fold_kernel(opcode_of(combine), dtype_of<T>)),
        scan_(scan_kernel(opcode_of(combine), dtype_of<T>)) {}

  void run(const T* input, T* output, std::int64_t rows, std::int64_t length) const {
    constexpr std::int64_t part_length = scan_tile * tiles_in_part;
    const std::int64_t parts = ceil_div(length, part_length);
    if (parts == 1) {
      return parallel_ranges(rows, part_length / length, [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t row = begin; row < end; ++row) {
          scan_part(input + row * length, output + row * length, length,
                    [&](Carry) { return identity_; });
        }
      });
    }
    // Tasks start in order, so the part before a task's own is always under way.
    std::vector<Handover> handovers(rows * parts);
    parallel_tasks(rows * parts, [&](std::int64_t task) {
      const std::int64_t start = task % parts * part_length;
      const std::int64_t at = task / parts * length + start;
      scan_part(input + at, output + at, std::min(part_length, length - start),
                [&](Carry own_total) {
                  while (start > 0 && !handovers[task - 1].is_ready) std::this_thread::yield();
                  const Carry before = start > 0 ? handovers[task - 1].total : identity_;
                  handovers[task].total = combined(combine_, before, own_total);
                  handovers[task].is_ready = true;
                  return before;
                });
    });
  }

 private:
  /// Totals pass from tile to tile in double, so that a long sum does not drift.
  using Carry = std::conditional_t<std::is_floating_point_v<T>, double, T>;

  struct Handover {
    Carry total{};
    std::atomic<bool> is_ready{false};
  };

  /// `exchange` takes the part's total, and gives that of everything before it.
  template <class Exchange>
  void scan_part(const T* input, T* output, std::int64_t length, const Exchange& exchange) const {
    std::array<Carry, tiles_in_part> before_tile;
    Carry total = identity_;
    for (std::int64_t start = 0; start < length; start += scan_tile) {
      before_tile[start / scan_tile] = total;
      T own;
      fold_(&own, input + start, nullptr, nullptr, std::min(scan_tile, length - start));
      total = combined<Carry>(combine_, total, own);
    }
    const Carry before = exchange(total);
    for (std::int64_t start = 0; start < length; start += scan_tile) {
      const auto carry = static_cast<T>(combined(combine_, before, before_tile[start / scan_tile]));
      scan_(output + start, input + start, &carry, nullptr, std::min(scan_tile, length - start));
    }
  }

  Combine combine_;
  Carry identity_;
  TileKernel fold_;
  TileKernel scan_;
};

}  // namespace

void CpuBackend::scan(const Scan& scan, const Array& input, const Array& output) {
  const std::int64_t length = input.shape.back();
  visit_compute_type(input.dtype, [&]<class T>(std::type_identity<T>) {
    Scanner<T>(scan.combine).run(input.data<T>(), output.data<T>(), input.count() / length, length);
  });
}

}  // namespace plait::detail::cpu
