// Peephole optimizations of bytecode: dead code elimination, and the fusion of common sequences of
// calls into superinstructions that keep every rounding.

#include "backends/cpu/map/peephole.hpp"

#include <algorithm>
#include <bit>
#include <ranges>
#include <unordered_map>

#include "backends/cpu/map/branches.hpp"
#include "backends/cpu/map/series.hpp"

namespace plait::detail::cpu {
namespace {

/// Each value's definition and number of uses, found once so that a pass takes linear time. Fusing
/// moves uses and never adds any, so the counts stay safe throughout a pass.
class DefUse {
 public:
  explicit DefUse(Bytecode& bytecode) {
    for (Bytecode::Call& call : bytecode.calls) {
      of(call.result).definition = &call;
      count(call, 1);
    }
    for (const Bytecode::Access& store : bytecode.stores) of(store.value).is_stored = true;
  }

  /// Adds `change` to the uses of each distinct operand of the call.
  void count(const Bytecode::Call& call, int change) {
    const auto reads = call.reads();
    for (const int& value : reads) {
      if (&*std::ranges::find(reads, value) == &value) of(value).readers += change;
    }
  }

  bool is_needed(int value) { return of(value).is_stored || of(value).readers > 0; }
  /// Whether the value is needed by more than one call, or is stored.
  bool is_shared(int value) { return of(value).is_stored || of(value).readers > 1; }

  bool is_read(int value) { return of(value).readers > 0; }

  /// The call that computes the value, or null if it is a source or uniform.
  Bytecode::Call* definition(int value) { return of(value).definition; }
  /// The call that computes the value, if it has this kernel and the value is not shared.
  Bytecode::Call* private_call(int value, TileKernel kernel) {
    Bytecode::Call* call = of(value).definition;
    return call != nullptr && call->kernel == kernel && !is_shared(value) ? call : nullptr;
  }

 private:
  struct Facts {
    Bytecode::Call* definition = nullptr;
    int readers = 0;
    bool is_stored = false;
  };

  Facts& of(std::size_t value) {
    if (value >= facts_.size()) facts_.resize(value + 1);
    return facts_[value];
  }

  std::vector<Facts> facts_;
};

/// A pass marks a call for removal by clearing its kernel.
void remove_marked_calls(Bytecode& bytecode) {
  std::erase_if(bytecode.calls, [](const Bytecode::Call& call) { return call.kernel == nullptr; });
}

void eliminate_dead_uniforms(Bytecode& bytecode) {
  DefUse uses(bytecode);
  for (Bytecode::Call& call : std::views::reverse(bytecode.uniform_calls)) {
    if (uses.is_needed(call.result)) uses.count(call, 1);
  }
  std::erase_if(bytecode.uniform_calls,
                [&](const Bytecode::Call& call) { return !uses.is_needed(call.result); });
  std::erase_if(bytecode.uniforms,
                [&](const Bytecode::Uniform& uniform) { return !uses.is_needed(uniform.value); });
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
  std::unordered_map<int, int> replacements;
  for (Bytecode::Call& call : bytecode.calls) {
    for (int& operand : call.operands) {
      if (const auto found = replacements.find(operand); found != replacements.end())
        operand = found->second;
    }
    const int chosen = call.operands[1];
    if (call.kernel == where && chosen == call.operands[2] &&
        std::ranges::count(bytecode.loads, chosen, &Bytecode::Access::value) > 0) {
      replacements.emplace(call.result, chosen);
    }
  }
}

void eliminate_dead_calls(Bytecode& bytecode) {
  DefUse uses(bytecode);
  for (Bytecode::Call& call : std::views::reverse(bytecode.calls)) {
    if (uses.is_needed(call.result) || call.decides() != 0) continue;
    uses.count(call, -1);
    call.kernel = nullptr;
  }
  remove_marked_calls(bytecode);
}

/// Whether the four calls are a sigmoid whose inner values nothing else needs.
bool is_sigmoid(const Bytecode& bytecode, DefUse& uses, std::span<const Bytecode::Call, 4> calls,
                DType dtype) {
  constexpr std::array ops{Op::negative, Op::exp, Op::add, Op::divide};
  for (std::size_t i = 0; i < ops.size(); ++i) {
    if (calls[i].kernel != find_kernel(ops[i], dtype, dtype)) return false;
    if (i == 0) continue;
    const int inner = calls[i - 1].result;
    const auto& operands = calls[i].operands;
    const bool follows = ops[i] == Op::exp
                             ? operands[0] == inner
                             : is_one(bytecode, operands[0], dtype) && operands[1] == inner;
    if (!follows || uses.is_shared(inner)) return false;
  }
  return true;
}

void fuse_sigmoids(Bytecode& bytecode, DType dtype) {
  DefUse uses(bytecode);
  for (auto first = bytecode.calls.begin(); bytecode.calls.end() - first >= 4; ++first) {
    if (!is_sigmoid(bytecode, uses, std::span<const Bytecode::Call, 4>(first, 4), dtype)) continue;
    *first = {sigmoid_kernel(dtype), first[3].result, first->operands};
    for (Bytecode::Call& rest : std::span(first + 1, 3)) rest.kernel = nullptr;
  }
  remove_marked_calls(bytecode);
}

/// Replaces `second(first(a, b), c)` by `both(a, b, c)` wherever nothing else needs the inner
/// result, which saves a pass over a tile. `second` must be commutative.
void fuse_calls(Bytecode& bytecode, TileKernel first, TileKernel second, TileKernel both) {
  DefUse uses(bytecode);
  for (Bytecode::Call& call : bytecode.calls) {
    for (int side = 0; side < 2 && call.kernel == second && call.operands[0] != call.operands[1];
         ++side) {
      Bytecode::Call* inner = uses.private_call(call.operands[side], first);
      if (inner == nullptr) continue;
      call.operands = {inner->operands[0], inner->operands[1], call.operands[1 - side]};
      call.kernel = both;
      inner->kernel = nullptr;
    }
  }
  remove_marked_calls(bytecode);
}

/// Fuses the calls of exp(a - b), of a moving average, of a floored gate and of a / (sqrt(b) + c).
void fuse_patterns(Bytecode& bytecode, DType dtype) {
  DefUse uses(bytecode);
  const auto operands_of = [&](int value, Op op) {
    const Bytecode::Call* call = uses.private_call(value, find_kernel(op, dtype, dtype));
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
      const auto product = operands_of((*difference)[0], Op::multiply);
      call =
          product && (*product)[0] == (*product)[1]
              ? Bytecode::Call{moving_square_kernel(dtype), call.result, {(*product)[0], c, b}}
              : Bytecode::Call{moving_average_kernel(dtype), call.result, {(*difference)[0], c, b}};
    } else if (call.kernel == arithmetic_kernel(Op::multiply, dtype)) {
      const auto floor = operands_of(a, Op::maximum);
      const Bytecode::Call* gate = uses.private_call(b, sigmoid_kernel(dtype));
      if (floor && gate != nullptr)
        call = {
            floored_gate_kernel(dtype), call.result, {(*floor)[0], (*floor)[1], gate->operands[0]}};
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
    fuse_calls(bytecode, arithmetic_kernel(Op::minimum, dtype),
               arithmetic_kernel(Op::maximum, dtype), clamp_kernel(dtype));
    const TileKernel multiply = arithmetic_kernel(Op::multiply, dtype);
    fuse_calls(bytecode, multiply, arithmetic_kernel(Op::add, dtype),
               multiply_then_add_kernel(dtype));
    for (const Op first : {Op::negative, Op::subtract, Op::maximum, Op::multiply}) {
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

/// What a call compares, if it is a comparison.
std::optional<std::pair<Op, DType>> comparison_of(const Bytecode::Call* call) {
  static const auto known = [] {
    std::unordered_map<TileKernel, std::pair<Op, DType>> kernels;
    for (const Op op : {Op::equal, Op::not_equal, Op::less, Op::less_equal}) {
      for (const DType dtype : {float32, float64, int32, uint32, int64, uint64, int8, uint8})
        kernels.emplace(arithmetic_kernel(op, dtype), std::pair(op, dtype));
    }
    return kernels;
  }();
  const auto found = call != nullptr ? known.find(call->kernel) : known.end();
  return found != known.end() ? std::optional(found->second) : std::nullopt;
}

/// Lets a `where` make its own comparison, whose truth values then never leave the processor.
void fuse_selects(Bytecode& bytecode) {
  DefUse uses(bytecode);
  for (Bytecode::Call& call : bytecode.calls) {
    const auto [condition, chosen, otherwise] = call.operands;
    const Bytecode::Call* test = uses.definition(condition);
    const auto comparison = comparison_of(test);
    if (!comparison || call.kernel != arithmetic_kernel(Op::where, comparison->second)) continue;
    call.extend().wide = select_kernel(comparison->first, comparison->second);
    call.operands = {test->operands[0], test->operands[1], chosen};
    call.extend().fourth = otherwise;
  }
  eliminate_dead_calls(bytecode);
}

/// Fuses multiply_high(a, b) ^ c ^ d, in which random numbers spend most of their time.
void fuse_high_products(Bytecode& bytecode) {
  DefUse uses(bytecode);
  const TileKernel bit_xor = arithmetic_kernel(Op::bit_xor, uint32);
  const TileKernel multiply_high = arithmetic_kernel(Op::multiply_high, uint32);
  for (Bytecode::Call& call : bytecode.calls) {
    const Bytecode::Call* inner =
        call.kernel == bit_xor ? uses.private_call(call.operands[0], bit_xor) : nullptr;
    if (inner == nullptr || inner->is_wide()) continue;
    const Bytecode::Call* product = uses.private_call(inner->operands[0], multiply_high);
    if (product == nullptr) continue;
    call.extend().wide = high_product_xor_kernel();
    call.extend().fourth = call.operands[1];
    call.operands = {product->operands[0], product->operands[1], inner->operands[1]};
  }
  eliminate_dead_calls(bytecode);
}

/// Lets a comparison that is only stored give bytes itself.
void fuse_stores_of_comparisons(Bytecode& bytecode) {
  DefUse uses(bytecode);
  for (Bytecode::Access& store : bytecode.stores) {
    Bytecode::Call* call = uses.definition(store.value);
    const auto comparison = comparison_of(call);
    if (!comparison || store.size != 1 || store.convert == nullptr || uses.is_read(store.value) ||
        call->decides() != 0 ||
        std::ranges::count(bytecode.stores, store.value, &Bytecode::Access::value) > 1) {
      continue;
    }
    call->kernel = compare_to_bytes_kernel(comparison->first, comparison->second);
    store.convert = nullptr;
    store.value_size = 1;
  }
}

std::optional<std::array<int, 3>> direct_inputs_of(const Bytecode& bytecode) {
  const auto is_plain = [](const Bytecode::Access& access) {
    return access.convert == nullptr && access.size == access.element_size;
  };
  if (bytecode.calls.size() != 1 || bytecode.stores.size() != 1 || !is_plain(bytecode.stores[0]) ||
      bytecode.stores[0].value != bytecode.calls[0].result || bytecode.calls[0].is_wide() ||
      bytecode.calls[0].is_series()) {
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

void run_peephole_optimizations(Bytecode& bytecode, OutputUse use) {
  for (const DType dtype : {float32, float64}) fold_redundant_selects(bytecode, dtype);
  eliminate_dead_calls(bytecode);
  for (const DType dtype : {float32, float64}) fuse_sigmoids(bytecode, dtype);
  fuse_pairs(bytecode);
  fuse_series(bytecode);
  eliminate_dead_calls(bytecode);
  mark_branches(bytecode);
  fuse_selects(bytecode);
  fuse_high_products(bytecode);
  if (use == OutputUse::stored) fuse_stores_of_comparisons(bytecode);
  eliminate_dead_uniforms(bytecode);
  bytecode.calls.shrink_to_fit();
  bytecode.direct_inputs = direct_inputs_of(bytecode);
}

}  // namespace plait::detail::cpu
