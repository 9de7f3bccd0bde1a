// Chooses how a map's loop is spread over threads.

#include "backends/cuda/map/kernels.hpp"
#include "backends/cuda/map/map_params.hpp"
#include "backends/cuda/runtime/merging.hpp"

namespace plait::detail::cuda {
namespace {

/// Below this size the launch takes most of the time, so one plain variant serves for all layouts.
constexpr std::int64_t least_vectorized = 1 << 14;
/// A program this long is bound by arithmetic, and unrolling it only slows compilation.
constexpr std::size_t long_program = 96;
/// Along a shorter axis most of a tile would be empty.
constexpr std::int64_t least_tiled = 16;
/// The rows of a narrow transposed input that one load takes.
constexpr int patch_rows = 4;

class MapLaunch {
 public:
  MapLaunch(CudaBackend& backend, const Map& map, std::size_t inputs, std::size_t outputs)
      : backend_(backend), map_(map), inputs_(inputs), arrays_(inputs + outputs) {}

  void run(const Loop& loop, const Bases& bases) const {
    const bool is_chained = Merger::is_chaining() && loop.count() > threads_in_block;
    if (loop.count() < least_vectorized && !is_chained) return launch(loop, bases, 1, 1);
    int lanes = bases.widest_lanes(loop, arrays_);
    // A vector that is deinterleaved into two operands is also limited to 16 bytes, so that a
    // warp's accesses stay coalesced. Each thread then takes two vectors.
    const bool is_halved = lanes > 2 && has_wide_pairs(loop, bases, lanes);
    if (is_halved) lanes /= 2;
    while (!stores_vectors(loop, bases, lanes)) lanes /= 2;
    const std::int64_t rest = loop.inner_size() % lanes;
    if (rest > 0 && loop.rank() == 1 && !is_chained) {
      // A short second kernel costs less than giving up on vectors.
      Loop part = loop;
      part.resize(0, loop.count() - rest);
      run(part, bases);
      part.resize(0, rest);
      return run(part, bases.moved(loop, 0, loop.count() - rest));
    }
    while (loop.inner_size() % lanes != 0) lanes /= 2;
    if (is_chained) return launch(loop, bases, lanes, chained_unroll(loop.count() / lanes));
    const bool is_long = map_.program->instructions.size() > long_program;
    if (const std::optional<int> axis = transposed_axis(loop); axis && !is_long) {
      Loop tiled = loop;
      tiled.swap_axes(*axis, loop.rank() - 2);
      if (const std::optional<std::size_t> input = narrow_transposed(tiled, bases, lanes))
        return launch(tiled, bases, lanes, patch_rows, 8, input);
      return launch(tiled, bases, lanes, lanes == 1 ? 4 : 1, std::max(32 / lanes, 4));
    }
    launch(loop, bases, lanes, is_long ? 1 : lanes == 1 ? 4 : is_halved ? 2 : 1);
  }

 private:
  bool stores_vectors(const Loop& loop, const Bases& bases, int lanes) const {
    const Access access = bases.accesses(inputs_, arrays_, lanes, loop)[inputs_];
    return access == Access::packed || access == Access::even;
  }

  /// Whether an operand of stride 2 would move more than 16 bytes at once.
  bool has_wide_pairs(const Loop& loop, const Bases& bases, int lanes) const {
    const auto accesses = bases.accesses(inputs_, arrays_, lanes, loop);
    for (std::size_t i = 0; i < arrays_; ++i) {
      const bool is_pair = accesses[i] == Access::even || accesses[i] == Access::odd;
      if (is_pair && 2 * lanes * bases.itemsize(i) > 16) return true;
    }
    return false;
  }

  /// If an input is strided along the innermost axis, an outer axis along which it is contiguous.
  std::optional<int> transposed_axis(const Loop& loop) const {
    for (std::size_t input = 0; input < inputs_ && loop.inner_size() >= least_tiled; ++input) {
      for (int axis = 0; axis + 1 < loop.rank() && std::abs(loop.inner_stride(input)) > 1; ++axis) {
        if (std::abs(loop.stride(axis, input)) == 1 && loop.sizes()[axis] >= least_tiled)
          return axis;
      }
    }
    return std::nullopt;
  }

  /// An input of one or two bytes that has whole vectors along the last axis but one.
  std::optional<std::size_t> narrow_transposed(Loop loop, const Bases& bases, int lanes) const {
    loop.swap_axes(loop.rank() - 2, loop.rank() - 1);
    if (lanes < 4 || loop.inner_size() % patch_rows != 0) return std::nullopt;
    for (std::size_t input = 0; input < inputs_; ++input) {
      if (bases.itemsize(input) <= 2 && loop.stride(loop.rank() - 2, input) > 2 &&
          bases.access(input, patch_rows, loop) == Access::packed)
        return input;
    }
    return std::nullopt;
  }

  void launch(const Loop& loop, const Bases& bases, int lanes, int unroll, int tile_columns = 0,
              std::optional<std::size_t> transposed = {}) const {
    Accesses accesses = bases.accesses(inputs_, arrays_, lanes, loop);
    if (transposed) accesses[*transposed] = Access::transposed;
    const KernelSpec kernel = map_kernel(
        {map_.program, {loop.rank(), lanes, unroll, is_wide({&loop})}, accesses}, tile_columns);
    const Arguments arguments =
        map_arguments({bases, loop, map_.scalars}, lanes == 1 ? loop : in_vectors(loop, lanes));
    const std::int64_t in_block = std::int64_t{unroll} * threads_in_block;
    std::int64_t blocks = ceil_div(loop.count(), lanes * in_block);
    if (tile_columns > 0) {
      const std::int64_t rows = loop.sizes()[loop.rank() - 2];
      blocks = loop.count() / (rows * loop.inner_size()) * ceil_div(rows, in_block / tile_columns) *
               ceil_div(loop.inner_size() / lanes, tile_columns);
    }
    backend_.launch(kernel, {.blocks_x = blocks, .is_mergeable = true}, arguments, map_.function());
  }

  CudaBackend& backend_;
  const Map& map_;
  std::size_t inputs_;
  std::size_t arrays_;
};

}  // namespace

KernelSpec map_kernel(const ProgramVariant& variant, int tile_columns) {
  KernelSpec kernel("backends/cuda/map/map.cuh", "MapKernel");
  const auto* transposed = std::ranges::find(variant.accesses, Access::transposed);
  kernel.with("TRANSPOSED",
              transposed == variant.accesses.end() ? -1 : transposed - variant.accesses.begin());
  kernel.with(variant.walk).with("TILE_COLUMNS", tile_columns).with_program("Program", variant);
  return kernel;
}

void CudaBackend::map(const Map& map, Arrays inputs, Arrays outputs) {
  const bool with_index = map.program->uses(Op::index);
  Loop loop = map.loop(inputs, outputs, with_index);
  loop.simplify(inputs.size());
  MapLaunch(*this, map, inputs.size(), outputs.size())
      .run(loop, Bases(inputs, outputs, with_index));
}

}  // namespace plait::detail::cuda
