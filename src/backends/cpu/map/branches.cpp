// A program computes both sides of every `where`, although one is often rare: a tail, a reflection
// or an asymptotic series. This pass finds the calls that serve only one side, by a backward
// data-flow analysis, so that a tile whose elements all take the other side can skip them.

#include "backends/cpu/map/branches.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

namespace plait::detail::cpu {
namespace {

/// Testing a tile's conditions takes about as long as one addition.
constexpr int least_skipped_cost = 8;
/// This keeps the analysis of a long chain of choices linear.
constexpr std::size_t deepest_nesting = 8;

/// A condition, and whether it holds.
using Side = std::pair<int, bool>;
using Sides = std::set<Side>;

/// For each value, the sides that all its uses lie on.
std::map<int, Sides> sides_of_values(const Bytecode& bytecode) {
  std::map<int, Sides> sides;
  const auto use = [&](int value, const Sides& here) {
    const auto [known, is_first] = sides.emplace(value, here);
    if (!is_first) std::erase_if(known->second, [&](Side side) { return !here.contains(side); });
  };
  for (const Bytecode::Access& store : bytecode.stores) use(store.value, {});
  for (const Bytecode::Call& call : std::views::reverse(bytecode.calls)) {
    const bool chooses = call.kernel == arithmetic_kernel(Op::where, float32) ||
                         call.kernel == arithmetic_kernel(Op::where, float64);
    for (std::size_t i = 0; i < call.operands.size(); ++i) {
      Sides here = sides[call.result];
      if (chooses && i > 0 && here.size() < deepest_nesting) here.emplace(call.operands[0], i == 1);
      use(call.operands[i], here);
    }
  }
  return sides;
}

}  // namespace

void mark_branches(Bytecode& bytecode) {
  if (bytecode.is_narrow) return;
  std::map<int, Sides> sides = sides_of_values(bytecode);
  // Only the calls after a condition's own can be skipped.
  std::map<int, Bytecode::Call*> computed;
  std::map<Side, int> costs;
  for (Bytecode::Call& call : bytecode.calls) {
    std::erase_if(sides[call.result], [&](Side side) { return !computed.contains(side.first); });
    for (const Side side : sides[call.result]) costs[side] += call.cost();
    computed.emplace(call.result, &call);
  }
  Bytecode::Branches next = 1;
  for (const auto& [side, cost] : costs) {
    Bytecode::Call& condition = *computed[side.first];
    // Once the bits are used up, `next` is 0.
    if (cost >= least_skipped_cost && condition.decides() == 0)
      condition.extend().decides = std::exchange(next, next << 2);
  }
  for (Bytecode::Call& call : bytecode.calls) {
    for (const auto& [condition, holds] : sides[call.result]) {
      const Bytecode::Branches if_false = computed[condition]->decides();
      if (if_false != 0) call.extend().within |= if_false << (holds ? 1 : 0);
    }
  }
}

}  // namespace plait::detail::cpu
