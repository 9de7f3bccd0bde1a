#include "backends/cpu/map/tabulated.hpp"

#include <numeric>

#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {

bool run_tabulated(Backend& backend, const Map& map, const Bytecode& bytecode, Arrays inputs,
                   Arrays outputs) {
  constexpr std::int64_t codes = 1 << 16;
  // A look-up takes about as long as this many additions.
  constexpr std::int64_t look_up_cost = 20;
  const std::int64_t count = outputs[0]->count();
  const auto is_suitable = [&](Arrays one) {
    return one.size() == 1 && one[0]->dtype.itemsize() == 2 && one[0]->count() == count &&
           one[0]->is_contiguous();
  };
  const std::int64_t cost = bytecode.cost * Bytecode::register_bytes / 4 / bytecode.tile;
  if (count < 4 * codes || cost <= look_up_cost || bytecode.index_value >= 0 ||
      !is_suitable(inputs) || !is_suitable(outputs)) {
    return false;
  }
  const Array all = Array::allocate(backend, {codes}, inputs[0]->dtype, map.function());
  const Array table = Array::allocate(backend, {codes}, outputs[0]->dtype, map.function());
  std::iota(all.data<std::uint16_t>(), all.data<std::uint16_t>() + codes, 0);
  Map of_all = map;
  of_all.shape = all.shape;
  backend.map(of_all, std::array{&all}, std::array{&table});
  parallel_ranges(count, codes, [&](std::int64_t begin, std::int64_t end) {
    const auto* from = inputs[0]->data<std::uint16_t>();
    const auto* results = table.data<std::uint16_t>();
    auto* to = outputs[0]->data<std::uint16_t>();
#pragma GCC unroll 8
    for (std::int64_t i = begin; i < end; ++i) to[i] = results[from[i]];
  });
  return true;
}

}  // namespace plait::detail::cpu
