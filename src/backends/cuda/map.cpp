// Chooses how a map's loop is spread over threads.

#include "backends/cuda/backend.hpp"

namespace plait::detail::cuda {
namespace {

/// Below this a kernel's time is its launch, so one plain variant serves and fewer are compiled.
constexpr std::int64_t least_vectorized = 1 << 14;
/// A program this long is bound by arithmetic, and copies of it only slow its compilation.
constexpr std::size_t long_program = 96;

class MapLaunch {
 public:
  MapLaunch(CudaBackend& backend, const Map& map, std::size_t inputs, std::size_t outputs)
      : backend_(backend), map_(map), inputs_(inputs), arrays_(inputs + outputs) {}

  void run(const Loop& loop, const Bases& bases) const {
    if (loop.count() < least_vectorized) return launch(loop, bases, 1, 1);
    int lanes = bases.widest_lanes(loop, arrays_);
    while (bases.access(inputs_, lanes, loop) != Access::packed) lanes /= 2;
    const std::int64_t rest = loop.inner_size() % lanes;
    if (rest > 0 && loop.rank() == 1) {
      // A short second kernel costs less than giving up on vectors.
      Loop part = loop;
      part.resize(0, loop.count() - rest);
      run(part, bases);
      part.resize(0, rest);
      return run(part, bases.moved(loop, 0, loop.count() - rest));
    }
    while (loop.inner_size() % lanes != 0) lanes /= 2;
    const bool is_long = map_.program->instructions.size() > long_program;
    launch(loop, bases, lanes, lanes == 1 && !is_long ? 4 : 1);
  }

 private:
  void launch(const Loop& loop, const Bases& bases, int lanes, int unroll) const {
    MapVariant variant{map_.program, {loop.rank(), lanes, unroll, is_wide({&loop})}, {}};
    for (std::size_t i = 0; i < arrays_; ++i)
      variant.accesses.push_back(bases.access(i, lanes, loop));
    Arguments arguments;
    bases.add_to(arguments, loop, map_.scalars);
    arguments.add_loop(lanes == 1 ? loop : in_vectors(loop, lanes));
    const std::int64_t blocks =
        ceil_div(loop.count(), std::int64_t{lanes} * unroll * threads_in_block);
    backend_.launch(variant, {blocks}, arguments, map_.function());
  }

  CudaBackend& backend_;
  const Map& map_;
  std::size_t inputs_;
  std::size_t arrays_;
};

}  // namespace

void CudaBackend::map(const Map& map, Arrays inputs, Arrays outputs) {
  const bool with_index = map.program->uses(Op::index);
  Loop loop = map.loop(inputs, outputs, with_index);
  loop.simplify(inputs.size());
  MapLaunch(*this, map, inputs.size(), outputs.size())
      .run(loop, Bases(inputs, outputs, with_index));
}

}  // namespace plait::detail::cuda
