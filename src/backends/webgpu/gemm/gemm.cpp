// Chooses between the tiled GEMM and GEMV, and whether to use split-K.

#include "backends/webgpu/gemm/gemm.hpp"

namespace plait::detail::webgpu {
namespace {

/// With M or N this small, most of a tile would be empty.
constexpr std::int64_t thin = 8;
/// With fewer multiplications than this, the launch dominates, so one plain variant of the shader
/// serves.
constexpr double least_tuned = 1 << 18;
/// So many threads of a GEMV still read whole lines of memory together.
constexpr int least_row_group = 32;
/// Fewer terms than this in each thread do not repay a second kernel.
constexpr std::int64_t least_terms_in_split = 256;
/// The most terms that one thread of a GEMV adds up, which bounds its rounding error.
constexpr std::int64_t most_terms_in_split = 2048;
/// The most that a thread of a tile adds up, which bounds the time of one workgroup.
constexpr std::int64_t most_terms_in_tile = 1 << 16;

const char* layout_name(const GemmOperand& operand) {
  if (operand.has_block_loads) return "BLOCKED";
  if (!operand.has_vector_loads) return "SCATTERED";
  return operand.is_k_major ? "K_MAJOR" : "MN_MAJOR";
}

}  // namespace

GemmOperand GemmOperand::of(const Array& x, int mn_axis, int k_axis) {
  const bool is_k_major =
      x.shape[mn_axis] == 1 ||
      (x.shape[k_axis] > 1 && std::abs(x.strides[k_axis]) <= std::abs(x.strides[mn_axis]));
  return {is_k_major, Lanes::along(x, is_k_major ? k_axis : mn_axis).is_packed()};
}

GemmTiling::GemmTiling(WebGpuBackend& backend, const GemmProblem& problem)
    : backend_(backend), problem_(problem), k_per_split_(problem.k) {
  const auto& [batches, m, n, k, left, right, accumulator, sum, term] = problem;
  const double work = static_cast<double>(batches * m * n) * static_cast<double>(k);
  const bool is_plain = work < least_tuned || accumulator.itemsize() == 8;
  if (is_plain) problem_.left.has_vector_loads = problem_.right.has_vector_loads = false;

  std::int64_t workgroups = 0;
  std::int64_t terms = k;
  if (is_plain || std::min(m, n) <= thin) {
    plan_gemv();
    workgroups = ceil_div(row_groups_, workgroup_size / row_group_size_);
    terms = ceil_div(k, row_group_size_);
  } else {
    const bool fills_large_tiles =
        tile_count(2) >= backend.wanted_workgroups() / 4 && 3 * tile_count(2) <= tile_count(1);
    blocks_ = fills_large_tiles ? 2 : 1;
    workgroups = tile_count(blocks_);
  }
  const std::int64_t splits = std::max(
      {std::min(backend.wanted_workgroups() / 2 / workgroups, terms / least_terms_in_split),
       ceil_div(terms, is_tiled() ? most_terms_in_tile : most_terms_in_split), std::int64_t{1}});
  k_per_split_ = round_up(ceil_div(k, splits), 32);
}

std::int64_t GemmTiling::tile_count(int blocks) const {
  const std::int64_t side = std::int64_t{64} * blocks;
  return problem_.batches * ceil_div(problem_.m, side) * ceil_div(problem_.n, side);
}

void GemmTiling::plan_gemv() {
  const auto& [batches, m, n, k, left, right, accumulator, sum, term] = problem_;
  // The larger operand decides how threads move through memory.
  const GemmOperand& larger = m > n ? left : right;
  is_k_major_ = larger.is_k_major;
  if (larger.has_vector_loads && is_k_major_) run_ = 4;
  if (right.has_vector_loads && !right.is_k_major && run_ == 1) columns_ = 4;
  if (m > 1 && m <= n && right.has_vector_loads) rows_ = 4;
  // Columns that share their loads of the left operand also keep more bytes in flight.
  if (right.has_vector_loads && right.is_k_major && run_ == 4 && n % 4 == 0 &&
      batches * n >= backend_.wanted_workgroups() && m <= n)
    columns_ = 4;
  row_groups_ = batches * ceil_div(m, rows_) * (n / columns_);
  row_group_size_ = row_group_size_for(k / run_, row_groups_, is_k_major_);
  // Fewer threads to a row need fewer barriers, and fewer workgroups repeat a prologue.
  while (is_k_major_ && row_group_size_ > least_row_group &&
         row_groups_ * row_group_size_ / workgroup_size >= 2 * backend_.wanted_workgroups())
    row_group_size_ /= 2;
}

Array GemmTiling::target_for(const Array& output, const char* function) const {
  if (splits() == 1) return output;
  return Array::allocate(backend_, {splits(), output.count()}, problem_.accumulator, function);
}

void GemmTiling::run(ShaderLaunch& kernel, const char* file, std::int64_t results,
                     int lanes) const {
  kernel.define_accumulator(problem_.sum, problem_.accumulator);
  kernel.define_function("product", problem_.term, problem_.accumulator);
  kernel.define("ADDS", problem_.sum == Combine::add);
  kernel.define("FUSES", problem_.accumulator == float32 && problem_.term == Combine::multiply);
  kernel.define("LANES", lanes);
  kernel.choose("left_LAYOUT", layout_name(problem_.left));
  kernel.choose("right_LAYOUT", layout_name(problem_.right));
  kernel.pass("m", problem_.m);
  kernel.pass("n", problem_.n);
  kernel.pass("k", problem_.k);
  kernel.pass("splits", splits());
  kernel.pass("k_per_split", k_per_split_);
  kernel.pass("results", results);
  kernel.include(file);
  if (is_tiled()) return run_tiled(kernel);
  run_gemv(kernel);
}

void GemmTiling::run_into(ShaderLaunch& kernel, const char* file, const Array& output) const {
  const Array target = target_for(output, kernel.function());
  kernel.write("y", target);
  run(kernel, file, output.count());
  if (splits() > 1)
    Reduce::combine_partials(backend_, problem_.sum, target, output, kernel.function());
}

void GemmTiling::run_tiled(ShaderLaunch& kernel) const {
  const int tile_k = 32 / blocks_;
  kernel.define("BLOCKS", blocks_);
  kernel.define("ROWS_IN_THREAD", 4 * blocks_);
  kernel.define("TILE_K", tile_k);
  kernel.define("UNROLL", backend_.unrolling(16));
  kernel.expect_loop(k_per_split_, std::int64_t{16} * blocks_ * blocks_);
  kernel.run("gemm_tiled", tile_count(blocks_) * splits());
}

void GemmTiling::run_gemv(ShaderLaunch& kernel) const {
  const bool is_vectorized = run_ * columns_ > 1;
  kernel.define("ROWS", rows_);
  kernel.define("COLUMNS", columns_);
  kernel.define("RUN", run_);
  kernel.define("UNROLL",
                is_vectorized ? backend_.unrolling(rows_ * columns_ * run_ > 16 ? 2 : 4) : 1);
  kernel.pass_row_groups(row_group_size_, is_k_major_ ? 1 : workgroup_size / row_group_size_);
  kernel.pass("row_groups", row_groups_ * splits());
  kernel.expect_loop(ceil_div(k_per_split_, row_group_size_), columns_ * element_steps);
  kernel.run("gemv", ceil_div(row_groups_ * splits(), workgroup_size / row_group_size_));
}

}  // namespace plait::detail::webgpu
