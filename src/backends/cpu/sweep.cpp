#include "backends/cpu/sweep.hpp"

#include <algorithm>

namespace plait::detail::cpu {
namespace {

using Use = RowStages::Use;

constexpr std::int64_t tile = Plan::register_bytes / sizeof(float);

bool is_narrow(DType dtype) { return dtype == float16 || dtype == bfloat16; }

/// Reads a stage's program from its outputs backwards, taking off one operation after another.
class Matcher {
 public:
  Matcher(const RowStages::Stage& stage, std::span<const RowSlot> slots)
      : stage_(stage), code_(*stage.program), slots_(slots) {}

  std::optional<Sweep::Form> run() {
    const RowStages::Result& last = stage_.results.back();
    const std::size_t stores = stage_.results.front().use == Use::store ? 1 : 0;
    const bool reduces = last.use == Use::row_sum || last.use == Use::row_max;
    if (stage_.is_per_row || stage_.results.size() != stores + (reduces ? 1 : 0)) return {};
    int stored = -1;
    if (stores > 0) {
      form_.stored = &slots_[stage_.results.front().slot];
      if (!is_line(*form_.stored)) return {};
      stored = before_narrowing(code_.outputs.front().value);
    }
    const bool matches = reduces ? match_reduction(last, stored) : match_scaled(stored);
    return matches ? std::optional(form_) : std::nullopt;
  }

 private:
  static bool is_line(const RowSlot& slot) {
    return slot.column_step == 1 && (slot.array->dtype == float32 || is_narrow(slot.array->dtype));
  }

  /// The instruction of a value if it is `op` in `float32`, or else null.
  const Instruction* as(int value, Op op) const {
    const Instruction& instruction = code_.instructions[value];
    return instruction.op == op && instruction.dtype == float32 ? &instruction : nullptr;
  }

  int before_narrowing(int value) const {
    const auto& [op, dtype, args, immediate] = code_.instructions[value];
    const bool narrows = (op == Op::cast || op == Op::convert) && is_narrow(dtype);
    return narrows && code_.instructions[args[0]].dtype == float32 ? args[0] : value;
  }

  /// The slot that a value is read from, perhaps widened, or null.
  const RowSlot* source_of(int value) const {
    if (const Instruction* widened = as(value, Op::convert)) value = widened->args[0];
    const Instruction& instruction = code_.instructions[value];
    return instruction.op == Op::input ? &slots_[stage_.sources[instruction.immediate]] : nullptr;
  }

  const RowSlot* line_of(int value) const {
    const RowSlot* slot = source_of(value);
    return slot != nullptr && is_line(*slot) ? slot : nullptr;
  }

  const RowSlot* number_of(int value) const {
    const RowSlot* slot = source_of(value);
    return slot != nullptr && slot->column_step == 0 && slot->array->dtype == float32 ? slot
                                                                                      : nullptr;
  }

  /// If the value is `op` of something and a number, sets `number` and gives that something.
  int without(int value, Op op, const RowSlot*& number) const {
    const Instruction* instruction = as(value, op);
    number = instruction == nullptr ? nullptr : number_of(instruction->args[1]);
    return number == nullptr ? value : instruction->args[0];
  }

  bool match_sum(int value) {
    const Instruction* sum = as(value, Op::add);
    form_.first = line_of(sum == nullptr ? value : sum->args[0]);
    if (sum != nullptr) form_.second = line_of(sum->args[1]);
    return form_.first != nullptr && (sum == nullptr || form_.second != nullptr);
  }

  bool match_scaled(int value) {
    form_.kind = SweepKind::scaled;
    if (const Instruction* affine = as(value, Op::mul_add)) {
      form_.weight = line_of(affine->args[1]);
      form_.bias = line_of(affine->args[2]);
      if (form_.weight == nullptr || form_.bias == nullptr) return false;
      value = affine->args[0];
    } else if (const Instruction* product = as(value, Op::multiply)) {
      form_.weight = line_of(product->args[1]);
      if (form_.weight != nullptr) value = product->args[0];
    }
    value = without(value, Op::multiply, form_.scale);
    return form_.scale != nullptr && match_sum(without(value, Op::subtract, form_.centre));
  }

  bool match_reduction(const RowStages::Result& result, int stored) {
    form_.reduced = &slots_[result.slot];
    if (form_.reduced->array->dtype != float32) return false;
    const int term = code_.outputs[result.output].value;
    const Instruction* exponential = as(term, Op::exp);
    int deviation = term;
    if (result.use == Use::row_max) {
      form_.kind = SweepKind::peak;
    } else if (result.is_product) {
      form_.kind = SweepKind::squares;
      if (code_.outputs[result.output + 1].value != term) return false;
    } else if (exponential != nullptr) {
      form_.kind = SweepKind::exponentials;
      deviation = exponential->args[0];
    }
    const int sum = without(deviation, Op::subtract, form_.centre);
    return match_sum(sum) &&
           (stored < 0 || stored == (form_.kind == SweepKind::exponentials ? term : sum));
  }

  const RowStages::Stage& stage_;
  const Code& code_;
  std::span<const RowSlot> slots_;
  Sweep::Form form_;
};

bool has_narrow_floats(const Sweep::Form& form) {
  return std::ranges::any_of(
      std::array{form.first, form.second, form.weight, form.bias, form.stored},
      [](const RowSlot* slot) { return slot != nullptr && is_narrow(slot->array->dtype); });
}

SweepOperands::Line line_at(const RowSlot* slot, std::int64_t row, std::int64_t column = 0) {
  if (slot == nullptr) return {};
  return {slot->at(row, column), slot->array->dtype};
}

float number_at(const RowSlot* slot, std::int64_t row, float otherwise) {
  return slot == nullptr ? otherwise : *reinterpret_cast<const float*>(slot->at(row));
}

}  // namespace

std::optional<Sweep::Form> Sweep::form_of(const RowStages::Stage& stage,
                                          std::span<const RowSlot> slots) {
  return Matcher(stage, slots).run();
}

Sweep::Sweep(const Form& form, std::int64_t width, Lookahead& lookahead)
    : form_(form),
      width_(width),
      lookahead_(lookahead),
      kernel_(sweep_kernel(form.kind, has_narrow_floats(form))),
      fold_(fold_kernel(form.kind == SweepKind::peak ? Op::maximum : Op::add, float32)),
      streaming_copy_(form.stored != nullptr && form.stored->is_streamed ? streaming_copy_kernel()
                                                                         : nullptr),
      tile_totals_(ceil_div(width, tile), 0.0F) {}

float Sweep::run_tile(const SweepOperands& operands, std::int64_t row, std::int64_t start) const {
  const std::int64_t n = std::min(tile, width_ - start);
  const SweepOperands::Line results = line_at(form_.stored, row, start);
  if (streaming_copy_ == nullptr) return kernel_(operands, start, n, results, false);
  if (results.dtype == float32 &&
      reinterpret_cast<std::uintptr_t>(results.data) % cache_line == 0) {
    return kernel_(operands, start, n, results, true);
  }
  alignas(cache_line) std::byte staging[Plan::register_bytes];
  const float total = kernel_(operands, start, n, {staging, results.dtype}, false);
  streaming_copy_(results.data, staging, nullptr, nullptr, n * form_.stored->itemsize);
  return total;
}

void Sweep::run(std::int64_t rows) {
  const std::int64_t tiles = std::ssize(tile_totals_);
  for (std::int64_t row = 0; row < rows; ++row) {
    const SweepOperands operands{line_at(form_.first, row),       line_at(form_.second, row),
                                 line_at(form_.weight, row),      line_at(form_.bias, row),
                                 number_at(form_.centre, row, 0), number_at(form_.scale, row, 1)};
    for (std::int64_t i = 0; i < tiles; ++i) {
      lookahead_.advance();
      tile_totals_[i] = run_tile(operands, row, i * tile);
    }
    if (form_.reduced == nullptr) continue;
    auto* total = reinterpret_cast<float*>(form_.reduced->at(row));
    *total = tile_totals_[0];
    if (tiles > 1) fold_(total, tile_totals_.data(), nullptr, nullptr, tiles);
  }
}

}  // namespace plait::detail::cpu
