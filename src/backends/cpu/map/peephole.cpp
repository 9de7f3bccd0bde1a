#include "backends/cpu/map/peephole.hpp"

#include <algorithm>
#include <bit>

#include "backends/cpu/simd/simd_pairs.hpp"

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

/// Whether the value is needed by more than one step, or is stored.
bool is_shared(const Plan& plan, int value) {
  return is_stored(plan, value) || count_readers(plan, value) > 1;
}

/// The step that computes the value, if it has this kernel and the value is not shared.
Plan::Step* private_step(Plan& plan, int value, TileKernel kernel) {
  const auto step = std::ranges::find(plan.steps, value, &Plan::Step::result);
  return step != plan.steps.end() && step->kernel == kernel && !is_shared(plan, value) ? &*step
                                                                                       : nullptr;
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
    if (!follows || is_shared(plan, inner)) return false;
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

/// Joins each step of the kernel `first` that only one commutative step of `second` uses with that
/// one, as `both`, which saves a pass over a tile.
void join_steps(Plan& plan, TileKernel first, TileKernel second, TileKernel both) {
  for (Plan::Step& step : plan.steps) {
    for (int side = 0; side < 2 && step.kernel == second && step.operands[0] != step.operands[1];
         ++side) {
      Plan::Step* inner = private_step(plan, step.operands[side], first);
      if (inner == nullptr) continue;
      step.operands = {inner->operands[0], inner->operands[1], step.operands[1 - side]};
      step.kernel = both;
      inner->kernel = nullptr;
    }
  }
  std::erase_if(plan.steps, [](const Plan::Step& step) { return step.kernel == nullptr; });
}

/// Joins a step with those that compute its operands, where that is one of the common forms.
void join_forms(Plan& plan, DType dtype) {
  const auto operands_of = [&](int value, Op op) {
    const Plan::Step* step = private_step(plan, value, find_kernel(op, dtype, dtype));
    return step != nullptr ? std::optional(step->operands) : std::nullopt;
  };
  for (Plan::Step& step : plan.steps) {
    const auto [a, b, c] = step.operands;
    const auto difference = operands_of(a, Op::subtract);
    const auto sum = operands_of(b, Op::add);
    if (step.kernel == math_kernel(Op::exp, dtype) && difference) {
      step = {exp_of_difference_kernel(dtype), step.result, *difference};
    } else if (step.kernel == arithmetic_kernel(Op::mul_add, dtype) && difference &&
               (*difference)[1] == c) {
      step = {moving_average_kernel(dtype), step.result, {(*difference)[0], c, b}};
    } else if (step.kernel == arithmetic_kernel(Op::divide, dtype) && sum) {
      if (const auto root = operands_of((*sum)[0], Op::sqrt))
        step = {divide_by_root_kernel(dtype), step.result, {a, (*root)[0], (*sum)[1]}};
    }
  }
  drop_unread_steps(plan);
}

/// Joins pairs of steps, and finds the streaming twin of the step that is then last.
void join_pairs(Plan& plan) {
  for (const DType dtype : {float32, float64}) {
    join_forms(plan, dtype);
    const TileKernel multiply = arithmetic_kernel(Op::multiply, dtype);
    join_steps(plan, multiply, arithmetic_kernel(Op::add, dtype), multiply_then_add_kernel(dtype));
    for (const Op first : {Op::negative, Op::subtract, Op::multiply}) {
      const TileKernel both = then_multiply_kernel(first, dtype, false);
      join_steps(plan, arithmetic_kernel(first, dtype), multiply, both);
      if (plan.steps.empty() || plan.steps.back().kernel != both) continue;
      plan.streaming_last_step = then_multiply_kernel(first, dtype, true);
    }
  }
  if (!plan.steps.empty() && plan.streaming_last_step == nullptr) {
    plan.streaming_last_step = streaming_twin_of(plan.steps.back().kernel);
  }
}

std::optional<std::array<int, 3>> direct_inputs_of(const Plan& plan) {
  const auto is_plain = [](const Plan::Access& access) {
    return access.convert == nullptr && access.size == access.element_size;
  };
  if (plan.steps.size() != 1 || plan.stores.size() != 1 || !is_plain(plan.stores[0]) ||
      plan.stores[0].value != plan.steps[0].result) {
    return std::nullopt;
  }
  std::array<int, 3> inputs{};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto load =
        std::ranges::find(plan.loads, plan.steps[0].operands[i], &Plan::Access::value);
    if (load == plan.loads.end() || !is_plain(*load)) return std::nullopt;
    inputs[i] = load->operand;
  }
  return inputs;
}

}  // namespace

void take_shortcuts(Plan& plan) {
  for (const DType dtype : {float32, float64}) bypass_idle_choices(plan, dtype);
  drop_unread_steps(plan);
  for (const DType dtype : {float32, float64}) join_sigmoids(plan, dtype);
  join_pairs(plan);
  plan.direct_inputs = direct_inputs_of(plan);
}

}  // namespace plait::detail::cpu
