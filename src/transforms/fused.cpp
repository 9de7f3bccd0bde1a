#include "transforms/fused.hpp"

#include "ops/kit/map_call.hpp"
#include "ops/kit/rules.hpp"

namespace plait::detail {
namespace {

struct FusedStep final : RecordedStep<FusedStep> {
  explicit FusedStep(const Fused& what) : RecordedStep(what.function), operation(what) {}

  Fused operation;
};

/// A recorded step's composition, as a function of some of its inputs.
class Composition {
 public:
  Composition(const Node& node, Flags varies) : node_(node), varies_(std::move(varies)) {
    for (std::size_t i = 0; i < varies_.size(); ++i) inputs_.push_back(node.input(i));
  }

  const Tensors& inputs() const { return inputs_; }

  /// Of one tensor for each input, those that vary.
  Tensors varying(const Tensors& all) const {
    Tensors some;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (varies_[i]) some.push_back(all[i]);
    }
    return some;
  }

  /// The inverse of `varying`, with the rest from `all`.
  Tensors merged(const Tensors& some, Tensors all) const {
    auto next = some.begin();
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (varies_[i]) all[i] = *next++;
    }
    return all;
  }

  Function function() const {
    return [this](const Tensors& some) {
      return node_.primitive<FusedStep>().operation.composition(merged(some, inputs_));
    };
  }

 private:
  const Node& node_;
  Flags varies_;
  Tensors inputs_;
};

std::size_t first_saved(const Node& node) {
  const Fused& operation = node.primitive<FusedStep>().operation;
  if (operation.saved == Fused::Saved::nothing) return node.output_count();
  return operation.saved == Fused::Saved::extras ? operation.result_count : 0;
}

const struct FusedRules final : Rules {
  void save(Node& node) const override {
    node.save_inputs();
    for (std::size_t i = first_saved(node); i < node.output_count(); ++i) node.save_output(i);
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const Fused& operation = node.primitive<FusedStep>().operation;
    const Composition composition(node, wanted);
    Tensors of_results(cotangents.begin(), cotangents.begin() + operation.result_count);
    if (!is_grad_enabled()) {
      Tensors outputs(first_saved(node));
      while (outputs.size() < node.output_count()) outputs.push_back(node.output(outputs.size()));
      Tensors gradients = operation.backward(composition.inputs(), outputs, of_results, wanted);
      if (!gradients.empty()) return gradients;
    }
    const auto [results, pullback] =
        plait::vjp(composition.function(), composition.varying(composition.inputs()));
    for (std::size_t i = 0; i < of_results.size(); ++i) {
      const Tensor& result = results[i];
      if (!of_results[i].defined())
        of_results[i] = broadcast_zeros(result.shape(), result.dtype(), result.device());
    }
    return composition.merged(pullback(of_results), Tensors(wanted.size()));
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const Flags varies = defined_flags(tangents);
    const Composition composition(node, varies);
    Tensors results = plait::jvp(composition.function(), composition.varying(composition.inputs()),
                                 composition.varying(tangents))
                          .tangent;
    results.resize(node.output_count());
    return results;
  }
} fused_rules;

}  // namespace

Tensors Fused::operator()(const Tensors& inputs) const {
  Tensors outputs = [&] {
    const auto scope = no_grad();
    return forward(inputs);
  }();
  if (is_tracked(inputs_of(inputs))) {
    // A result may be a view of what a kernel wrote, but must own its history.
    for (Tensor& output : outputs) output = output.detach();
    record(FusedStep(*this), fused_rules, inputs_of(inputs), outputs);
  }
  outputs.resize(result_count);
  return outputs;
}

}  // namespace plait::detail
