#include "backends/webgpu/gemm/product.hpp"

namespace plait::detail::webgpu {
namespace {

/// With so few rows or columns, most of a tile would be empty.
constexpr std::int64_t thin = 8;
/// With fewer multiplications a kernel's time is its launch, so one plain variant serves.
constexpr double least_tuned = 1 << 18;
/// Fewer terms than this in each thread do not repay a second kernel.
constexpr std::int64_t least_terms_in_part = 256;
/// The most terms in a thread of a thin product, which bounds its rounding error.
constexpr std::int64_t most_terms_in_part = 2048;

const char* lie_of(const Factor& factor) {
  if (!factor.gives_fours) return "SCATTERED";
  return factor.is_along_depth ? "ALONG_DEPTH" : "ACROSS_DEPTH";
}

}  // namespace

Factor Factor::of(const Array& x, int line_axis, int depth_axis) {
  const bool is_along_depth = x.shape[line_axis] == 1 ||
                              (x.shape[depth_axis] > 1 &&
                               std::abs(x.strides[depth_axis]) <= std::abs(x.strides[line_axis]));
  return {is_along_depth, Lanes::along(x, is_along_depth ? depth_axis : line_axis).is_packed()};
}

ProductPlan::ProductPlan(WebGpuBackend& backend, const Product& product)
    : backend_(backend), product_(product), part_depth_(product.depth) {
  const auto& [batches, rows, columns, depth, left, right, total, sum, term] = product;
  const double work = static_cast<double>(batches * rows * columns) * static_cast<double>(depth);
  const bool is_plain = work < least_tuned || total.itemsize() == 8;
  if (is_plain) product_.left.gives_fours = product_.right.gives_fours = false;

  std::int64_t groups = 0;
  std::int64_t terms = depth;
  if (is_plain || std::min(rows, columns) <= thin) {
    plan_dots();
    groups = ceil_div(teams_, threads_in_group / team_);
    terms = ceil_div(depth, team_);
  } else {
    const bool fills_large_tiles =
        tile_count(2) >= backend.wanted_groups() / 4 && 3 * tile_count(2) <= tile_count(1);
    blocks_ = fills_large_tiles ? 2 : 1;
    groups = tile_count(blocks_);
  }
  const std::int64_t parts =
      std::max({std::min(backend.wanted_groups() / 2 / groups, terms / least_terms_in_part),
                is_tiled() ? 1 : ceil_div(terms, most_terms_in_part), std::int64_t{1}});
  part_depth_ = round_up(ceil_div(depth, parts), 32);
}

std::int64_t ProductPlan::tile_count(int blocks) const {
  const std::int64_t side = std::int64_t{64} * blocks;
  return product_.batches * ceil_div(product_.rows, side) * ceil_div(product_.columns, side);
}

void ProductPlan::plan_dots() {
  const auto& [batches, rows, columns, depth, left, right, total, sum, term] = product_;
  // The larger operand decides how threads move through memory.
  const Factor& larger = rows > columns ? left : right;
  is_along_depth_ = larger.is_along_depth;
  if (larger.gives_fours && is_along_depth_) run_ = 4;
  if (right.gives_fours && !right.is_along_depth && run_ == 1) columns_ = 4;
  if (rows > 1 && rows <= columns && right.gives_fours) rows_ = 4;
  teams_ = batches * ceil_div(rows, rows_) * (columns / columns_);
  team_ = team_for(depth / run_, teams_, is_along_depth_);
}

Array ProductPlan::target_for(const Array& output, const char* function) const {
  if (parts() == 1) return output;
  return Array::allocate(backend_, {parts(), output.count()}, product_.total, function);
}

void ProductPlan::run(Kernel& kernel, const char* problem, std::int64_t results, int lanes) const {
  kernel.define_total(product_.sum, product_.total);
  kernel.define_function("product", product_.term, product_.total);
  kernel.define("ADDS", product_.sum == Combine::add);
  kernel.define("FUSES", product_.total == float32 && product_.term == Combine::multiply);
  kernel.define("LANES", lanes);
  kernel.choose("left_LIES", lie_of(product_.left));
  kernel.choose("right_LIES", lie_of(product_.right));
  kernel.pass("rows", product_.rows);
  kernel.pass("columns", product_.columns);
  kernel.pass("depth", product_.depth);
  kernel.pass("parts", parts());
  kernel.pass("part_depth", part_depth_);
  kernel.pass("results", results);
  kernel.include(problem);
  if (is_tiled()) return run_tiles(kernel);
  run_dots(kernel);
}

void ProductPlan::run_into(Kernel& kernel, const char* problem, const Array& output) const {
  const Array target = target_for(output, kernel.function());
  kernel.write("y", target);
  run(kernel, problem, output.count());
  if (parts() > 1)
    Reduce::combine_partials(backend_, product_.sum, target, output, kernel.function());
}

void ProductPlan::run_tiles(Kernel& kernel) const {
  const int panel_depth = 32 / blocks_;
  kernel.define("BLOCKS", blocks_);
  kernel.define("ROWS_IN_THREAD", 4 * blocks_);
  kernel.define("PANEL_DEPTH", panel_depth);
  kernel.define("UNROLL", backend_.unrolling(16));
  kernel.run("tiles", tile_count(blocks_) * parts());
}

void ProductPlan::run_dots(Kernel& kernel) const {
  const bool is_vectorized = run_ * columns_ > 1;
  kernel.define("ROWS", rows_);
  kernel.define("COLUMNS", columns_);
  kernel.define("RUN", run_);
  kernel.define("UNROLL", is_vectorized ? backend_.unrolling(4) : 1);
  kernel.pass_teams(team_, is_along_depth_ ? 1 : threads_in_group / team_);
  kernel.pass("teams", teams_ * parts());
  kernel.run("dots", ceil_div(teams_ * parts(), threads_in_group / team_));
}

void pass_epilogue(Kernel& kernel, const Map& epilogue, Arrays others, Arrays outputs,
                   const Layout& results, int lanes) {
  // The sums are the first operand, and are not in memory.
  Loop whole(results.shape, 1 + others.size() + outputs.size());
  std::size_t next = 1;
  for (const Array* other : others) whole.follow(next++, *other);
  while (next < whole.operands()) whole.follow(next++, results);
  AxisSet last;
  last.insert(results.rank() - 1);
  const Loop columns = whole.restricted(last, true);
  Loop rows = whole.restricted(last, false);
  rows.merge_axes();

  const Program& program = *epilogue.program;
  kernel.define_program(program, program.is_identity() ? OutputUse::consumed : OutputUse::stored);
  kernel.pass(epilogue.scalars);
  kernel.pass("steps", rows);
  next = 1;
  for (const Array* other : others) {
    kernel.read({"x", next}, *other, Lanes::in(columns, next, *other, lanes, &rows));
    ++next;
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    kernel.write({"y", i}, *outputs[i], Lanes::in(columns, next + i, *outputs[i], lanes, &rows));
  }
}

}  // namespace plait::detail::webgpu
