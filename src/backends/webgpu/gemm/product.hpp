#pragma once

#include "backends/webgpu/codegen/kernel.hpp"
#include "primitives/map.hpp"

namespace plait::detail::webgpu {

/// How one operand of a product lies in memory.
struct Factor {
  /// An array with an axis of lines, which are its rows or columns, and one of depth.
  static Factor of(const Array& x, int line_axis, int depth_axis);

  /// Whether its elements are nearer along the depth than across it.
  bool is_along_depth = true;
  /// Whether it can give four neighbours that way at once.
  bool gives_fours = false;
};

/// A batch of products of `rows` by `depth` with `depth` by `columns`.
struct Product {
  std::int64_t batches;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  Factor left;
  Factor right;
  DType total = float32;
  Combine sum = Combine::add;
  Combine term = Combine::multiply;
};

/// How a product is spread over threads, by `tiles.wgsl` or by `dots.wgsl`.
class ProductPlan {
 public:
  ProductPlan(WebGpuBackend& backend, const Product& product);

  /// Into how many parts the depth is divided. Each gives a whole array of partial results.
  std::int64_t parts() const { return ceil_div(product_.depth, part_depth_); }
  /// Whether results may come four at a time.
  bool is_tiled() const { return blocks_ > 0; }
  /// The lanes that the kernel takes of an operand.
  Lanes left_lanes(std::int64_t step = 1) const { return lanes_of(product_.left, step); }
  Lanes right_lanes(std::int64_t step = 1) const { return lanes_of(product_.right, step); }

  /// Where the kernel writes: `output` itself, or an array for the parts.
  Array target_for(const Array& output, const char* function) const;
  /// Runs a kernel that has the arguments of `problem`, which writes `results` elements for each
  /// part, `lanes` at a time.
  void run(Kernel& kernel, const char* problem, std::int64_t results, int lanes = 1) const;
  /// Runs a kernel whose only output is `y`, and combines the parts.
  void run_into(Kernel& kernel, const char* problem, const Array& output) const;

 private:
  static Lanes lanes_of(const Factor& factor, std::int64_t step) {
    return {factor.gives_fours ? Access::packed : Access::single, step};
  }
  std::int64_t tile_count(int blocks) const;
  void plan_dots();
  void run_tiles(Kernel& kernel) const;
  void run_dots(Kernel& kernel) const;

  WebGpuBackend& backend_;
  Product product_;
  std::int64_t part_depth_;
  /// A tile's side over 64, or 0.
  int blocks_ = 0;

  // For dots.
  int rows_ = 1;
  int columns_ = 1;
  int run_ = 1;
  int team_ = 1;
  bool is_along_depth_ = true;
  std::int64_t teams_ = 0;
};

/// Gives a kernel what `epilogue.wgsl` needs. `others` are the epilogue's inputs after the sums,
/// and every output lies in its storage as `results` says.
void pass_epilogue(Kernel& kernel, const Map& epilogue, Arrays others, Arrays outputs,
                   const Layout& results, int lanes);

}  // namespace plait::detail::webgpu
