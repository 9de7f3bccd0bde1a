// Parallel random numbers by block splitting: each thread jumps ahead to its own part of the
// engine's sequence.

#include "primitives/generate.hpp"

#include "backends/cpu/runtime/backend.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

/// A run of this length makes the cost of jumping ahead negligible.
constexpr std::int64_t least_run = 1 << 15;

template <auto next>
void fill_words(const Generate& generate, std::uint64_t* words) {
  parallel_ranges(generate.count, least_run, [&](std::int64_t begin, std::int64_t end) {
    EngineState state = advanced(generate.recurrence, generate.state, begin);
    for (std::int64_t i = begin; i < end; ++i) words[i] = next(state);
  });
}

}  // namespace

void CpuBackend::generate(const Generate& generate, Arrays /*inputs*/, Arrays outputs) {
  auto* words = outputs[0]->data<std::uint64_t>();
  if (generate.recurrence == Recurrence::pcg64) return fill_words<next_pcg64>(generate, words);
  fill_words<next_xoshiro256>(generate, words);
}

}  // namespace plait::detail::cpu
