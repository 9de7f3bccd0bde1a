#include "backends/cpu/rows/fused_row_match.hpp"

#include <algorithm>

namespace plait::detail::cpu {
namespace {

using Use = RowStages::Use;

bool is_narrow(DType dtype) { return dtype == float16 || dtype == bfloat16; }

bool is_float_row(const RowSlot& slot) {
  return slot.column_step == 1 && (slot.array->dtype == float32 || is_narrow(slot.array->dtype));
}

/// Gives an operand its slot, unless there is none or the operand has another.
bool assign(const RowSlot*& operand, const RowSlot* slot) {
  if (operand == nullptr) operand = slot;
  return slot != nullptr && operand == slot;
}

/// Reads a stage's program from its outputs backwards, taking off one operation after another.
/// It knows the order in which the formulas and `differentiate` write their operands.
class Matcher {
 public:
  Matcher(const RowStages::Stage& stage, std::span<const RowSlot> slots)
      : stage_(stage), code_(*stage.program), slots_(slots) {}

  std::optional<FusedRowForm> run(bool (Matcher::*match)()) {
    const auto accepts = [&](const RowStages::Result& result) { return match_result(result); };
    if (!std::ranges::all_of(stage_.results, accepts) || !(this->*match)()) return std::nullopt;
    return form_;
  }

  bool match_forward() {
    if (form_.weight_gradient != nullptr || form_.bias_gradient != nullptr) return false;
    if (term_ < 0) return match_scaled(stored_);
    if (factor_ >= 0) {
      form_.kind = FusedRowKind::squares;
      if (factor_ != term_) return false;
    } else if (const Instruction* exponential = as(term_, Op::exp)) {
      const bool is_total = form_.kind == FusedRowKind::total;
      form_.kind = FusedRowKind::exponentials;
      return is_total && match_deviation(exponential->args[0]) && (stored_ < 0 || stored_ == term_);
    }
    return match_deviation(term_) && (stored_ < 0 || stored_ == sum_);
  }

  bool match_backward() {
    if (form_.kind == FusedRowKind::row_max) return false;
    int inner = stored_;
    if (const Instruction* sum = stored_ < 0 ? nullptr : as(stored_, Op::add)) {
      form_.bias = row_of(sum->args[0]);
      if (form_.bias != nullptr) inner = sum->args[1];
    }
    if (factor_ >= 0) {
      form_.kind = FusedRowKind::moments;
      return match_weighted(term_) && match_deviation(factor_) &&
             (inner < 0 || match_direct(inner));
    }
    if (inner < 0 || (term_ >= 0 && term_ != inner)) return false;
    form_.kind = FusedRowKind::gradient;
    const Instruction* sum = as(inner, Op::add);
    if (sum == nullptr) return match_indirect(inner) && form_.cotangent == nullptr;
    return match_direct(sum->args[0]) && match_indirect(sum->args[1]);
  }

 private:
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

  const RowSlot* row_of(int value) const {
    const RowSlot* slot = source_of(value);
    return slot != nullptr && is_float_row(*slot) ? slot : nullptr;
  }

  const RowSlot* number_of(int value) const {
    const RowSlot* slot = source_of(value);
    const bool is_number = slot != nullptr && slot->column_step == 0;
    return is_number && slot->array->dtype == float32 ? slot : nullptr;
  }

  /// Notes the values of the store and of the reduction, and matches a column sum.
  bool match_result(const RowStages::Result& result) {
    const RowSlot& slot = slots_[result.slot];
    const int value = code_.outputs[result.output].value;
    const int factor = result.is_product ? code_.outputs[result.output + 1].value : -1;
    if (result.use == Use::store) {
      if (form_.stored != nullptr) {
        return is_float_row(slot) && slot.array->dtype == form_.stored->array->dtype &&
               before_narrowing(value) == stored_ && assign(form_.duplicate, &slot);
      }
      stored_ = before_narrowing(value);
      return is_float_row(slot) && assign(form_.stored, &slot);
    }
    if (slot.array->dtype != float32) return false;
    if (result.use == Use::column_sum) {
      if (!match_cotangent(value)) return false;
      return factor < 0 ? assign(form_.bias_gradient, &slot)
                        : assign(form_.weight_gradient, &slot) && match_normed(factor);
    }
    if (result.use == Use::row_max) form_.kind = FusedRowKind::row_max;
    term_ = value;
    factor_ = factor;
    return assign(form_.reduced, &slot);
  }

  bool match_deviation(int value) {
    if (deviation_ >= 0) return value == deviation_;
    deviation_ = sum_ = value;
    if (const Instruction* difference = as(value, Op::subtract)) {
      if (!assign(form_.centre, number_of(difference->args[1]))) return false;
      sum_ = difference->args[0];
    }
    const Instruction* sum = as(sum_, Op::add);
    if (sum == nullptr) return assign(form_.first, row_of(sum_));
    return assign(form_.first, row_of(sum->args[0])) && assign(form_.second, row_of(sum->args[1]));
  }

  /// deviation * scale
  bool match_normed(int value) {
    const Instruction* product = as(value, Op::multiply);
    return product != nullptr && assign(form_.scale, number_of(product->args[1])) &&
           match_deviation(product->args[0]);
  }

  bool match_scaled(int value) {
    form_.kind = FusedRowKind::scaled;
    if (const Instruction* affine = as(value, Op::mul_add)) {
      return assign(form_.weight, row_of(affine->args[1])) &&
             assign(form_.bias, row_of(affine->args[2])) && match_normed(affine->args[0]);
    }
    const Instruction* product = as(value, Op::multiply);
    const bool has_weight = product != nullptr && assign(form_.weight, row_of(product->args[1]));
    return match_normed(has_weight ? product->args[0] : value);
  }

  bool match_cotangent(int value) { return assign(form_.cotangent, row_of(value)); }

  bool match_weighted(int value) {
    if (weighted_ >= 0) return value == weighted_;
    weighted_ = value;
    const Instruction* product = as(value, Op::multiply);
    if (product == nullptr) return match_cotangent(value);
    return match_cotangent(product->args[0]) && assign(form_.weight, row_of(product->args[1]));
  }

  /// weighted * scale
  bool match_direct(int value) {
    const Instruction* product = as(value, Op::multiply);
    return product != nullptr && assign(form_.scale, number_of(product->args[1])) &&
           match_weighted(product->args[0]);
  }

  /// coefficient * deviation
  bool match_indirect(int value) {
    const Instruction* product = as(value, Op::multiply);
    return product != nullptr && assign(form_.coefficient, number_of(product->args[0])) &&
           match_deviation(product->args[1]);
  }

  const RowStages::Stage& stage_;
  const Code& code_;
  std::span<const RowSlot> slots_;
  FusedRowForm form_;
  // The numbers of values, or -1. What is reduced is the term, or its product with the factor.
  int stored_ = -1;
  int term_ = -1;
  int factor_ = -1;
  int sum_ = -1;
  int deviation_ = -1;
  int weighted_ = -1;
};

}  // namespace

std::optional<FusedRowForm> FusedRowForm::of(const RowStages::Stage& stage,
                                             std::span<const RowSlot> slots) {
  if (stage.is_per_row) return std::nullopt;
  const std::optional forward = Matcher(stage, slots).run(&Matcher::match_forward);
  return forward ? forward : Matcher(stage, slots).run(&Matcher::match_backward);
}

}  // namespace plait::detail::cpu
