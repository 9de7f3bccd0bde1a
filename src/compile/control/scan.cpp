// `scan` and `while_loop`: their checks, and checkpointing as a scan of scans.

#include <cmath>

#include "compile/control/loops.hpp"
#include "ops/shape/views.hpp"
#include "plait/control.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace detail::compiler {
namespace {

using HostReads = TracedBody::HostReads;

void check_carry(const Tensors& before, const Tensors& after, const char* function) {
  if (before.size() != after.size())
    fail<ValueError>(function, "the carry has ", before.size(), " tensors, but a step returns ",
                     after.size());
  for (std::size_t i = 0; i < before.size(); ++i)
    check_like(after[i], before[i], function,
               text("after a step, tensor ", i, " of the carry").c_str());
}

std::int64_t length_of(const Tensors& xs, std::optional<std::int64_t> length) {
  if (length && *length < 0) fail<ValueError>("scan", "the length is ", *length);
  for (std::size_t i = 0; i < xs.size(); ++i) {
    if (xs[i].ndim() == 0)
      fail<ValueError>("scan", "tensor ", i, " of xs has no axis to scan along");
    if (xs[i].shape(0) != length.value_or(xs[i].shape(0)))
      fail<ValueError>("scan", "tensor ", i, " of xs has the shape ", xs[i].shape(),
                       ", but the length is ", *length);
    length = xs[i].shape(0);
  }
  if (!length) fail<ValueError>("scan", "needs xs or a length");
  return *length;
}

Tensors slice_models(const Tensors& xs) {
  Tensors models;
  std::ranges::transform(xs, std::back_inserter(models), slice_model);
  return models;
}

/// Runs `form.length` steps as a scan over stretches, each a scan itself. A gradient computes each
/// step of a scan again, so it keeps the carry only between the stretches and within one of them.
Tensors run_in_stretches(const std::shared_ptr<const TracedBody>& body, const LoopForm& form,
                         const Tensors& operands, std::int64_t stretches, std::int64_t steps) {
  const Tensors init = part_of(operands, 0, form.carried);
  Tensors xs = part_of(operands, form.carried, form.sliced);
  for (Tensor& x : xs) x = x.reshape(joined({stretches, steps}, sublist(x.shape(), 1)));
  LoopForm inner = form;
  LoopForm outer = form;
  inner.length = steps;
  outer.length = stretches;
  const auto stretch =
      TracedBody::of([&](const Tensors& given) { return run_loop(body, inner, given); },
                     chained(init, slice_models(xs)), 0, HostReads::lifted, "scan");
  Tensors outputs = run_loop(stretch, outer, chained(init, xs));
  for (Tensor& y : std::span(outputs).subspan(form.carried))
    y = y.reshape(joined({stretches * steps}, sublist(y.shape(), 2)));
  return outputs;
}

Tensors run_checkpointed(const std::shared_ptr<const TracedBody>& body, const LoopForm& form,
                         const Tensors& operands, std::int64_t length) {
  const auto steps = static_cast<std::int64_t>(std::ceil(std::sqrt(length)));
  LoopForm rest = form;
  rest.length = length % steps;
  if (rest.length == 0) return run_in_stretches(body, form, operands, length / steps, steps);

  // The steps that are left over come last.
  const std::int64_t whole = length - length % steps;
  const auto operands_for = [&](Tensors carry, std::int64_t done, std::int64_t count) {
    carry.resize(form.carried);
    for (const Tensor& x : std::span(operands).subspan(form.carried)) {
      const std::int64_t first = form.reverse ? length - done - count : done;
      carry.push_back(
          make_view(x, [&](const Layout& layout) { return layout.sliced(0, first, count); }));
    }
    return carry;
  };
  const Tensors early =
      run_in_stretches(body, form, operands_for(operands, 0, whole), length / steps, steps);
  Tensors outputs = run_loop(body, rest, operands_for(early, whole, length - whole));
  for (std::size_t i = form.carried; i < outputs.size(); ++i)
    outputs[i] = form.reverse ? concat({outputs[i], early[i]}) : concat({early[i], outputs[i]});
  return outputs;
}

}  // namespace
}  // namespace detail::compiler

using namespace detail::compiler;

ScanResult scan(const ScanFunction& f, const Tensors& init, const Tensors& xs,
                const LoopOptions& options) {
  const std::int64_t length = length_of(xs, options.length);
  const std::size_t carried = init.size();
  const auto step = [&](const Tensors& given) {
    const ScanResult result = f(part_of(given, 0, carried), part_of(given, carried, xs.size()));
    check_carry(init, result.carry, "scan");
    return chained(result.carry, result.ys);
  };
  const auto body =
      TracedBody::of(step, chained(init, slice_models(xs)), carried, HostReads::lifted, "scan");
  Tensors operands = chained(init, xs);
  const Tensors placed = chained(operands, body->results());
  for (const Tensor& words : body->take_host_words(length))
    operands.push_back(options.reverse ? flip(words, {.axis = 0}) : words);

  const LoopForm form{carried, operands.size() - carried, length, options.reverse,
                      placed.empty() ? Device() : placed[0].device()};
  const Tensors inputs = body->inputs_for(operands);
  const bool checkpoints =
      options.checkpoint && length > 3 && detail::is_tracked(detail::inputs_of(inputs));
  const Tensors outputs =
      checkpoints ? run_checkpointed(body, form, operands, length) : run_loop(body, form, operands);
  return {part_of(outputs, 0, carried), part_of(outputs, carried, outputs.size() - carried)};
}

std::pair<Tensor, Tensor> scan(const UnaryScanFunction& f, const Tensor& init, const Tensor& xs,
                               const LoopOptions& options) {
  const auto step = [&](const Tensors& carry, const Tensors& x) {
    const auto [next, y] = f(carry[0], x[0]);
    return ScanResult{{next}, {y}};
  };
  const ScanResult result = scan(ScanFunction(step), Tensors{init}, Tensors{xs}, options);
  return {result.carry[0], result.ys[0]};
}

Tensors while_loop(const ScalarFunction& cond, const Function& body, const Tensors& init) {
  constexpr const char* function = "while_loop";
  const auto test = [&] {
    const auto scope = no_grad();
    const auto flag = [&](const Tensors& carry) {
      return Tensors{as_predicate(cond(carry), function, "the condition")};
    };
    return TracedBody::of(flag, init, 0, HostReads::kept, function);
  }();
  const auto continues = [&](const Tensors& carry) {
    return call(test->subplan(), chained(carry, test->captured()), function);
  };
  const auto step = [&](const Tensors& given) {
    const Tensors carry = body(part_of(given, 1, init.size()));
    check_carry(init, carry, function);
    return chained(continues(carry), carry);
  };
  const Tensors models = chained(test->results(), init);
  const auto traced = TracedBody::of(step, models, models.size(), HostReads::kept, function);
  const Tensors outputs =
      run_loop(traced, {.carried = models.size(), .device = models.back().device()},
               chained(continues(init), init));
  return part_of(outputs, 1, init.size());
}

Tensor while_loop(const UnaryFunction& cond, const UnaryFunction& body, const Tensor& init) {
  return while_loop(ScalarFunction([&](const Tensors& x) { return cond(x[0]); }),
                    Function([&](const Tensors& x) { return Tensors{body(x[0])}; }),
                    Tensors{init})[0];
}

}  // namespace plait
