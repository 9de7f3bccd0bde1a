// Ranks the tile shapes for a packed weight. Dequantizing takes about as long as multiplying a
// hundred rows, so the dense GEMM's cost model does not serve.

#include <algorithm>
#include <bit>

#include "backends/cuda/gemm/gemm_plan.hpp"

namespace plait::detail::cuda {
namespace {

struct BlockShape {
  int warpgroups, m_atoms, blocks_per_sm;
  /// The widest tile whose accumulators fit in the registers.
  int widest;
};

/// On a tie the earlier wins.
constexpr std::array<BlockShape, 6> block_shapes{
    {{2, 2, 1, 128}, {1, 2, 2, 32}, {2, 1, 1, 256}, {1, 1, 1, 128}, {1, 1, 2, 128}, {1, 1, 3, 32}}};

/// The cycles of the busiest multiprocessor, by a fit to an H100's times.
double cycles(const GemmPlan& plan, std::int64_t tiles, std::int64_t k, int multiprocessors) {
  const std::int64_t blocks = ceil_div(tiles * plan.splits, multiprocessors);
  const auto atoms = static_cast<double>(std::min<std::int64_t>(blocks, plan.blocks_per_sm) *
                                         plan.warpgroups * plan.m_atoms);
  // For 128 of K: what one warpgroup takes alone, what all take to issue, and the tensor cores.
  const double latency = plan.m_atoms * (520.0 + 4 * plan.tile_n);
  const double issue = 350 + atoms * (220 + 2.4 * plan.tile_n);
  const double per_128 = std::max({latency, issue, atoms * 4 * plan.tile_n});
  const auto panels = static_cast<double>(ceil_div(k, kernels::panel_columns * plan.splits));
  const double epilogue = 1000 + 6 * plan.tile_n * (atoms + plan.splits - 1);
  return static_cast<double>(ceil_div(blocks, plan.blocks_per_sm)) *
         (2 * panels * per_128 + epilogue);
}

}  // namespace

std::vector<GemmPlan> rank_packed_shapes(const CudaBackend& backend, const GemmProblem& problem,
                                         std::int64_t rows) {
  const bool has_clusters = backend.is_hopper() && problem.grouping == Grouping::none;
  const int widest = static_cast<int>(std::bit_ceil<std::uint64_t>(
      std::clamp<std::int64_t>(rows, 16, backend.is_hopper() ? 256 : 64)));
  std::vector<std::pair<double, GemmPlan>> timed;
  for (const auto& [warpgroups, m_atoms, blocks_per_sm, most] : block_shapes) {
    for (int tile_n = std::min(widest, most); tile_n >= std::max(widest / 4, 16); tile_n /= 2) {
      GemmPlan plan{.warpgroups = warpgroups,
                    .m_atoms = m_atoms,
                    .tile_n = tile_n,
                    .blocks_per_sm = blocks_per_sm};
      const std::int64_t tiles =
          problem.batches() * ceil_div(problem.columns(), plan.tile()[0]) * ceil_div(rows, tile_n);
      plan.cluster_size = has_clusters && tile_n == 256 ? 2 : 1;
      timed.emplace_back(cycles(plan, tiles, problem.k(), backend.multiprocessors()), plan);
      plan.cluster_size = 1;
      for (plan.splits = 2; has_clusters && plan.splits <= 4; ++plan.splits) {
        // All clusters must run at once, and larger ones leave some multiprocessors out.
        const double room =
            backend.multiprocessors() * blocks_per_sm * (plan.splits > 2 ? 0.88 : 1);
        if (static_cast<double>(tiles * plan.splits) > room || problem.k() < 512 * plan.splits)
          break;
        timed.emplace_back(cycles(plan, tiles, problem.k(), backend.multiprocessors()), plan);
      }
    }
  }
  std::ranges::stable_sort(timed, {}, [](const auto& entry) { return entry.first; });
  std::vector<GemmPlan> ranked;
  ranked.reserve(timed.size());
  for (const auto& [time, plan] : timed) ranked.push_back(plan);
  return ranked;
}

}  // namespace plait::detail::cuda
