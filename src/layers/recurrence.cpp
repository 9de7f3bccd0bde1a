// The time loops of LSTM and GRU. Each is recorded as one step, whose backward pass gathers the
// gates' gradients of all times, so that the weight's is one large product.

#include "layers/recurrence.hpp"

#include "ops/products/fused_matmul.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"
#include "plait/nn.hpp"
#include "plait/operators.hpp"
#include "plait/products.hpp"
#include "transforms/fused.hpp"

namespace plait::detail {
namespace {

Tensors gates_of(const Tensor& sums, std::int64_t count) { return split(sums, count, {-1}); }

/// The gradient of the recurrent weight, from that of its products at each step.
Tensor recurrent_weight_gradient(const Tensor& of_sums, const Tensor& first, const Tensor& hs,
                                 DType dtype) {
  const Tensor before = concat({expand_dims(first, 0), narrow(hs, 0, 0, hs.shape(0) - 1)});
  return ProductCall(of_sums.flatten(0, 1).T(), before.flatten(0, 1), "recurrence")
      .stored()
      .astype(dtype, {.copy = false});
}

/// The weight in x's dtype, with its transpose contiguous, which products of few rows read faster.
Tensor ready_for_steps(const Tensor& weight, DType dtype) {
  return weight.T().astype(dtype, {.copy = false}).contiguous().T();
}

Tensor or_zeros_like(const Tensor& cotangent, const Tensor& like) {
  return cotangent.defined() ? cotangent
                             : broadcast_zeros(like.shape(), like.dtype(), like.device());
}

/// The inputs are projected, h, c, weight_hh and perhaps weight_hr. Gives all h and the last c,
/// and then each step's gates and the c before it.
Tensors lstm_forward(const Tensors& inputs, const Tensor& weight) {
  static const Formula cell("LSTM", [](Value i, Value f, Value g, Value o, Value before) {
    const Value c = mul_add(sigmoid(widen(f)), before, sigmoid(widen(i)) * tanh(widen(g)));
    return Values{cast(sigmoid(widen(o)) * tanh(c), i.dtype()), c};
  });
  Tensor h = inputs[1];
  Tensor c = inputs[2];
  Tensors hs;
  Tensors outputs(2);
  for (const Tensor& projected : unstack(inputs[0])) {
    const Tensor sums = nn::linear(h, weight, {}, {.residual = projected});
    outputs.insert(outputs.end(), {sums, c});
    const Tensors gates = gates_of(sums, 4);
    const Tensors state = cell.bind(gates[0], gates[1], gates[2], gates[3], c).run_all();
    h = hs.emplace_back(inputs.size() > 4 ? nn::linear(state[0], inputs[4]) : state[0]);
    c = state[1];
  }
  outputs[0] = stack(hs);
  outputs[1] = c;
  return outputs;
}

Tensors lstm_composition(const Tensors& inputs) {
  Tensors outputs = lstm_forward(inputs, inputs[3]);
  outputs.resize(2);
  return outputs;
}

Tensors lstm_backward(const Tensors& inputs, const Tensors& outputs, const Tensors& cotangents,
                      const Flags& wanted) {
  static const Formula cell("LSTM", [](Value raw_i, Value raw_f, Value raw_g, Value raw_o,
                                       Value before, Value above, Value later, Value later_c) {
    const Value i = sigmoid(widen(raw_i));
    const Value f = sigmoid(widen(raw_f));
    const Value g = tanh(widen(raw_g));
    const Value o = sigmoid(widen(raw_o));
    const Value squashed = tanh(mul_add(f, before, i * g));
    const Value through_o = (widen(above) + widen(later)) * o;
    const Value of_c = mul_add(through_o, 1 - squashed * squashed, later_c);
    const Value through_i = of_c * i;
    const Value through_f = of_c * f;
    const DType dtype = raw_i.dtype();
    return Values{cast(through_i * g * (1 - i), dtype), cast(through_f * before * (1 - f), dtype),
                  cast(through_i * (1 - g * g), dtype), cast(through_o * squashed * (1 - o), dtype),
                  through_f};
  });
  const Tensor weight = inputs[3].astype(inputs[0].dtype(), {.copy = false});
  const Tensor of_hs = or_zeros_like(cotangents[0], outputs[0]);
  const Tensor of_sums = empty_like(inputs[0]);
  Tensor of_h = or_zeros_like({}, inputs[1]);
  Tensor of_c = or_zeros_like(cotangents[1], inputs[2]);
  for (std::int64_t t = inputs[0].shape(0) - 1; t >= 0; --t) {
    const Tensors gates = gates_of(outputs[2 + 2 * t], 4);
    const Tensor own = of_sums[t];
    Tensors written = gates_of(own, 4);
    written.push_back(empty_like(of_c));
    cell.bind(gates[0], gates[1], gates[2], gates[3], outputs[3 + 2 * t], of_hs[t], of_h, of_c)
        .run_into(written);
    of_c = written.back();
    if (t > 0 || wanted[1]) of_h = matmul(own, weight);
  }
  return {of_sums, of_h, of_c,
          wanted[3] ? recurrent_weight_gradient(of_sums, inputs[1], outputs[0], inputs[3].dtype())
                    : Tensor()};
}

/// The inputs are projected, h, weight_hh and perhaps bias_hh. Gives all h, and then each step's
/// product.
Tensors gru_forward(const Tensors& inputs, const Tensor& weight) {
  static const Formula cell("GRU", [](Value x_r, Value x_z, Value x_n, Value h_r, Value h_z,
                                      Value h_n, Value before) {
    const Value n = tanh(mul_add(sigmoid(widen(x_r) + widen(h_r)), widen(h_n), widen(x_n)));
    return cast(mul_add(sigmoid(widen(x_z) + widen(h_z)), widen(before) - n, n), before.dtype());
  });
  const std::optional<Tensor> bias = inputs.size() > 3 ? std::optional(inputs[3]) : std::nullopt;
  Tensor h = inputs[1];
  Tensors hs;
  Tensors outputs(1);
  for (const Tensor& projected : unstack(inputs[0])) {
    const Tensors x = gates_of(projected, 3);
    const Tensors own = gates_of(outputs.emplace_back(nn::linear(h, weight, bias)), 3);
    h = hs.emplace_back(cell(x[0], x[1], x[2], own[0], own[1], own[2], h));
  }
  outputs[0] = stack(hs);
  return outputs;
}

Tensors gru_backward(const Tensors& inputs, const Tensors& outputs, const Tensors& cotangents,
                     const Flags& wanted) {
  static const Formula cell("GRU", [](Value x_r, Value x_z, Value x_n, Value h_r, Value h_z,
                                      Value h_n, Value before, Value above, Value later) {
    const Value r = sigmoid(widen(x_r) + widen(h_r));
    const Value z = sigmoid(widen(x_z) + widen(h_z));
    const Value n = tanh(mul_add(r, widen(h_n), widen(x_n)));
    const Value of_h = widen(above) + widen(later);
    const Value through_n = of_h * (1 - z);
    const Value of_n = through_n * (1 - n * n);
    const Value of_r = of_n * r * widen(h_n) * (1 - r);
    const Value of_z = through_n * z * (widen(before) - n);
    Values results{of_r, of_z, of_n, of_r, of_z, of_n * r, of_h * z};
    for (Value& result : results) result = cast(result, before.dtype());
    return results;
  });
  const Tensor weight = inputs[2].astype(inputs[0].dtype(), {.copy = false});
  const Tensor of_projected = empty_like(inputs[0]);
  const Tensor of_sums = empty_like(inputs[0]);
  Tensor of_h = or_zeros_like({}, inputs[1]);
  for (std::int64_t t = inputs[0].shape(0) - 1; t >= 0; --t) {
    const Tensors x = gates_of(inputs[0][t], 3);
    const Tensors own = gates_of(outputs[1 + t], 3);
    Tensors written = gates_of(of_projected[t], 3);
    std::ranges::move(gates_of(of_sums[t], 3), std::back_inserter(written));
    written.push_back(empty_like(of_h));
    cell.bind(x[0], x[1], x[2], own[0], own[1], own[2], t > 0 ? outputs[0][t - 1] : inputs[1],
              cotangents[0][t], of_h)
        .run_into(written);
    if (t > 0 || wanted[1])
      of_h = nn::linear(of_sums[t], weight.T(), {}, {.residual = written.back()});
  }
  Tensors gradients{of_projected, of_h, Tensor()};
  if (wanted[2])
    gradients[2] = recurrent_weight_gradient(of_sums, inputs[1], outputs[0], inputs[2].dtype());
  if (inputs.size() > 3) {
    const Tensor total = of_sums.sum({.axis = {0, 1}, .dtype = compute_type(of_sums.dtype())});
    gradients.push_back(total.astype(inputs[3].dtype(), {.copy = false}));
  }
  return gradients;
}

}  // namespace

Tensors lstm_steps(const Tensor& projected, const Tensor& h, const Tensor& c,
                   const Tensor& weight_hh, const std::optional<Tensor>& weight_hr) {
  static const Fused fused{.function = "LSTM",
                           .composition = lstm_composition,
                           .forward =
                               [](const Tensors& inputs) {
                                 return lstm_forward(inputs,
                                                     ready_for_steps(inputs[3], inputs[0].dtype()));
                               },
                           .backward = lstm_backward,
                           .result_count = 2,
                           .saved = Fused::Saved::all};
  if (weight_hr) return lstm_composition({projected, h, c, weight_hh, *weight_hr});
  return fused({projected, h, c, weight_hh});
}

Tensor gru_steps(const Tensor& projected, const Tensor& h, const Tensor& weight_hh,
                 const std::optional<Tensor>& bias_hh) {
  static const Fused fused{
      .function = "GRU",
      .composition =
          [](const Tensors& inputs) { return Tensors{gru_forward(inputs, inputs[2])[0]}; },
      .forward =
          [](const Tensors& inputs) {
            return gru_forward(inputs, ready_for_steps(inputs[2], inputs[0].dtype()));
          },
      .backward = gru_backward,
      .saved = Fused::Saved::all};
  Tensors inputs{projected, h, weight_hh};
  if (bias_hh) inputs.push_back(*bias_hh);
  return fused(inputs)[0];
}

}  // namespace plait::detail
