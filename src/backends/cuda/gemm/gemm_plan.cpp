// Chooses the GEMM's tile shape, schedule and epilogue from a few candidates, by a cost model.

#include "backends/cuda/gemm/gemm_plan.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/mma/launch_shape.hpp"
#include "backends/cuda/mma/tensor_map.hpp"
#include "backends/cuda/packed/layout.hpp"

namespace plait::detail::cuda {
namespace {

/// What the L2 cache keeps of an operand that every tile reads.
constexpr std::int64_t cached_bytes = 12 << 20;
/// One buffer of `tma_epilogue.cuh`.
constexpr int subtile_bytes = 64 * 128;
/// The registers that the epilogue's prefetched inputs may take.
constexpr int spare_registers = 48;
/// With no more rows than this, the time goes into reading b.
constexpr std::int64_t few_rows = 64;

struct Candidate {
  GemmPlan plan;
  /// Its mainloop's speed, relative to that of the usual large tile.
  double rate;
};

class GemmPlanner {
 public:
  GemmPlanner(const CudaBackend& backend, const GemmProblem& problem)
      : backend_(backend),
        problem_(problem),
        element_(problem.a.dtype),
        is_sparse_(problem.is_sparse()),
        has_wgmma_(backend.is_hopper() && element_.itemsize() <= 2),
        // Groups vary in size, so the model takes them to be somewhat larger than their mean.
        rows_(problem.grouping == Grouping::by_rows
                  ? std::min(problem.rows(), 5 * problem.rows() / (4 * problem.batches()) + 8)
                  : problem.rows()),
        swap_ab_(is_sparse_ || problem.packed != nullptr ||
                 (rows_ <= few_rows && problem.grouping != Grouping::by_k)),
        extents_(swap_ab_ ? std::array{problem.columns(), rows_}
                          : std::array{rows_, problem.columns()}) {}

  GemmPlan choose() const {
    if (problem_.packed != nullptr)
      return first_that_fits(rank_packed_shapes(backend_, problem_, rows_));
    if (swap_ab_ && rows_ <= few_rows) return memory_bound();
    GemmPlan best = completed({.tile_n = element_ == float64 ? 32 : 64, .blocks_per_sm = 2});
    if (best.stages < 2) best = completed({.tile_n = best.tile_n});
    double least = time(best, 0.36);
    for (const auto& [shape, rate] : candidates()) {
      const GemmPlan plan = completed(shape);
      // The portable kernels lose less by a short pipeline than by a small tile.
      if (plan.stages < (has_wgmma_ ? 3 : 1)) continue;
      if (const double own = time(plan, plan.stages > 1 ? rate : 0.8 * rate); own < least)
        best = plan, least = own;
    }
    return best;
  }

 private:
  SmallVector<Candidate, 4> candidates() const {
    const Candidate small{{.tile_n = 128, .blocks_per_sm = 2}, 0.56};
    const Candidate square{{.warpgroups = 2, .tile_n = 128}, 0.77};
    if (element_ == float64) return {{{.warpgroups = 2}, 1}};
    if (element_ == float32)
      return {{{.warpgroups = 2, .m_atoms = 2}, 1}, {{.warpgroups = 2}, 0.8}};
    if (!has_wgmma_) return {square, small, {{.warpgroups = 2}, 0.54}};
    const int cluster = problem_.grouping == Grouping::by_rows ? 1 : 2;
    const Candidate tall{{.warpgroups = 2,
                          .m_atoms = 2,
                          .tile_n = 128,
                          .cluster_size = cluster,
                          .multicast_axis = kernels::axis_m},
                         1};
    if (problem_.promotes && is_sparse_) return {tall, square, small};
    const Candidate sliced{{.warpgroups = 2, .tile_n = 256, .n_slices = 2, .cluster_size = cluster},
                           1.01};
    if (problem_.promotes) return {sliced, tall, square, small};
    // Shared memory's bandwidth bounds sparse products, and the largest tile needs the least.
    const Candidate largest{{.warpgroups = 2,
                             .m_atoms = 2,
                             .tile_n = 192,
                             .cluster_size = cluster,
                             .a_swizzle_64b = true},
                            1.1};
    if (is_sparse_) return {largest, tall, square, small};
    const Candidate wide{{.warpgroups = 2, .tile_n = 256, .cluster_size = cluster}, 1};
    // Ping-pong's smaller tile loads a third more, which costs too much if rows straddle sectors.
    if (straddles_sectors(problem_.a) || straddles_sectors(problem_.b))
      return {wide, square, small};
    return {
        wide,
        {{.warpgroups = 2, .m_atoms = 2, .tile_n = 128, .ping_pong = true, .cluster_size = cluster},
         0.84},
        square,
        small};
  }

  GemmPlan first_that_fits(const std::vector<GemmPlan>& shapes) const {
    for (const GemmPlan& shape : shapes) {
      if (const GemmPlan plan = completed(shape);
          plan.stages >= 2 &&
          plan.stages * kernels::packed_tile_k(plan.tile_n) >= 3 * kernels::chunk_columns)
        return plan;
    }
    fail<ValueError>(problem_.function(), "the GPU has too little shared memory for this format");
  }

  static bool straddles_sectors(const Array& x) {
    return std::max(x.strides[1], x.strides[2]) * x.dtype.itemsize() % 32 != 0;
  }

  /// For a few rows: narrow tiles, with enough of them in flight to saturate memory.
  GemmPlan memory_bound() const {
    GemmPlan plan{.tile_n = static_cast<int>(
                      std::bit_ceil<std::uint64_t>(std::max<std::int64_t>(rows_, 16)))};
    if (clusters(plan) > backend_.multiprocessors()) plan.blocks_per_sm = 2;
    if (completed(plan).stages < 3) plan.blocks_per_sm = 1;
    return completed(plan);
  }

  /// The number of work tiles, counting a cluster's tiles as one.
  std::int64_t clusters(const GemmPlan& plan) const {
    const std::array tile = plan.cluster_tile();
    return problem_.batches() * ceil_div(extents_[0], tile[0]) * ceil_div(extents_[1], tile[1]);
  }

  static bool suits_tma(const Array& x) {
    return is_in_chunks(x) && x.strides[1] > 0 && x.strides[0] >= 0;
  }

  /// Chooses the TMA epilogue if the outputs allow it. TMA also loads one input, if all of a tile
  /// of it fits in `room` bytes.
  void plan_tma_epilogue(GemmPlan& plan, int room) const {
    const auto inputs = problem_.epilogue.inputs();
    const auto outputs = problem_.epilogue.outputs();
    const int size = outputs[0].dtype.itemsize();
    const auto is_like_result = [&](const Array& x) {
      return x.dtype.itemsize() == size && suits_tma(x);
    };
    if (!has_wgmma_ || problem_.grouping == Grouping::by_rows || plan.tile_n < 64 ||
        plan.splits > 1 || extents_[1] % 2 != 0 || (size != 2 && (size != 4 || swap_ab_)) ||
        outputs.size() > 2 || !std::ranges::all_of(outputs, is_like_result)) {
      return;
    }
    const int width = 128 / size;
    const int subtiles = plan.m_atoms * plan.tile_n / width;
    const auto tma_input = std::ranges::find_if(inputs, is_like_result);
    if (tma_input != inputs.end() && size == 2 && outputs.size() == 1 &&
        plan.warpgroups * subtiles * subtile_bytes <= room)
      plan.tma_input = static_cast<int>(tma_input - inputs.begin()) + 1;
    // A thread's registers for the prefetched inputs of one subtile.
    int bytes = 4;
    for (auto input = inputs.begin(); input != inputs.end(); ++input) {
      if (input->strides[swap_ab_ ? 1 : 2] == 0 || (plan.tma_input != 0 && input == tma_input))
        continue;
      bytes += width / (input->strides[swap_ab_ ? 2 : 1] == 0 ? 4 : 2) * input->dtype.itemsize();
    }
    // A long program needs the registers, and itself hides the latency of the loads.
    const bool is_long = problem_.epilogue.map->program->instructions.size() > 16;
    plan.prefetch_depth = std::min({4 * spare_registers / bytes, subtiles, is_long ? 2 : subtiles});
    plan.store_stages =
        plan.tma_input != 0 ? subtiles : std::min<int>(subtiles * outputs.size(), 2);
    if (plan.prefetch_depth == 0) plan.store_stages = plan.tma_input = 0;
  }

  /// The shared memory of the epilogues, which `split_k.cuh` also uses before them.
  int epilogue_bytes(const GemmPlan& plan) const {
    const auto [tile_m, tile_n] = plan.tile();
    const int subtile_n = std::min(tile_n, 32);
    const int subtile_elements = swap_ab_ ? subtile_n * (64 + 4) : 64 * (subtile_n + 4);
    const int each = plan.has_tma_epilogue() ? plan.store_stages * subtile_bytes
                                             : subtile_elements * compute_type(element_).itemsize();
    return std::max(plan.warpgroups * each, (plan.splits - 1) * tile_m * tile_n * 4);
  }

  /// Chooses the depth of a packed weight's pipeline, so that it reaches about as far ahead as that
  /// of the rows, and returns its bytes.
  int plan_packed_stages(GemmPlan& plan, int room) const {
    const int bytes =
        plan.tile()[0] / kernels::strip_rows * layout_of(*problem_.packed).panel_bytes();
    plan.packed_stages = std::clamp(room / (bytes + 2 * plan.tile_n * kernels::panel_columns),
                                    has_wgmma_ || plan.tile_n < 64 ? 2 : 1, 8);
    return static_cast<int>(round_up(plan.packed_stages * bytes, 1024));
  }

  /// Fills in what follows from a tile's shape.
  GemmPlan completed(GemmPlan plan) const {
    plan.swap_ab = swap_ab_;
    plan.has_wgmma = has_wgmma_;
    if (plan.splits > 1) {
      plan.split_k =
          static_cast<int>(round_up(ceil_div(problem_.k(), plan.splits), kernels::panel_columns));
      plan.splits = static_cast<int>(ceil_div(problem_.k(), plan.split_k));
    }
    const auto [tile_m, tile_n] = plan.tile();
    const bool is_packed = problem_.packed != nullptr;
    const int stage_bytes =
        is_packed ? 2 * tile_n * kernels::packed_tile_k(tile_n)
                  : (plan.a_swizzle_64b ? 64 : 128) * (tile_m + tile_n * (is_sparse_ ? 2 : 1));
    int room = (backend_.shared_bytes() + system_shared_bytes) / plan.blocks_per_sm -
               system_shared_bytes - spare_shared_bytes;
    const int packed_bytes = is_packed ? plan_packed_stages(plan, room - epilogue_bytes(plan)) : 0;
    room -= packed_bytes;
    plan_tma_epilogue(plan, room - (is_packed ? 4 : 3) * stage_bytes);
    plan.stages = std::min((room - epilogue_bytes(plan)) / stage_bytes, 16);
    plan.shared_bytes =
        plan.stages * stage_bytes + packed_bytes + epilogue_bytes(plan) + spare_shared_bytes;
    // If L2 holds all of B, short groups along M are better, since they write the result in order.
    const bool is_cached = extents_[1] * problem_.k() * element_.itemsize() <= cached_bytes;
    plan.raster_group = static_cast<int>(ceil_div(is_cached ? 256 : 2048, plan.cluster_tile()[0]));
    const std::int64_t at_once =
        backend_.multiprocessors() * plan.blocks_per_sm / plan.cluster_size;
    plan.blocks = plan.splits > 1 ? clusters(plan) * plan.splits
                                  : std::min(at_once, clusters(plan)) * plan.cluster_size;
    return plan;
  }

  /// The bytes that the epilogue reads for each result, beyond the two that TMA can fetch early.
  int late_bytes() const {
    int bytes = 0;
    for (const Array& input : problem_.epilogue.inputs())
      bytes += input.strides[1] != 0 && input.strides[2] != 0 ? input.dtype.itemsize() : 0;
    return std::max(bytes - 2, 0);
  }

  /// The time of the busiest multiprocessor, in units of one multiply-add.
  double time(const GemmPlan& plan, double rate) const {
    const auto [tile_m, tile_n] = plan.tile();
    const std::int64_t tiles =
        ceil_div(clusters(plan) * plan.cluster_size, backend_.multiprocessors());
    const std::int64_t k =
        problem_.k() / (problem_.grouping == Grouping::by_k ? problem_.batches() : 1);
    // The epilogue's time as a length of K: a fixed part to store, and parts to compute and load.
    const auto instructions =
        static_cast<double>(problem_.epilogue.map->program->instructions.size());
    const double epilogue =
        (70 + 24 * instructions + 350 * late_bytes()) * (is_sparse_ ? 4 : 2) / element_.itemsize();
    const double mainloop = static_cast<double>(k) / rate;
    const double hidden =
        plan.ping_pong || plan.blocks_per_sm > 1 ? 0.55 * std::min(epilogue, mainloop) : 0;
    return tile_m * tile_n * (static_cast<double>(tiles) * (mainloop + epilogue - hidden) + hidden);
  }

  const CudaBackend& backend_;
  const GemmProblem& problem_;
  DType element_;
  bool is_sparse_;
  bool has_wgmma_;
  /// The rows of one batch entry or group.
  std::int64_t rows_;
  bool swap_ab_;
  /// M and N.
  std::array<std::int64_t, 2> extents_;
};

}  // namespace

GemmPlan GemmPlan::choose(const CudaBackend& backend, const GemmProblem& problem) {
  return GemmPlanner(backend, problem).choose();
}

}  // namespace plait::detail::cuda
