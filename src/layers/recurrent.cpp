// `LSTM` and `GRU`: their parameters, layers and directions.

#include "core/dtype.hpp"
#include "layers/parameters.hpp"
#include "layers/recurrence.hpp"
#include "nn/checks.hpp"
#include "plait/index.hpp"
#include "plait/layers.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"

namespace plait::nn {

using detail::fail;

namespace {

/// One layer in one direction, on x [steps, batch, width]. Gives h at each step and, if the state
/// has two parts, the last c.
Tensors run_cell(const Recurrent::Cell& cell, const Tensor& x, const Tensors& state) {
  if (state.size() == 1) {
    return {detail::gru_steps(linear(x, cell.weight_ih, cell.bias_ih), state[0], cell.weight_hh,
                              cell.bias_hh)};
  }
  std::optional<Tensor> bias = cell.bias_ih ? cell.bias_ih : cell.bias_hh;
  if (cell.bias_ih && cell.bias_hh) bias = *cell.bias_ih + *cell.bias_hh;
  return detail::lstm_steps(linear(x, cell.weight_ih, bias), state[0],
                            state[1].astype(detail::compute_type(x.dtype()), {.copy = false}),
                            cell.weight_hh, cell.weight_hr);
}

}  // namespace

Recurrent::Recurrent(std::int64_t input_size, std::int64_t hidden_size, std::int64_t gates,
                     const RecurrentOptions& options, const char* function)
    : num_layers_(options.num_layers),
      batch_first_(options.batch_first),
      dropout_(options.dropout),
      bidirectional_(options.bidirectional) {
  detail::require_at_least(input_size, 1, "input_size", function);
  detail::require_at_least(hidden_size, 1, "hidden_size", function);
  detail::require_at_least(num_layers_, 1, "num_layers", function);
  detail::require_at_least(options.proj_size, 0, "proj_size", function);
  detail::require_probability(dropout_, "dropout", function);
  const detail::ParameterMaker make(options, function);
  const auto draw = [&](const Shape& shape) { return make.uniform(shape, hidden_size); };
  const std::int64_t directions = bidirectional_ ? 2 : 1;
  const std::int64_t width = options.proj_size > 0 ? options.proj_size : hidden_size;
  for (std::int64_t i = 0; i < num_layers_ * directions; ++i) {
    Cell& cell = cells.emplace_back();
    cell.weight_ih = draw({gates * hidden_size, i < directions ? input_size : directions * width});
    cell.weight_hh = draw({gates * hidden_size, width});
    if (options.bias) cell.bias_ih = draw({gates * hidden_size});
    if (options.bias) cell.bias_hh = draw({gates * hidden_size});
    if (options.proj_size > 0) cell.weight_hr = draw({width, hidden_size});
  }
}

void Recurrent::visit(const Visitor& v) {
  v("num_layers", num_layers_);
  v("batch_first", batch_first_);
  v("dropout", dropout_);
  v("bidirectional", bidirectional_);
  const std::int64_t directions = bidirectional_ ? 2 : 1;
  for (std::int64_t i = 0; i < num_layers_ * directions; ++i) {
    // A visitor that fills an empty layer has only just set their number.
    Cell& cell = i < std::ssize(cells) ? cells[i] : cells.emplace_back();
    const std::string suffix =
        "_l" + std::to_string(i / directions) + (i % directions == 1 ? "_reverse" : "");
    v("weight_ih" + suffix, cell.weight_ih);
    v("weight_hh" + suffix, cell.weight_hh);
    v("bias_ih" + suffix, cell.bias_ih);
    v("bias_hh" + suffix, cell.bias_hh);
    v("weight_hr" + suffix, cell.weight_hr);
  }
}

std::vector<Tensor> Recurrent::run(const Tensor& x, const std::vector<std::optional<Tensor>>& state,
                                   const char* function) const {
  detail::require_floating(x, "x", function);
  const std::int64_t directions = bidirectional_ ? 2 : 1;
  if (cells.empty() || std::ssize(cells) != num_layers_ * directions)
    fail<ValueError>(function, "the layer has ", cells.size(), " cells for ", num_layers_,
                     " layers");
  const bool is_batched = x.ndim() == 3;
  const std::int64_t input_size = cells[0].weight_ih.shape(-1);
  if ((!is_batched && x.ndim() != 2) || x.shape(-1) != input_size ||
      x.shape(is_batched && batch_first_ ? 1 : 0) == 0) {
    fail<ValueError>(function, "x is ", x.shape(), " but must be ",
                     batch_first_ ? "[batch, steps, " : "[steps, batch, ", input_size,
                     "], or that without the batch, with at least one step");
  }
  Tensor sequence = !is_batched ? expand_dims(x, 1) : batch_first_ ? x.transpose(0, 1) : x;

  Tensors first;
  for (const std::optional<Tensor>& given : state) {
    const Tensor& weight = cells[0].weight_hh;
    const std::int64_t width = first.empty() ? weight.shape(1) : weight.shape(0) / 4;
    const Shape shape{std::ssize(cells), sequence.shape(1), width};
    detail::require_shape(given, is_batched ? shape : Shape{shape[0], width},
                          first.empty() ? "h" : "c", function);
    first.push_back(given ? given->astype(x.dtype(), {.copy = false}).reshape(shape)
                          : zeros(shape, {x.dtype(), x.device()}));
  }

  std::vector<Tensors> last(state.size());
  for (std::int64_t layer = 0; layer < num_layers_; ++layer) {
    if (layer > 0 && dropout_ > 0) sequence = dropout(sequence, dropout_, {.training = training()});
    Tensors sides;
    for (std::int64_t i = layer * directions; i < (layer + 1) * directions; ++i) {
      const auto in_order = [&](const Tensor& y) { return i % directions == 1 ? flip(y, {0}) : y; };
      Tensors own;
      for (const Tensor& part : first) own.push_back(part[i]);
      const Tensors results = run_cell(cells[i], in_order(sequence), own);
      sides.push_back(in_order(results[0]));
      last[0].push_back(results[0][-1]);
      if (results.size() > 1) last[1].push_back(results[1].astype(x.dtype(), {.copy = false}));
    }
    sequence = bidirectional_ ? concat(sides, {-1}) : sides[0];
  }

  Tensors results{is_batched && batch_first_ ? sequence.transpose(0, 1) : sequence};
  for (const Tensors& part : last) results.push_back(stack(part));
  for (Tensor& result : results) result = is_batched ? result : squeeze(result, 1);
  return results;
}

LSTM::LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options)
    : Recurrent(input_size, hidden_size, 4, options, "LSTM") {}

LSTMResult LSTM::operator()(const Tensor& x, const std::optional<Tensor>& h,
                            const std::optional<Tensor>& c) const {
  const Tensors results = run(x, {h, c}, "LSTM");
  return {results[0], results[1], results[2]};
}

GRU::GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options)
    : Recurrent(input_size, hidden_size, 3, options, "GRU") {
  if (options.proj_size != 0) fail<ValueError>("GRU", "only an LSTM takes proj_size");
}

GRUResult GRU::operator()(const Tensor& x, const std::optional<Tensor>& h) const {
  const Tensors results = run(x, {h}, "GRU");
  return {results[0], results[1]};
}

}  // namespace plait::nn
