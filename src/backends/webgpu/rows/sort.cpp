// Launches sorts: a rank sort for short rows, and an LSD radix sort for the rest.

#include "primitives/rows.hpp"

#include "backends/webgpu/codegen/shader_launch.hpp"

namespace plait::detail::webgpu {
namespace {

/// Up to here, counting the smaller elements takes less time than the passes of a radix sort.
constexpr std::int64_t short_row = 512;
constexpr int digit_bits = 4;
constexpr int sorting_threads = 128;
constexpr int sorted_in_thread = 16;
constexpr std::int64_t sorted_tile = std::int64_t{sorting_threads} * sorted_in_thread;

ShaderLaunch sorting_kernel(WebGpuBackend& backend, const Sort& sort, const Array& input) {
  ShaderLaunch kernel(backend, sort.function());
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
  const Array histogram = Array::allocate(backend, {rows, tiles << digit_bits}, uint32, function);
  Array elements = input;
  Array positions = with_positions ? allocate(uint32) : Array();
  for (int shift = 0; shift < sort.key_bits; shift += digit_bits) {
    const auto pass = [&](bool moves) {
      ShaderLaunch kernel = sorting_kernel(backend, sort, input);
      kernel.define_scan(Combine::add, uint32, sorted_tile);
      kernel.define("ITEMS", sorted_in_thread);
      kernel.define("VECTORS", sorted_in_thread / 4);
      kernel.define("MOVES", moves);
      kernel.pass("tiles", tiles);
      kernel.pass("shift", shift);
      kernel.read("x", elements, Lanes::along(elements, elements.rank() - 1));
      return kernel;
    };
    ShaderLaunch counting = pass(false);
    counting.write("histogram", histogram);
    counting.run("radix_sort", rows * tiles, sorting_threads);
    backend.scan(Scan(function, Combine::add), histogram, histogram);

    const bool is_last = shift + digit_bits >= sort.key_bits;
    const Array moved = is_last ? output : allocate(input.dtype);
    const Array moved_positions = with_positions && !is_last ? allocate(uint32) : Array();
    ShaderLaunch moving = pass(true);
    moving.define("MOVES_ELEMENTS", !is_last || !with_positions);
    moving.read("histogram", histogram);
    moving.read("elements", elements);
    moving.write("y", moved);
    if (with_positions) moving.read("positions", positions);
    if (with_positions && !is_last) moving.write("moved_positions", moved_positions);
    moving.run("radix_sort", rows * tiles, sorting_threads);
    elements = moved;
    positions = moved_positions;
  }
}

}  // namespace

void WebGpuBackend::sort(const Sort& sort, const Array& input, const Array& output) {
  if (input.shape.back() > short_row) return radix_sort(*this, sort, input, output);
  ShaderLaunch kernel = sorting_kernel(*this, sort, input);
  kernel.pass("count", input.count());
  kernel.read("x", input);
  kernel.write("y", output);
  kernel.expect_loop(input.shape.back(), element_steps);
  kernel.run("rank_sort", ceil_div(input.count(), workgroup_size));
}

}  // namespace plait::detail::webgpu
