// Special functions are mostly Chebyshev series. Step by step, each term would take two passes over
// a tile and a register of its own, and the registers of one series would fill the L1 cache.

#include "backends/cpu/map/series.hpp"

#include <bit>
#include <unordered_map>

namespace plait::detail::cpu {
namespace {

class SeriesFinder {
 public:
  explicit SeriesFinder(const Bytecode& bytecode) {
    for (const Bytecode::Call& call : bytecode.uniform_calls) calls_.emplace(call.result, &call);
    for (const Bytecode::Call& call : bytecode.calls) calls_.emplace(call.result, &call);
    for (const auto& [value, size, is_scalar, bits] : bytecode.uniforms) {
      if (!is_scalar && size == sizeof(double)) constants_.emplace(value, bits);
    }
  }

  /// The terms of the series in its first operand that the call completes, or none.
  std::vector<double> terms_of(const Bytecode::Call& last) const {
    std::optional<Step> step = step_at(last.result);
    if (!step) return {};
    const int point = step->factor;
    std::vector<double> terms{step->term};
    while (!constants_.contains(step->sum)) {
      const std::optional<Step> before = step_at(step->sum);
      if (!before || before->sum != step->later || !is_twice(before->factor, point)) return {};
      step = before;
      terms.push_back(step->term);
    }
    const auto later = constants_.find(step->later);
    if (later == constants_.end() || later->second != 0) return {};
    terms.push_back(std::bit_cast<double>(constants_.at(step->sum)));
    return terms;
  }

 private:
  /// mul_add(factor, sum, term - later).
  struct Step {
    int factor;
    int sum;
    double term;
    int later;
  };

  const Bytecode::Call* call_at(int value, Op op) const {
    const auto found = calls_.find(value);
    const bool matches = found != calls_.end() && !found->second->is_series() &&
                         found->second->kernel == arithmetic_kernel(op, float64);
    return matches ? found->second : nullptr;
  }

  std::optional<Step> step_at(int value) const {
    const Bytecode::Call* step = call_at(value, Op::mul_add);
    const Bytecode::Call* rest = step ? call_at(step->operands[2], Op::subtract) : nullptr;
    if (rest == nullptr || !constants_.contains(rest->operands[0])) return std::nullopt;
    return Step{step->operands[0], step->operands[1],
                std::bit_cast<double>(constants_.at(rest->operands[0])), rest->operands[1]};
  }

  bool is_twice(int value, int half) const {
    const Bytecode::Call* sum = call_at(value, Op::add);
    return sum != nullptr && sum->operands[0] == half && sum->operands[1] == half;
  }

  std::unordered_map<int, const Bytecode::Call*> calls_;
  /// The bits of each constant of 8 bytes.
  std::unordered_map<int, std::uint64_t> constants_;
};

}  // namespace

void fuse_series(Bytecode& bytecode) {
  const SeriesFinder finder(bytecode);
  for (Bytecode::Call& call : bytecode.calls) {
    std::vector<double> terms = finder.terms_of(call);
    // The first step of a longer series would pass for a series of two terms.
    if (terms.size() <= 2) continue;
    call.extend().series = series_kernel();
    call.operands.fill(call.operands[0]);
    call.extend().terms = std::move(terms);
    if (&call == &bytecode.calls.back()) bytecode.streaming_last_call = nullptr;
  }
}

}  // namespace plait::detail::cpu
