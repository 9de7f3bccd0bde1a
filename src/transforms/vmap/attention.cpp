// The batching rules of attention: the examples become more sequences, or else more heads.

#include <limits>

#include "ir/builder.hpp"
#include "plait/manipulation.hpp"
#include "transforms/vmap/rules.hpp"

namespace plait::detail::batching {
namespace {

/// Attention's operands with the examples folded into one axis.
class FoldedAttention {
 public:
  FoldedAttention(const AttentionForm& form, const BatchedCall& call) : form_(form), call_(call) {
    using enum AttentionOperand;
    const bool heads_vary = any_varies({sinks, k_scales, v_scales});
    const bool keys_vary = any_varies({k, v});
    if (!form.is_packed && !heads_vary && !(form.is_paged() && keys_vary)) return;
    axis_ = head_axis;
    is_possible_ = !any_varies({lengths, query_starts, key_starts, page_table});
    // Next to each other, the examples of a head are part of its GQA group, and need no copy of the
    // keys. A gradient would be summed over that group.
    if (!keys_vary && !any_varies({k_scales, v_scales}) && !form.operands.has(cotangent))
      order_ = Order::inner;
  }

  /// Runs the primitive, whose outputs have `leading` axes before those of q, k or v.
  template <class P>
  Tensors run(P primitive, int leading) const {
    if (!is_possible_) return {};
    Tensors operands;
    for (int name = 0; name <= static_cast<int>(AttentionOperand::statistics); ++name) {
      const auto operand = static_cast<AttentionOperand>(name);
      if (form_.operands.has(operand)) operands.push_back(folded(operand));
    }
    for (std::size_t i = operands.size(); i < call_.inputs.size(); ++i) {
      operands.push_back(call_.inputs[i].tensor.flatten().contiguous());
      if (operands.back().size() > std::numeric_limits<std::int32_t>::max()) return {};
    }
    if (form_.score) primitive.form.score = folded_score();
    if (!is_supported(primitive, operands)) return {};
    Tensors outputs = call_.run(primitive, operands);
    for (Tensor& x : outputs) x = unfold(x, leading + axis_, call_.size, order_);
    return outputs;
  }

 private:
  static constexpr int sequence_axis = 0;
  static constexpr int head_axis = 1;

  bool any_varies(std::initializer_list<AttentionOperand> names) const {
    return std::ranges::any_of(names, [&](AttentionOperand name) {
      return form_.operands.has(name) && call_.varies(form_.operands.index(name));
    });
  }

  /// The axis of an operand that takes the examples, if it has one.
  std::optional<int> axis_of(AttentionOperand name) const {
    using enum AttentionOperand;
    const bool by_heads = axis_ == head_axis;
    const bool shares_keys = by_heads ? order_ == Order::inner : form_.is_paged();
    const auto only_if = [](bool has_axis, int axis) {
      return has_axis ? std::optional(axis) : std::nullopt;
    };
    if (name == k || name == v) return only_if(!shares_keys, axis_);
    if (name == k_scales || name == v_scales) return only_if(!shares_keys, 0);
    if (name == sinks) return only_if(by_heads, 0);
    if (name >= lengths && name <= page_table) return only_if(!by_heads, 0);
    return axis_;
  }

  Tensor folded(AttentionOperand name) const {
    using enum AttentionOperand;
    const std::size_t input = form_.operands.index(name);
    const std::optional<int> axis = axis_of(name);
    if (!axis) return call_.inputs[input].tensor;
    const Tensor x = fold(call_.stacked(input), *axis, order_);
    return name == sinks || name == lengths || name == statistics ? x.contiguous() : x;
  }

  /// The score program, seeing one example's coordinates and its part of each table that varies.
  ScoreProgram folded_score() const {
    const ScoreProgram& score = form_.score;
    ScoreProgram made = score;
    made.scalars = {static_cast<std::uint64_t>(call_.shape_of(0)[axis_]),
                    static_cast<std::uint64_t>(call_.size)};
    for (std::size_t i = form_.operands.size(); i < call_.inputs.size(); ++i)
      made.scalars.push_back(call_.varies(i) ? call_.shape_of(i)[0] : 0);
    const std::size_t added = made.scalars.size();
    for (const std::uint64_t bits : score.scalars) made.scalars.push_back(bits);
    made.program = folded_program(*score.program, added, std::nullopt);
    for (std::size_t i = 0; i < made.offsets.size(); ++i)
      made.offsets[i] = folded_program(*score.offsets[i], added, i);
    return made;
  }

  /// One program of `folded_score`, whose `added` scalars come first. It may be a table's offset.
  const Program* folded_program(const Program& program, std::size_t added,
                                std::optional<std::size_t> table) const {
    Builder builder("attention");
    Values inputs;
    for (const DType dtype : program.inputs) inputs.push_back(builder.input(dtype));
    Values numbers;
    while (numbers.size() < added)
      numbers.push_back(convert(builder.scalar_operand(0, int32), int32));
    const Value& own_size = numbers[0];
    const Value& examples = numbers[1];
    Value& coordinate = inputs[axis_ == head_axis ? ScoreProgram::head : ScoreProgram::sequence];
    const bool is_outer = order_ == Order::outer;
    const Value slow = floor_divide(coordinate, is_outer ? own_size : examples);
    const Value fast = coordinate - slow * (is_outer ? own_size : examples);
    // Kernels may run it past the last coordinate.
    const Value example = is_outer ? minimum(slow, examples - 1) : fast;
    coordinate = is_outer ? fast : slow;

    const Values values = builder.splice(program, inputs);
    Values outputs;
    for (const Code::Output& output : program.outputs) outputs.push_back(values[output.value]);
    if (table) outputs[0] = outputs[0] + example * numbers[2 + *table];
    return Program::intern(builder.finish(outputs));
  }

  const AttentionForm& form_;
  const BatchedCall& call_;
  int axis_ = sequence_axis;
  Order order_ = Order::outer;
  bool is_possible_ = true;
};

}  // namespace

Tensors batch_rule(const Attention& attention, const BatchedCall& call) {
  return FoldedAttention(attention.form, call).run(attention, 1);
}

Tensors batch_rule(const AttentionGradient& gradient, const BatchedCall& call) {
  return FoldedAttention(gradient.form, call).run(gradient, 0);
}

}  // namespace plait::detail::batching
