// The primitives that work through a contiguous input in order.

#include "primitives/rows.hpp"

#include "backends/webgpu/codegen/kernel.hpp"

namespace plait::detail::webgpu {
namespace {

constexpr int scanned_in_thread = 8;
/// Up to here, counting the smaller elements takes less time than the passes of a radix sort.
constexpr std::int64_t short_row = 512;
constexpr int digit_bits = 4;
constexpr int sorting_threads = 128;
constexpr int sorted_in_thread = 16;
constexpr std::int64_t sorted_tile = std::int64_t{sorting_threads} * sorted_in_thread;
static_assert(CountFlags::tile == std::int64_t{16} * threads_in_group);

/// What `prefix.wgsl` needs to count, with some more words of `scratch`.
void define_counting(Kernel& kernel, std::int64_t scratch) {
  kernel.define_total(Combine::add, uint32);
  kernel.define("SCRATCH", scratch);
}

Kernel sorting_kernel(WebGpuBackend& backend, const Sort& sort, const Array& input) {
  Kernel kernel(backend, sort.function());
  kernel.define("Element", input.dtype);
  kernel.define("WITH_POSITIONS", sort.result == Sort::Result::positions);
  kernel.pass("flipped", sort.descending ? -1 : 0);
  kernel.pass("length", input.shape.back());
  return kernel;
}

void radix_sort(WebGpuBackend& backend, const Sort& sort, const Array& input, const Array& output) {
  const char* function = sort.function();
  const bool with_positions = sort.result == Sort::Result::positions;
  const std::int64_t rows = input.count() / input.shape.back();
  const std::int64_t tiles = ceil_div(input.shape.back(), sorted_tile);
  const auto allocate = [&](DType dtype) {
    return Array::allocate(backend, input.shape, dtype, function);
  };
  const Array places = Array::allocate(backend, {rows, tiles << digit_bits}, uint32, function);
  Array elements = input;
  Array positions = with_positions ? allocate(uint32) : Array();
  for (int shift = 0; shift < sort.key_bits; shift += digit_bits) {
    const auto pass = [&](bool moves) {
      Kernel kernel = sorting_kernel(backend, sort, input);
      define_counting(kernel, sorted_tile);
      kernel.define("ITEMS", sorted_in_thread);
      kernel.define("VECTORS", sorted_in_thread / 4);
      kernel.define("MOVES", moves);
      kernel.pass("tiles", tiles);
      kernel.pass("shift", shift);
      kernel.read("x", elements, Lanes::along(elements, elements.rank() - 1));
      return kernel;
    };
    Kernel counting = pass(false);
    counting.write("places", places);
    counting.run("radix_sort", rows * tiles, sorting_threads);
    backend.scan(Scan(function, Combine::add), places, places);

    const bool is_last = shift + digit_bits >= sort.key_bits;
    const Array moved = is_last ? output : allocate(input.dtype);
    const Array moved_positions = with_positions && !is_last ? allocate(uint32) : Array();
    Kernel moving = pass(true);
    moving.define("MOVES_ELEMENTS", !is_last || !with_positions);
    moving.read("places", places);
    moving.read("elements", elements);
    moving.write("y", moved);
    if (with_positions) moving.read("positions", positions);
    if (with_positions && !is_last) moving.write("moved_positions", moved_positions);
    moving.run("radix_sort", rows * tiles, sorting_threads);
    elements = moved;
    positions = moved_positions;
  }
}

Kernel flags_kernel(WebGpuBackend& backend, const Array& flags, bool locates,
                    const char* function) {
  Kernel kernel(backend, function);
  define_counting(kernel, locates ? CountFlags::tile : std::int64_t{2} * threads_in_group);
  kernel.define("LOCATES", locates);
  kernel.pass("count", flags.count());
  kernel.read("x", flags, {flags.offset % 4 == 0 ? Access::packed : Access::strided, 1});
  return kernel;
}

}  // namespace

void WebGpuBackend::scan(const Scan& scan, const Array& input, const Array& output) {
  const std::int64_t length = input.shape.back();
  const std::int64_t rows = input.count() / length;
  const int team = threads_for(ceil_div(length, scanned_in_thread));
  const std::int64_t tiles = ceil_div(length, std::int64_t{team} * scanned_in_thread);
  const int lanes = input.count() >= least_vectorized && length % 4 == 0 ? 4 : 1;
  const auto lanes_of = [&](const Array& x) {
    return lanes == 4 ? Lanes::along(x, x.rank() - 1) : Lanes();
  };
  const auto stage = [&](const char* name) {
    Kernel kernel(*this, scan.function());
    kernel.choose("STAGE", name);
    kernel.define_total(scan.combine, input.dtype);
    kernel.define("SCRATCH", 2 * threads_in_group);
    kernel.define("LANES", lanes);
    kernel.define("VECTORS", scanned_in_thread / lanes);
    kernel.pass("rows", rows);
    kernel.pass("length", length);
    kernel.pass("tiles", tiles);
    kernel.pass("team", team);
    kernel.read("x", input, lanes_of(input));
    return kernel;
  };
  const std::int64_t groups = ceil_div(rows * tiles, threads_in_group / team);
  Kernel last = stage(tiles > 1 ? "CONTINUE_TILES" : "WHOLE_ROWS");
  Array totals;
  if (tiles > 1) {
    totals = Array::allocate(*this, {rows, tiles}, input.dtype, scan.function());
    Kernel first = stage("TOTAL_TILES");
    first.write("y", totals);
    first.run("scan", groups);
    this->scan(scan, totals, totals);
    last.read("carried", totals);
  }
  last.write("y", output, lanes_of(output));
  last.run("scan", groups);
}

void WebGpuBackend::sort(const Sort& sort, const Array& input, const Array& output) {
  if (input.shape.back() > short_row) return radix_sort(*this, sort, input, output);
  Kernel kernel = sorting_kernel(*this, sort, input);
  kernel.pass("count", input.count());
  kernel.read("x", input);
  kernel.write("y", output);
  kernel.run("rank_sort", ceil_div(input.count(), threads_in_group));
}

void WebGpuBackend::count_flags(const CountFlags& count, const Array& flags, const Array& output) {
  Kernel kernel = flags_kernel(*this, flags, false, count.function());
  kernel.write("y", output);
  kernel.run("flags", output.count());
}

void WebGpuBackend::locate_flags(const LocateFlags& locate, const Array& flags, const Array& ends,
                                 const Array& output) {
  const Layout rows = Layout::row_major(flags.shape);
  Dims axes;
  for (int axis = 0; axis < rows.rank(); ++axis) {
    axes = joined(axes, {rows.strides[axis], rows.shape[axis], 0, 0});
  }
  Kernel kernel = flags_kernel(*this, flags, true, locate.function());
  kernel.pass("rank", flags.rank());
  kernel.pass_rows("axes", axes);
  kernel.read("ends", ends);
  kernel.write("y", output);
  kernel.run("flags", ends.count());
}

}  // namespace plait::detail::webgpu
