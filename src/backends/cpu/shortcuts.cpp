// Registers are already assigned, so nothing here may make a shared one live longer.

#include "backends/cpu/shortcuts.hpp"

#include <algorithm>
#include <bit>

namespace plait::detail::cpu {
namespace {

bool is_stored(const Plan& plan, int value) {
  return std::ranges::count(plan.stores, value, &Plan::Access::value) > 0;
}

std::ptrdiff_t count_readers(const Plan& plan, int value) {
  return std::ranges::count_if(plan.steps, [&](const Plan::Step& step) {
    return std::ranges::count(step.operands, value) > 0;
  });
}

bool is_one(const Plan& plan, int value, DType dtype) {
  const std::uint64_t bits =
      dtype == float32 ? std::bit_cast<std::uint32_t>(1.0F) : std::bit_cast<std::uint64_t>(1.0);
  const auto found = std::ranges::find(plan.uniforms, value, &Plan::Uniform::value);
  return found != plan.uniforms.end() && !found->is_scalar && found->immediate == bits;
}

/// A choice between an input and itself is left where a formula only steers its gradient.
void bypass_idle_choices(Plan& plan, DType dtype) {
  const TileKernel where = arithmetic_kernel(Op::where, dtype);
  for (const Plan::Step& step : plan.steps) {
    const int chosen = step.operands[1];
    if (step.kernel != where || chosen != step.operands[2] ||
        std::ranges::count(plan.loads, chosen, &Plan::Access::value) == 0) {
      continue;
    }
    for (Plan::Step& reader : plan.steps)
      std::ranges::replace(reader.operands, step.result, chosen);
  }
}

void drop_unread_steps(Plan& plan) {
  for (std::ptrdiff_t i = std::ssize(plan.steps) - 1; i >= 0; --i) {
    const int result = plan.steps[i].result;
    if (!is_stored(plan, result) && count_readers(plan, result) == 0)
      plan.steps.erase(plan.steps.begin() + i);
  }
}

/// Whether the four steps are a sigmoid whose inner values nothing else needs.
bool is_sigmoid(const Plan& plan, std::span<const Plan::Step, 4> steps, DType dtype) {
  constexpr std::array ops{Op::negative, Op::exp, Op::add, Op::divide};
  for (std::size_t i = 0; i < ops.size(); ++i) {
    if (steps[i].kernel != find_kernel(ops[i], dtype, dtype)) return false;
    if (i == 0) continue;
    const int inner = steps[i - 1].result;
    const auto& operands = steps[i].operands;
    const bool follows = ops[i] == Op::exp
                             ? operands[0] == inner
                             : is_one(plan, operands[0], dtype) && operands[1] == inner;
    if (!follows || is_stored(plan, inner) || count_readers(plan, inner) > 1) return false;
  }
  return true;
}

void join_sigmoids(Plan& plan, DType dtype) {
  for (auto first = plan.steps.begin(); plan.steps.end() - first >= 4; ++first) {
    if (!is_sigmoid(plan, std::span<const Plan::Step, 4>(first, 4), dtype)) continue;
    *first = {sigmoid_kernel(dtype), first[3].result, first->operands};
    plan.steps.erase(first + 1, first + 4);
  }
}

}  // namespace

ShortenedPlan::ShortenedPlan(const Program& program) : Plan(program, OutputUse::stored) {
  for (const DType dtype : {float32, float64}) bypass_idle_choices(*this, dtype);
  drop_unread_steps(*this);
  for (const DType dtype : {float32, float64}) join_sigmoids(*this, dtype);
  if (!steps.empty()) streaming_last_step = streaming_twin_of(steps.back().kernel);
}

}  // namespace plait::detail::cpu
