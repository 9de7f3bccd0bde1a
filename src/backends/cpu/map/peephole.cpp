// Peephole optimizations of bytecode: dead code elimination, and the fusion of common sequences of
// calls into superinstructions that keep every rounding.

#include "backends/cpu/map/peephole.hpp"

#include <algorithm>
#include <bit>

#include "backends/cpu/simd/simd_pairs.hpp"

namespace plait::detail::cpu {
namespace {

bool is_stored(const Bytecode& bytecode, int value) {
  return std::ranges::count(bytecode.stores, value, &Bytecode::Access::value) > 0;
}

std::ptrdiff_t count_readers(const Bytecode& bytecode, int value) {
  return std::ranges::count_if(bytecode.calls, [&](const Bytecode::Call& call) {
    return std::ranges::count(call.operands, value) > 0;
  });
}

/// Whether the value is needed by more than one call, or is stored.
bool is_shared(const Bytecode& bytecode, int value) {
  return is_stored(bytecode, value) || count_readers(bytecode, value) > 1;
}

/// The call that computes the value, if it has this kernel and the value is not shared.
Bytecode::Call* private_call(Bytecode& bytecode, int value, TileKernel kernel) {
  const auto call = std::ranges::find(bytecode.calls, value, &Bytecode::Call::result);
  return call != bytecode.calls.end() && call->kernel == kernel && !is_shared(bytecode, value)
             ? &*call
             : nullptr;
}

bool is_one(const Bytecode& bytecode, int value, DType dtype) {
  const std::uint64_t bits =
      dtype == float32 ? std::bit_cast<std::uint32_t>(1.0F) : std::bit_cast<std::uint64_t>(1.0);
  const auto found = std::ranges::find(bytecode.uniforms, value, &Bytecode::Uniform::value);
  return found != bytecode.uniforms.end() && !found->is_scalar && found->immediate == bits;
}

/// Replaces `where(condition, x, x)` by the input x. Formulas write that to steer only the
/// gradient.
void fold_redundant_selects(Bytecode& bytecode, DType dtype) {
  const TileKernel where = arithmetic_kernel(Op::where, dtype);
  for (const Bytecode::Call& call : bytecode.calls) {
    const int chosen = call.operands[1];
    if (call.kernel != where || chosen != call.operands[2] ||
        std::ranges::count(bytecode.loads, chosen, &Bytecode::Access::value) == 0) {
      continue;
    }
    for (Bytecode::Call& reader : bytecode.calls)
      std::ranges::replace(reader.operands, call.result, chosen);
  }
}

void eliminate_dead_calls(Bytecode& bytecode) {
  for (std::ptrdiff_t i = std::ssize(bytecode.calls) - 1; i >= 0; --i) {
    const int result = bytecode.calls[i].result;
    if (!is_stored(bytecode, result) && count_readers(bytecode, result) == 0)
      bytecode.calls.erase(bytecode.calls.begin() + i);
  }
}

/// Whether the four calls are a sigmoid whose inner values nothing else needs.
bool is_sigmoid(const Bytecode& bytecode, std::span<const Bytecode::Call, 4> calls, DType dtype) {
  constexpr std::array ops{Op::negative, Op::exp, Op::add, Op::divide};
  for (std::size_t i = 0; i < ops.size(); ++i) {
    if (calls[i].kernel != find_kernel(ops[i], dtype, dtype)) return false;
    if (i == 0) continue;
    const int inner = calls[i - 1].result;
    const auto& operands = calls[i].operands;
    const bool follows = ops[i] == Op::exp
                             ? operands[0] == inner
                             : is_one(bytecode, operands[0], dtype) && operands[1] == inner;
    if (!follows || is_shared(bytecode, inner)) return false;
  }
  return true;
}

void fuse_sigmoids(Bytecode& bytecode, DType dtype) {
  for (auto first = bytecode.calls.begin(); bytecode.calls.end() - first >= 4; ++first) {
    if (!is_sigmoid(bytecode, std::span<const Bytecode::Call, 4>(first, 4), dtype)) continue;
    *first = {sigmoid_kernel(dtype), first[3].result, first->operands};
    bytecode.calls.erase(first + 1, first + 4);
  }
}

/// Replaces `second(first(a, b), c)` by `both(a, b, c)` wherever nothing else needs the inner
/// result, which saves a pass over a tile. `second` must be commutative.
void fuse_calls(Bytecode& bytecode, TileKernel first, TileKernel second, TileKernel both) {
  for (Bytecode::Call& call : bytecode.calls) {
    for (int side = 0; side < 2 && call.kernel == second && call.operands[0] != call.operands[1];
         ++side) {
      Bytecode::Call* inner = private_call(bytecode, call.operands[side], first);
      if (inner == nullptr) continue;
      call.operands = {inner->operands[0], inner->operands[1], call.operands[1 - side]};
      call.kernel = both;
      inner->kernel = nullptr;
    }
  }
  std::erase_if(bytecode.calls, [](const Bytecode::Call& call) { return call.kernel == nullptr; });
}

/// Fuses the calls of exp(a - b), of a moving average and of a / (sqrt(b) + c).
void fuse_patterns(Bytecode& bytecode, DType dtype) {
  const auto operands_of = [&](int value, Op op) {
    const Bytecode::Call* call = private_call(bytecode, value, find_kernel(op, dtype, dtype));
    return call != nullptr ? std::optional(call->operands) : std::nullopt;
  };
  for (Bytecode::Call& call : bytecode.calls) {
    const auto [a, b, c] = call.operands;
    const auto difference = operands_of(a, Op::subtract);
    const auto sum = operands_of(b, Op::add);
    if (call.kernel == math_kernel(Op::exp, dtype) && difference) {
      call = {exp_of_difference_kernel(dtype), call.result, *difference};
    } else if (call.kernel == arithmetic_kernel(Op::mul_add, dtype) && difference &&
               (*difference)[1] == c) {
      call = {moving_average_kernel(dtype), call.result, {(*difference)[0], c, b}};
    } else if (call.kernel == arithmetic_kernel(Op::divide, dtype) && sum) {
      if (const auto root = operands_of((*sum)[0], Op::sqrt))
        call = {divide_by_root_kernel(dtype), call.result, {a, (*root)[0], (*sum)[1]}};
    }
  }
  eliminate_dead_calls(bytecode);
}

/// Fuses pairs of calls, and finds the streaming variant of the call that is then last.
void fuse_pairs(Bytecode& bytecode) {
  for (const DType dtype : {float32, float64}) {
    fuse_patterns(bytecode, dtype);
    const TileKernel multiply = arithmetic_kernel(Op::multiply, dtype);
    fuse_calls(bytecode, multiply, arithmetic_kernel(Op::add, dtype),
               multiply_then_add_kernel(dtype));
    for (const Op first : {Op::negative, Op::subtract, Op::multiply}) {
      const TileKernel both = then_multiply_kernel(first, dtype, false);
      fuse_calls(bytecode, arithmetic_kernel(first, dtype), multiply, both);
      if (bytecode.calls.empty() || bytecode.calls.back().kernel != both) continue;
      bytecode.streaming_last_call = then_multiply_kernel(first, dtype, true);
    }
  }
  if (!bytecode.calls.empty() && bytecode.streaming_last_call == nullptr) {
    bytecode.streaming_last_call = streaming_variant_of(bytecode.calls.back().kernel);
  }
}

std::optional<std::array<int, 3>> direct_inputs_of(const Bytecode& bytecode) {
  const auto is_plain = [](const Bytecode::Access& access) {
    return access.convert == nullptr && access.size == access.element_size;
  };
  if (bytecode.calls.size() != 1 || bytecode.stores.size() != 1 || !is_plain(bytecode.stores[0]) ||
      bytecode.stores[0].value != bytecode.calls[0].result) {
    return std::nullopt;
  }
  std::array<int, 3> inputs{};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto load =
        std::ranges::find(bytecode.loads, bytecode.calls[0].operands[i], &Bytecode::Access::value);
    if (load == bytecode.loads.end() || !is_plain(*load)) return std::nullopt;
    inputs[i] = load->operand;
  }
  return inputs;
}

}  // namespace

void run_peephole_optimizations(Bytecode& bytecode) {
  for (const DType dtype : {float32, float64}) fold_redundant_selects(bytecode, dtype);
  eliminate_dead_calls(bytecode);
  for (const DType dtype : {float32, float64}) fuse_sigmoids(bytecode, dtype);
  fuse_pairs(bytecode);
  bytecode.direct_inputs = direct_inputs_of(bytecode);
}

}  // namespace plait::detail::cpu
