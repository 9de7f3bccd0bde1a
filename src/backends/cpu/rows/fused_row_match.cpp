// Recognizes the fused row kernel's formulas in a stage, by tree pattern matching modulo
// commutativity.
//
// The stage's outputs are first taken apart into products of up to three factors. A backtracking
// search then gives each factor a role that agrees with all the other products. The factors may be
// written in any order and grouping, and the two operands of an addition in either order. A product
// keeps its grouping, so that the loop rounds as the interpreter would.

#include "backends/cpu/rows/fused_row_match.hpp"

#include <algorithm>
#include <utility>

namespace plait::detail::cpu {
namespace {

using Use = RowStages::Use;

/// Stands for a value that is not there, such as the third factor of a product of two.
constexpr int absent = -1;

/// The values that a product multiplies, as (first * second) * third.
using Factors = std::array<int, 3>;

enum class Role : std::uint8_t { none, deviation, scale, coefficient, cotangent, weight };

/// A product in the stage, and the roles that its factors must play, in any order.
struct ProductPattern {
  Factors factors;
  std::array<Role, 3> roles;
  /// Where the form records which of the roles is multiplied last, if there can be three.
  Grouping Groupings::* grouping = nullptr;
};
using ProductPatterns = SmallVector<ProductPattern, 4>;

bool is_narrow(DType dtype) { return dtype == float16 || dtype == bfloat16; }

bool is_float_row(const RowSlot& slot) {
  return slot.column_step == 1 && (slot.array->dtype == float32 || is_narrow(slot.array->dtype));
}

/// Gives an operand its slot. Fails if the slot is null or the operand already has another.
bool assign(const RowSlot*& operand, const RowSlot* slot) {
  if (operand == nullptr) operand = slot;
  return slot != nullptr && operand == slot;
}

/// A row's reduction of the term, or of its product with the factor.
struct Reduction {
  const RowSlot* slot;
  int term;
  int factor;
  bool is_maximum;
};

/// The operands of (first + second) * unit + shift - centre.
struct Deviation {
  bool operator==(const Deviation&) const = default;

  const RowSlot* first = nullptr;
  const RowSlot* second = nullptr;
  const RowSlot* unit = nullptr;
  const RowSlot* shift = nullptr;
  const RowSlot* centre = nullptr;
};

/// What the search has decided so far.
struct Bindings {
  FusedRowForm form;
  Deviation deviation;
  /// Whether a product has been matched without a weight, so that no other may have one.
  bool omits_weight = false;
};

class Matcher {
 public:
  /// The value `framed`, unless absent, is a product that stays one factor: a row times its unit.
  Matcher(const RowStages::Stage& stage, std::span<const RowSlot> slots, int framed)
      : stage_(stage), code_(*stage.program), slots_(slots), framed_(framed) {}

  std::optional<FusedRowForm> run() {
    const auto accepts = [&](const RowStages::Result& result) { return note_result(result); };
    if (!std::ranges::all_of(stage_.results, accepts)) return std::nullopt;
    // The reductions may be written in any order.
    const auto by_slot = [](const Reduction& reduction) { return reduction.slot; };
    std::ranges::sort(reductions_, {}, by_slot);
    do {
      std::ranges::transform(reductions_, start_.form.reduced.begin(), by_slot);
      std::optional form = match_forward();
      if (!form) form = reductions_.empty() ? match_gradient() : match_moments();
      if (form) return form;
    } while (std::ranges::next_permutation(reductions_, {}, by_slot).found);
    return std::nullopt;
  }

 private:
  using enum Role;

  /// The instruction of a value if it is `op` in `float32`, or else null.
  const Instruction* as(int value, Op op) const {
    if (value == absent) return nullptr;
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
    if (value == absent) return nullptr;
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

  std::optional<Deviation> deviation_of(int value) const {
    Deviation found;
    if (const Instruction* difference = as(value, Op::subtract)) {
      if (!assign(found.centre, number_of(difference->args[1]))) return std::nullopt;
      value = difference->args[0];
    }
    if (const Instruction* shifted = as(value, Op::mul_add)) {
      if (!assign(found.unit, number_of(shifted->args[1])) ||
          !assign(found.shift, number_of(shifted->args[2])))
        return std::nullopt;
      value = shifted->args[0];
    } else {
      found.unit = peel(value, Op::multiply, &Matcher::number_of);
    }
    const Instruction* sum = as(value, Op::add);
    if (!assign(found.first, row_of(sum != nullptr ? sum->args[0] : value))) return std::nullopt;
    if (sum == nullptr) return found;
    if (!assign(found.second, row_of(sum->args[1]))) return std::nullopt;
    // Sorting the addends makes both spellings of the sum compare equal.
    if (found.second < found.first) std::swap(found.first, found.second);
    return found;
  }

  /// The factors of a * b, either of which may itself be a product.
  Factors factors_of(int a, int b) const {
    const auto is_product = [&](int value) {
      return as(value, Op::multiply) != nullptr && value != framed_;
    };
    if (!is_product(a) && is_product(b)) std::swap(a, b);
    const Instruction* inner = is_product(a) ? as(a, Op::multiply) : nullptr;
    return inner != nullptr ? Factors{inner->args[0], inner->args[1], b} : Factors{a, absent, b};
  }

  Factors factors_of(int value) const {
    const Instruction* product = as(value, Op::multiply);
    return product != nullptr ? factors_of(product->args[0], product->args[1])
                              : Factors{value, absent, absent};
  }

  /// Notes what the stage stores, reduces or adds to a column sum. Fails if no loop could do that.
  bool note_result(const RowStages::Result& result) {
    FusedRowForm& form = start_.form;
    const RowSlot& slot = slots_[result.slot];
    const int value = code_.outputs[result.output].value;
    const int factor = result.is_product ? code_.outputs[result.output + 1].value : absent;
    if (result.use == Use::store) {
      if (form.stored != nullptr) {
        return is_float_row(slot) && slot.array->dtype == form.stored->array->dtype &&
               before_narrowing(value) == stored_ && assign(form.duplicate, &slot);
      }
      stored_ = before_narrowing(value);
      return is_float_row(slot) && assign(form.stored, &slot);
    }
    if (slot.array->dtype != float32) return false;
    if (result.use != Use::column_sum) {
      reductions_.push_back({&slot, value, factor, result.use == Use::row_max});
      return reductions_.size() <= form.reduced.size();
    }
    if (factor == absent)
      return assign(form.cotangent, row_of(value)) && assign(form.bias_gradient, &slot);
    column_sums_.push_back(
        {factors_of(value, factor), {deviation, scale, cotangent}, &Groupings::weight_gradient});
    return assign(form.weight_gradient, &slot);
  }

  bool bind(Bindings& bindings, Role role, int value) const {
    FusedRowForm& form = bindings.form;
    switch (role) {
      case none:
        return value == absent;
      case scale:
        return assign(form.scale, number_of(value));
      case coefficient:
        return assign(form.coefficient, number_of(value));
      case cotangent:
        return assign(form.cotangent, row_of(value));
      case weight:
        if (value != absent) return !bindings.omits_weight && assign(form.weight, row_of(value));
        bindings.omits_weight = true;
        return form.weight == nullptr;
      default:
        const std::optional found = deviation_of(value);
        if (found && bindings.deviation.first == nullptr) bindings.deviation = *found;
        return found == bindings.deviation;
    }
  }

  /// Searches for roles that suit all of the products, trying each order of each one's factors.
  std::optional<FusedRowForm> solve(const Bindings& bindings,
                                    std::span<const ProductPattern> products) const {
    if (products.empty()) {
      FusedRowForm form = bindings.form;
      form.first = bindings.deviation.first;
      form.second = bindings.deviation.second;
      form.unit = bindings.deviation.unit;
      form.shift = bindings.deviation.shift;
      form.centre = bindings.deviation.centre;
      if (form.unit != nullptr && !has_unit(form.kind)) return std::nullopt;
      if (form.centre != nullptr && !has_centre(form.kind)) return std::nullopt;
      return form;
    }
    const auto& [factors, roles, grouping] = products.front();
    // Factor i plays the role `order[i]`.
    std::array<int, 3> order{0, 1, 2};
    do {
      Bindings tried = bindings;
      const auto binds = [&](int i) { return bind(tried, roles[order[i]], factors[i]); };
      if (!binds(0) || !binds(1) || !binds(2)) continue;
      if (grouping != nullptr && factors[1] != absent) {
        constexpr std::array by_last_role{Grouping::bc_a, Grouping::ac_b, Grouping::ab_c};
        tried.form.groupings.*grouping = by_last_role[order[2]];
      }
      if (const std::optional form = solve(tried, products.subspan(1))) return form;
    } while (std::ranges::next_permutation(order).found);
    return std::nullopt;
  }

  /// Matches the products, and the stage's column sums, as a formula of this kind.
  std::optional<FusedRowForm> match(FusedRowKind kind, const ProductPatterns& products,
                                    const RowSlot* bias = nullptr) const {
    Bindings bindings = start_;
    bindings.form.kind = kind;
    bindings.form.bias = bias;
    ProductPatterns all = products;
    for (const ProductPattern& product : column_sums_) all.push_back(product);
    return solve(bindings, all);
  }

  /// The operand of a value that is `op` of it, or else nothing.
  int operand_of(int value, Op op) const {
    const Instruction* instruction = as(value, op);
    return instruction != nullptr ? instruction->args[0] : absent;
  }

  static ProductPattern lone_deviation(int value) {
    return {{value, absent, absent}, {deviation, none, none}};
  }

  /// The kind whose reductions the stage has, in their present order, and the products in them.
  std::optional<std::pair<FusedRowKind, ProductPatterns>> forward_reductions() const {
    using enum FusedRowKind;
    const auto is_plain = [&](std::size_t i, bool is_maximum) {
      return reductions_[i].factor == absent && reductions_[i].is_maximum == is_maximum;
    };
    const auto [slot, term, factor, is_maximum] = reductions_[0];
    if (reductions_.size() == 3) {
      if (!is_plain(0, false) || !is_plain(1, true) || !is_plain(2, true)) return std::nullopt;
      return {{range,
               {lone_deviation(term), lone_deviation(reductions_[1].term),
                lone_deviation(operand_of(reductions_[2].term, Op::negative))}}};
    }
    const ProductPattern square{{term, factor, absent}, {deviation, deviation, none}};
    if (reductions_.size() == 2) {
      if (!is_plain(1, false)) return std::nullopt;
      return {{variance, {square, lone_deviation(reductions_[1].term)}}};
    }
    if (factor != absent) return {{squares, {square}}};
    const int inner = operand_of(term, is_maximum ? Op::abs : Op::exp);
    if (inner != absent) return {{is_maximum ? magnitude : exponentials, {lone_deviation(inner)}}};
    return {{is_maximum ? row_max : total, {lone_deviation(term)}}};
  }

  std::optional<FusedRowForm> match_forward() const {
    if (has_column_sums()) return std::nullopt;
    if (reductions_.empty()) return match_scaled();
    const std::optional found = forward_reductions();
    const std::optional form = found ? match(found->first, found->second) : std::nullopt;
    if (!form) return std::nullopt;
    const bool stores_its_own = form->kind == FusedRowKind::exponentials
                                    ? stored_ == reductions_[0].term
                                    : deviation_of(stored_) == Deviation{form->first, form->second};
    return stored_ == absent || stores_its_own ? form : std::nullopt;
  }

  std::optional<FusedRowForm> match_scaled() const {
    const Instruction* affine = as(stored_, Op::mul_add);
    const Factors factors =
        affine != nullptr ? factors_of(affine->args[0], affine->args[1]) : factors_of(stored_);
    const RowSlot* bias = affine != nullptr ? row_of(affine->args[2]) : nullptr;
    // The loop adds a bias only together with a weight.
    if (affine != nullptr && (bias == nullptr || factors[1] == absent)) return std::nullopt;
    return match(FusedRowKind::scaled, {{factors, {deviation, scale, weight}, &Groupings::scaled}},
                 bias);
  }

  ProductPattern direct_term(int value) const {
    return {factors_of(value), {cotangent, weight, scale}, &Groupings::direct};
  }

  ProductPattern indirect_term(int value) const {
    return {factors_of(value), {coefficient, none, deviation}};
  }

  std::optional<FusedRowForm> match_moments() const {
    const auto is_product = [](const Reduction& sum) { return sum.factor != absent; };
    if (stored_ != absent || reductions_.size() > 2 ||
        !std::ranges::all_of(reductions_, is_product))
      return std::nullopt;
    const auto factors = [&](std::size_t i) {
      return factors_of(reductions_[i].term, reductions_[i].factor);
    };
    const ProductPattern moment{factors(0), {cotangent, weight, deviation}, &Groupings::moment};
    if (reductions_.size() == 1) return match(FusedRowKind::moment, {moment});
    return match(FusedRowKind::moments,
                 {moment, {factors(1), {cotangent, weight, scale}, &Groupings::direct}});
  }

  /// If `value` is `op` of a row, or of a number, and something else, moves on to the latter and
  /// returns the former's slot.
  const RowSlot* peel(int& value, Op op, const RowSlot* (Matcher::*slot_of)(int) const) const {
    const Instruction* instruction = as(value, op);
    for (int side = 0; instruction != nullptr && side < 2; ++side) {
      if (const RowSlot* slot = (this->*slot_of)(instruction->args[side])) {
        value = instruction->args[1 - side];
        return slot;
      }
    }
    return nullptr;
  }

  std::optional<FusedRowForm> match_gradient() const {
    if (has_column_sums()) return std::nullopt;
    int value = stored_;
    const RowSlot* bias = peel(value, Op::add, &Matcher::row_of);
    const RowSlot* unit = peel(value, Op::multiply, &Matcher::number_of);
    const RowSlot* offset = peel(value, Op::add, &Matcher::number_of);
    const Instruction* sum = as(value, Op::add);
    for (int side = 0; sum != nullptr && side < 2; ++side) {
      const ProductPatterns terms{direct_term(sum->args[side]), indirect_term(sum->args[1 - side])};
      std::optional form = match(FusedRowKind::gradient, terms, bias);
      if (!form || form->unit != unit) continue;
      form->offset = offset;
      return form;
    }
    return std::nullopt;
  }

  bool has_column_sums() const {
    return start_.form.weight_gradient != nullptr || start_.form.bias_gradient != nullptr;
  }

  const RowStages::Stage& stage_;
  const Code& code_;
  std::span<const RowSlot> slots_;
  int framed_;
  /// What the stage's results decide before any search.
  Bindings start_;
  ProductPatterns column_sums_;
  int stored_ = absent;
  SmallVector<Reduction, 4> reductions_;
};

}  // namespace

std::optional<FusedRowForm> FusedRowForm::of(const RowStages::Stage& stage,
                                             std::span<const RowSlot> slots) {
  if (stage.is_per_row) return std::nullopt;
  const auto& instructions = stage.program->instructions;
  for (int framed = absent; framed < std::ssize(instructions); ++framed) {
    if (framed != absent && instructions[framed].op != Op::multiply) continue;
    if (const std::optional form = Matcher(stage, slots, framed).run()) return form;
  }
  return std::nullopt;
}

}  // namespace plait::detail::cpu
