// Launches a prefix scan. Rows of several tiles use reduce-then-scan.

#include "primitives/rows.hpp"

#include "backends/webgpu/codegen/shader_launch.hpp"

namespace plait::detail::webgpu {
namespace {

constexpr int scanned_in_thread = 8;

}  // namespace

void WebGpuBackend::scan(const Scan& scan, const Array& input, const Array& output) {
  const std::int64_t length = input.shape.back();
  const std::int64_t rows = input.count() / length;
  const int row_group_size = threads_for(ceil_div(length, scanned_in_thread));
  const std::int64_t tiles = ceil_div(length, std::int64_t{row_group_size} * scanned_in_thread);
  const int lanes = input.count() >= least_vectorized && length % 4 == 0 ? 4 : 1;
  const auto lanes_of = [&](const Array& x) {
    return lanes == 4 ? Lanes::along(x, x.rank() - 1) : Lanes();
  };
  const auto stage = [&](const char* name) {
    ShaderLaunch kernel(*this, scan.function());
    kernel.choose("STAGE", name);
    kernel.define_scan(scan.combine, input.dtype);
    kernel.define("LANES", lanes);
    kernel.define("VECTORS", scanned_in_thread / lanes);
    kernel.pass("rows", rows);
    kernel.pass("length", length);
    kernel.pass("tiles", tiles);
    kernel.pass("row_group_size", row_group_size);
    kernel.read("x", input, lanes_of(input));
    return kernel;
  };
  const std::int64_t workgroups = ceil_div(rows * tiles, workgroup_size / row_group_size);
  ShaderLaunch last = stage(tiles > 1 ? "CONTINUE_TILES" : "WHOLE_ROWS");
  Array totals;
  if (tiles > 1) {
    totals = Array::allocate(*this, {rows, tiles}, input.dtype, scan.function());
    ShaderLaunch first = stage("TOTAL_TILES");
    first.write("y", totals);
    first.run("scan", workgroups);
    this->scan(scan, totals, totals);
    last.read("carried", totals);
  }
  last.write("y", output, lanes_of(output));
  last.run("scan", workgroups);
}

}  // namespace plait::detail::webgpu
