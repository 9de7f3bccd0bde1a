#include "primitives/attention.hpp"

#include "primitives/backend.hpp"

namespace plait::detail {

std::size_t AttentionForm::operand_count() const {
  return 3 + std::size_t{has_sinks} + std::size_t{has_mask} + std::size_t{has_lengths} +
         2 * std::size_t{is_packed};
}

AttentionOperands::AttentionOperands(const AttentionForm& form, Arrays inputs)
    : is_packed(form.is_packed),
      q(by_heads(*inputs[0])),
      k(by_heads(*inputs[1])),
      v(by_heads(*inputs[2])) {
  std::size_t next = 3;
  const auto take = [&](bool is_there) { return is_there ? inputs[next++] : nullptr; };
  sinks = take(form.has_sinks);
  mask = take(form.has_mask);
  lengths = take(form.has_lengths);
  query_starts = take(is_packed);
  key_starts = take(is_packed);
}

Array AttentionOperands::by_heads(const Array& x) const {
  if (!is_packed) return x;
  return x.with_layout({{1, x.shape[1], x.shape[0], x.shape[2]},
                        {0, x.strides[1], x.strides[0], x.strides[2]},
                        x.offset});
}

void Attention::infer(Arrays inputs, std::size_t which, Array& output) const {
  output.shape = joined({parts}, inputs[0]->shape);
  output.shape.back() = which == 0 ? inputs[2]->shape.back() : 1;
  output.dtype = which == 0 && parts == 1 ? inputs[0]->dtype : float32;
}

void Attention::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.attention(*this, inputs, outputs);
}

void AttentionGradient::infer(Arrays inputs, std::size_t which, Array& output) const {
  output.shape = inputs[which]->shape;
  output.dtype = inputs[which]->dtype;
}

void AttentionGradient::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.attention_gradient(*this, inputs, outputs);
}

}  // namespace plait::detail
