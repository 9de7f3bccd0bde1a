// The CPU's fused row kernel gives the interpreter's bits, so a formula that stopped matching it
// would only get slower. These tests ask which passes it runs.

#include "backends/cpu/rows/map_rows.hpp"
#include "devices.hpp"
#include "dispatch/trace.hpp"
#include "nn/norms.hpp"
#include "ops/kit/row_call.hpp"

namespace plait::detail::cpu {
namespace {

constexpr std::int64_t row_count = 5;
/// This leaves a remainder for every vector width.
constexpr std::int64_t row_width = 77;

Tensor draw_rows(const Shape& shape, DType dtype) {
  return random::normal({.shape = shape}).astype(dtype);
}

/// The passes of all the row maps that `work` runs, such as "squares scaled".
std::string passes_of(const std::function<void()>& work) {
  constexpr std::array names{"total",        "row_max", "magnitude", "range",
                             "exponentials", "squares", "variance",  "scaled",
                             "moment",       "moments", "gradient"};
  const Trace trace([](const Tensor& x) { return x; });
  work();
  const auto arrays_of = [](const Tensors& tensors) {
    std::vector<const Array*> arrays;
    for (const Tensor& x : tensors) arrays.push_back(&array_of(x));
    return arrays;
  };
  std::string passes;
  for (const auto& step : trace.steps()) {
    const auto* map = dynamic_cast<const RowMap*>(step.primitive.get());
    if (map == nullptr) continue;
    for (const auto kind : fused_row_passes(*map, arrays_of(step.inputs), arrays_of(step.outputs)))
      passes +=
          text(passes.empty() ? "" : " ", kind ? names[static_cast<int>(*kind)] : "interpreted");
  }
  return passes;
}

/// A function's results, followed by its gradients for the cotangent.
Tensors results_and_gradients(const Function& f, const Tensors& inputs, const Tensor& cotangent) {
  auto [results, pullback] = vjp(f, inputs);
  for (const Tensor& gradient : pullback(Tensors(results.size(), cotangent)))
    results.push_back(gradient);
  return results;
}

void expect_passes(const Function& f, const Tensors& inputs, const std::string& forward,
                   const std::string& backward) {
  const Tensor cotangent = ones_like(f(inputs)[0]);
  EXPECT_EQ(passes_of([&] { f(inputs); }), forward);
  EXPECT_EQ(passes_of([&] { results_and_gradients(f, inputs, cotangent); }),
            forward + ' ' + backward);
}

class FusedRows : public testing::TestWithParam<DType> {
 protected:
  const Tensor x = draw_rows({row_count, row_width}, GetParam());
  const Tensor y = draw_rows({row_count, row_width}, GetParam());
  const Tensor weight = draw_rows({row_width}, float32);
  const Tensor bias = draw_rows({row_width}, float32);
};
INSTANTIATE_TEST_SUITE_P(DTypes, FusedRows, testing::Values(float32, bfloat16),
                         [](const auto& run) { return text(run.param); });

TEST_P(FusedRows, RunRmsNorm) {
  expect_passes([](const Tensors& in) { return Tensors{nn::rms_norm(in[0])}; }, {x},
                "magnitude squares scaled", "moment gradient");
  expect_passes([](const Tensors& in) { return Tensors{nn::rms_norm(in[0], in[1])}; }, {x, weight},
                "magnitude squares scaled", "moment gradient");
}

TEST_P(FusedRows, RunLayerNorm) {
  expect_passes([](const Tensors& in) { return Tensors{nn::layer_norm(in[0], in[1], in[2])}; },
                {x, weight, bias}, "range variance scaled", "moments gradient");
}

TEST_P(FusedRows, RunNormsOfSums) {
  const auto rms = [](const Tensors& in) {
    const auto [normed, sum] = nn::add_rms_norm(in[0], in[1], in[2]);
    return Tensors{normed, sum};
  };
  expect_passes(rms, {x, y, weight}, "magnitude squares scaled", "moment gradient");
  const auto layer = [](const Tensors& in) {
    const auto [normed, sum] = nn::add_layer_norm(in[0], in[1], in[2], in[3]);
    return Tensors{normed, sum};
  };
  expect_passes(layer, {x, y, weight, bias}, "range variance scaled", "moments gradient");
}

TEST_P(FusedRows, RunSoftmax) {
  expect_passes([](const Tensors& in) { return Tensors{nn::softmax(in[0])}; }, {x},
                "row_max exponentials scaled", "interpreted interpreted");
}

TEST_P(FusedRows, RunCrossEntropy) {
  const Tensor targets = arange(row_count);
  const auto loss = [&](const Tensors& in) { return Tensors{nn::cross_entropy(in[0], targets)}; };
  expect_passes(loss, {x}, "row_max exponentials", "interpreted");
}

/// How `respelled_norm` is written.
struct Spelling {
  /// The order of the deviation, the scale and the weight in their product.
  std::array<int, 3> order;
  /// Whether the other commutative operations have their operands swapped.
  bool is_swapped;
};

/// The first result of `add_rms_norm(x, residual, weight)`, or `layer_norm(x, weight, bias)`.
Tensor respelled_norm(const Tensors& in, bool is_layer_norm, Spelling spelling) {
  Builder builder("norm");
  Values inputs;
  for (const Tensor& input : in) inputs.push_back(widen(builder.input(input.dtype())));
  const Value eps = constant_like(inputs[0], 0.25);
  const Value total = is_layer_norm         ? inputs[0]
                      : spelling.is_swapped ? inputs[1] + inputs[0]
                                            : inputs[0] + inputs[1];
  const Frame frame = is_layer_norm ? Frame::of_row(total, row_width, eps)
                                    : Frame{unit_for(row_max(abs(total)), eps), 0};
  const Value framed = is_layer_norm         ? frame.of_element(total)
                       : spelling.is_swapped ? spread(frame.unit) * total
                                             : total * spread(frame.unit);
  const auto [mean, variance] = mean_and_variance(framed, row_width);
  const Value deviation = is_layer_norm ? framed - spread(mean) : framed;
  const Value scale = inverse_deviation(
      is_layer_norm ? variance : row_sum(framed * framed) / row_width, frame.unit, eps);
  const std::array factors{deviation, spread(scale), inputs[is_layer_norm ? 1 : 2]};
  Value left = factors[spelling.order[0]] * factors[spelling.order[1]];
  Value right = factors[spelling.order[2]];
  if (spelling.is_swapped) std::swap(left, right);
  const Value normed = is_layer_norm ? mul_add(left, right, inputs[2]) : left * right;
  const Program& program = *Program::intern(builder.finish({cast(normed, in[0].dtype())}));
  return map_rows({Map("norm", program, {row_count, row_width}), inputs_of(in)})[0];
}

/// The same elements with gaps between them, which only the interpreter reads.
Tensor with_gaps(const Tensor& x) { return unstack(stack({x, x}, {.axis = -1}), {.axis = -1})[0]; }

TEST_P(FusedRows, RunEveryOrderOfFactorsWithTheInterpretersBits) {
  const Tensor cotangent = draw_rows({row_count, row_width}, GetParam());
  for (const bool is_layer_norm : {false, true}) {
    const Tensors inputs = is_layer_norm ? Tensors{x, weight, bias} : Tensors{x, y, weight};
    Tensors gapped;
    for (const Tensor& input : inputs) gapped.push_back(with_gaps(input));
    const Tensor gapped_cotangent = with_gaps(cotangent);
    std::array order{0, 1, 2};
    do {
      for (const bool is_swapped : {false, true}) {
        SCOPED_TRACE(text(is_layer_norm ? "layer" : "RMS", " norm, order ", order[0], order[1],
                          order[2], ", swapped ", is_swapped));
        const Function f = [&](const Tensors& in) {
          return Tensors{respelled_norm(in, is_layer_norm, {order, is_swapped})};
        };
        if (!is_layer_norm) {
          expect_passes(f, inputs, "magnitude squares scaled", "moment gradient");
        } else {
          expect_passes(f, inputs, "range variance scaled", "moments gradient");
        }
        EXPECT_EQ(passes_of([&] { f(gapped); }).find("scaled"), std::string::npos);
        const Tensors fused = results_and_gradients(f, inputs, cotangent);
        const Tensors interpreted = results_and_gradients(f, gapped, gapped_cotangent);
        for (std::size_t i = 0; i < fused.size(); ++i)
          EXPECT_EQ(numbers(fused[i]), numbers(interpreted[i])) << "result " << i;
      }
    } while (std::ranges::next_permutation(order).found);
  }
}

TEST_P(FusedRows, RunACommutedSoftmaxWithTheSameBits) {
  static const Formula commuted("softmax", [](Value element, Value addend) {
    const Value logit = widen(addend) + widen(element);
    const Value term = exp(logit - spread(row_max(logit)));
    return cast(spread(1 / row_sum(term)) * term, element.dtype());
  });
  EXPECT_EQ(passes_of([&] { map_rows(commuted.bind(x, y)); }), "row_max exponentials scaled");
  EXPECT_EQ(numbers(map_rows(commuted.bind(x, y))[0]), numbers(nn::softmax(x, {.bias = y})));
}

}  // namespace
}  // namespace plait::detail::cpu
