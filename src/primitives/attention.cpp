#include "primitives/attention.hpp"

#include "primitives/backend.hpp"

namespace plait::detail {

AttentionOperands::AttentionOperands(const AttentionForm& form, Arrays inputs)
    : is_packed(form.is_packed),
      q(by_heads(*inputs[0])),
      k(form.is_paged() ? *inputs[1] : by_heads(*inputs[1])),
      v(form.is_paged() ? *inputs[2] : by_heads(*inputs[2])),
      tables(inputs.last(form.score.offsets.size())) {
  const auto find = [&](AttentionOperand name) {
    return form.operands.find(name, inputs.first(inputs.size() - tables.size()));
  };
  sinks = find(AttentionOperand::sinks);
  mask = find(AttentionOperand::mask);
  lengths = find(AttentionOperand::lengths);
  query_starts = find(AttentionOperand::query_starts);
  key_starts = find(AttentionOperand::key_starts);
  page_table = find(AttentionOperand::page_table);
  k_scales = find(AttentionOperand::k_scales);
  v_scales = find(AttentionOperand::v_scales);
  result = find(AttentionOperand::result);
  cotangent = find(AttentionOperand::cotangent);
  statistics = find(AttentionOperand::statistics);
}

Array AttentionOperands::by_heads(const Array& x) const {
  if (!is_packed) return x;
  return x.with_layout({{1, x.shape[1], x.shape[0], x.shape[2]},
                        {0, x.strides[1], x.strides[0], x.strides[2]},
                        x.offset});
}

void Attention::infer(Arrays inputs, std::size_t which, Array& output) const {
  output.shape = joined({splits}, inputs[0]->shape);
  output.shape.back() = which == 0 ? inputs[2]->shape.back() : 2;
  output.dtype = which == 0 && splits == 1 ? inputs[0]->dtype : float32;
}

void Attention::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.attention(*this, inputs, outputs);
}

AttentionGradient::AttentionGradient(const char* function, const AttentionForm& forward)
    : PrimitiveBase(function), form(forward) {
  using enum AttentionOperand;
  for (const AttentionOperand own : {result, cotangent, statistics}) form.operands.add(own);
  form.score = form.score.with_derivative();
}

void AttentionGradient::infer(Arrays inputs, std::size_t which, Array& output) const {
  output.shape = inputs[which]->shape;
  output.dtype = inputs[which]->dtype;
}

void AttentionGradient::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.attention_gradient(*this, inputs, outputs);
}

}  // namespace plait::detail
