#include "transforms/autograd_engine.hpp"

#include <set>
#include <utility>

#include "dispatch/hooks.hpp"
#include "dispatch/trace.hpp"
#include "ops/indexing/write.hpp"
#include "ops/kit/gradient_type.hpp"
#include "ops/kit/rules.hpp"
#include "plait/operators.hpp"
#include "platform/interrupt.hpp"
#include "primitives/movement.hpp"
#include "transforms/backward_scope.hpp"
#include "transforms/gradient_sum.hpp"

namespace plait::detail {
namespace {

bool any_defined(const Tensors& tensors) { return std::ranges::any_of(tensors, &Tensor::defined); }

/// Whether nothing else refers to x's storage, and x is all of it.
bool owns_its_storage(const Tensor& x) {
  const std::shared_ptr<TensorImpl>& impl = TensorAccess::handle(x);
  const Array& array = impl->array;
  if (impl.use_count() > 1 || !array.is_contiguous() || array.storage->is_foreign()) return false;
  if (!impl->base) return array.storage.use_count() == 1;
  return impl->base.use_count() == 1 && array.storage.use_count() == 2 &&
         impl->base->array.count() == array.count();
}

void accumulate_in_leaf(Node& leaf, const Tensor& gradient) {
  leaf.with_gradient([&](Tensor& total) {
    if (!total.defined()) {
      total = unshared(gradient);
    } else if (is_grad_enabled() || total.requires_grad()) {
      total = total + gradient;
    } else {
      total += gradient;
    }
  });
  BackwardScope::note_leaf(leaf);
}

/// A rule may leave a gradient unrounded, but not a tangent.
void check_derivative(const Tensor& derivative, const Array& spec, const Node& node,
                      bool is_gradient) {
  const bool is_unrounded = is_gradient && derivative.dtype() == compute_type(spec.dtype);
  if (derivative.shape() != spec.shape || (derivative.dtype() != spec.dtype && !is_unrounded)) {
    fail<Error>(node.primitive().function(), "its derivative rule gave ", derivative.dtype(), ' ',
                derivative.shape(), " for ", spec.dtype, ' ', spec.shape);
  }
}

/// Tracing does no work that could take long, and a pullback keeps what its tracing throws.
void heed_interrupt() {
  if (Trace::current() == nullptr) check_for_interrupt();
}

/// Whether a sum can take the region as a part.
bool is_plain_region(const Layout& region) {
  return region.count() > 0 && !region.may_overlap_itself();
}

}  // namespace

Tensor unshared(const Tensor& derivative) {
  return !derivative.requires_grad() && owns_its_storage(derivative) ? derivative.detach()
                                                                     : derivative.copy();
}

std::vector<Edge> histories_of(const Tensors& tensors, const char* function) {
  std::vector<Edge> edges;
  for (const Tensor& x : tensors) edges.push_back(history_of(x, function));
  return edges;
}

Tensor history_stand_in(const Array& spec, const Edge& history) {
  Tensor x =
      tensor_of({spec.layout(), spec.dtype, std::make_shared<Storage>(Runtime::of(Device()))});
  set_history(x, history);
  return x;
}

Ancestry::Ancestry(const Tensors& results, std::uint64_t since, const char* function) {
  std::set<std::pair<const Node*, std::size_t>> seen;
  std::vector<std::shared_ptr<Node>> waiting;
  const auto visit = [&](const Edge& edge, const Array& spec) {
    const bool is_old = edge && edge.node->sequence() < since;
    if (!edge || !seen.emplace(edge.node.get(), is_old ? edge.output : 0).second) return;
    if (!is_old) return waiting.push_back(edge.node);
    inputs.push_back(history_stand_in(spec, edge));
  };
  for (const Tensor& result : results) visit(history_of(result, function), array_of(result));
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
  for (std::size_t i = 0; i < waiting.size(); ++i) {
    const Node& node = *waiting[i];
    is_spent = is_spent || node.is_released();
    for (std::size_t k = 0; k < node.edges().size(); ++k)
      visit(node.edges()[k], node.input_spec(k));
  }
}

Subgraph::Subgraph(std::vector<Edge> results) : results_(std::move(results)) {
  collect();
  number_nodes();
}

Subgraph::Subgraph(std::vector<Edge> results, std::vector<Edge> sources, std::uint64_t since)
    : results_(std::move(results)), sources_(std::move(sources)), since_(since) {
  for (const Edge& source : sources_) source_nodes_.insert(source.node.get());
  collect();

  std::unordered_set<const Node*> dependent = source_nodes_;
  const auto is_dependent = [&](const Edge& edge) { return dependent.contains(edge.node.get()); };
  for (const Node* node : nodes_) {
    if (std::ranges::any_of(node->edges(), is_dependent)) dependent.insert(node);
    if (node->is_leaf()) reaches_outside_ = true;
  }
  std::erase_if(nodes_, [&](const Node* node) { return !dependent.contains(node); });
  number_nodes();
}

void Subgraph::collect() {
  std::unordered_set<const Node*> seen;
  const auto visit = [&](const Edge& edge) {
    if (!edge) return;
    if (edge.node->sequence() < since_ && !is_source(edge.node.get())) {
      reaches_outside_ = true;
    } else if (seen.insert(edge.node.get()).second) {
      nodes_.push_back(edge.node.get());
    }
  };
  std::ranges::for_each(results_, visit);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    if (nodes_[i]->sequence() >= since_) std::ranges::for_each(nodes_[i]->edges(), visit);
  }
  std::ranges::sort(nodes_, {}, &Node::sequence);
}

void Subgraph::number_nodes() {
  positions_.reserve(nodes_.size());
  for (const Node* node : nodes_) positions_.emplace(node, std::ssize(positions_));
}

std::ptrdiff_t Subgraph::position_of(const Edge& edge) const {
  const auto found = positions_.find(edge.node.get());
  return found == positions_.end() ? -1 : found->second;
}

std::vector<int> Subgraph::count_uses() const {
  std::vector<int> uses(nodes_.size(), 0);
  for (const Node* node : nodes_) {
    for (const Edge& edge : node->edges()) {
      if (const std::ptrdiff_t at = position_of(edge); at >= 0) ++uses[at];
    }
  }
  return uses;
}

class Subgraph::ReversePass {
 public:
  ReversePass(const Subgraph& graph, bool is_separable)
      : graph_(graph),
        is_separable_(is_separable),
        pending_(graph.nodes_.size()),
        origins_(is_separable ? graph.nodes_.size() : 0),
        uses_(graph.count_uses()) {}

  /// Only a separable pass has them, and only for edges inside.
  Origins& origins_of(const Edge& edge) {
    std::vector<Origins>& all = origins_[graph_.position_of(edge)];
    all.resize(edge.node->output_count());
    return all[edge.output];
  }

  GradientSum& sum_for(const Edge& edge, const Array& spec) {
    return sum_at(graph_.position_of(edge), edge, spec);
  }

  GradientSum& sum_at(std::ptrdiff_t at, const Edge& edge, const Array& spec) {
    std::vector<GradientSum>& sums = pending_[at];
    sums.resize(edge.node->output_count());
    sums[edge.output].describe(spec);
    return sums[edge.output];
  }

  /// The whole gradients of a node's outputs, or none at all.
  Tensors take(std::ptrdiff_t at) {
    Node& node = *graph_.nodes_[at];
    // Only views and casts take a gradient that is not rounded, and they have one output.
    const bool rounds =
        node.is_leaf() || graph_.is_source(&node) ||
        gradient_type(&node, node.output_spec(0).dtype) == node.output_spec(0).dtype;
    Tensors gradients;
    for (GradientSum& sum : std::exchange(pending_[at], {})) gradients.push_back(sum.take(rounds));
    const std::shared_ptr<Hooks> hooks = hooks_of(node);
    for (std::size_t i = 0; hooks && i < gradients.size(); ++i) {
      if (!gradients[i].defined()) continue;
      const Tensor shown =
          rounds ? gradients[i] : gradients[i].astype(node.output_spec(i).dtype, {.copy = false});
      const Tensor result = hooks->apply(i, shown);
      if (&impl_of(result) != &impl_of(shown)) gradients[i] = result;
    }
    return gradients;
  }

  void visit(std::ptrdiff_t at, bool release) {
    Node& node = *graph_.nodes_[at];
    if (graph_.is_source(&node)) return;
    if (node.is_leaf()) {
      if (const Tensors whole = take(at); !whole.empty()) accumulate_in_leaf(node, whole[0]);
      return;
    }
    Flags wanted;
    Dims positions;
    for (const Edge& edge : node.edges()) {
      positions.push_back(graph_.position_of(edge));
      wanted.push_back(positions.back() >= 0);
    }
    Tensors gradients;
    const bool is_in_place = pull_back_in_place(at, wanted, gradients);
    if (!is_in_place) gradients = pull_back(at, take(at), wanted, positions);
    if (is_separable_ && node.output_count() == 1) {
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        if (wanted[i] && (gradients[i].defined() || (is_in_place && i == 0)))
          pass_origins(at, 0, i);
      }
    }
    if (is_separable_) origins_[at].clear();
    if (release) node.release();

    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (!wanted[i]) continue;
      const Edge& edge = node.edges()[i];
      const std::ptrdiff_t next = positions[i];
      if (gradients[i].defined()) {
        check_derivative(gradients[i], node.input_spec(i), node, true);
        sum_at(next, edge, node.input_spec(i)).add(std::move(gradients[i]));
      }
      // A leaf gets its gradient as soon as that is complete, so that its listeners can start
      // early.
      if (--uses_[next] == 0 && edge.node->is_leaf()) visit(next, release);
    }
  }

 private:
  /// An older source gets only part of its gradient here. The outer pass, which asked for it, calls
  /// its hooks.
  std::shared_ptr<Hooks> hooks_of(Node& node) const {
    return node.sequence() < graph_.since_ ? nullptr : node.hooks(false);
  }

  /// The inputs whose gradients end the pass, with no other term to be added to them.
  Flags kept_inputs(const Dims& positions) const {
    Flags kept;
    for (const std::ptrdiff_t at : positions) {
      const bool is_end =
          at >= 0 && (graph_.nodes_[at]->is_leaf() || graph_.is_source(graph_.nodes_[at]));
      kept.push_back(is_end && uses_[at] == 1 && pending_[at].empty());
    }
    return kept;
  }

  void pass_origins(std::ptrdiff_t at, std::size_t output, std::size_t input) {
    const Origins& own = origins_[at][output];
    origins_of(graph_.nodes_[at]->edges()[input]).insert(own.begin(), own.end());
  }

  Tensors pull_back_each(std::ptrdiff_t at, const Tensors& cotangents, const Flags& wanted) {
    const Node& node = *graph_.nodes_[at];
    Tensors totals(wanted.size());
    for (std::size_t output = 0; output < cotangents.size(); ++output) {
      if (!cotangents[output].defined()) continue;
      Tensors only(cotangents.size());
      only[output] = cotangents[output];
      const Tensors terms = node.rules().vjp(node, only, wanted);
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        if (!wanted[i] || !terms[i].defined()) continue;
        totals[i] = add_defined(totals[i], terms[i]);
        pass_origins(at, output, i);
      }
    }
    return totals;
  }

  Tensors pull_back(std::ptrdiff_t at, const Tensors& cotangents, const Flags& wanted,
                    const Dims& positions) {
    const Node& node = *graph_.nodes_[at];
    if (cotangents.empty()) return Tensors(wanted.size());
    if (is_separable_ && cotangents.size() > 1) return pull_back_each(at, cotangents, wanted);
    return node.rules().vjp_to_keep(node, cotangents, wanted, kept_inputs(positions));
  }

  /// Serves a slice, a gather or a write to either at the cost of the elements that it touches,
  /// where its rule would make a whole tensor. Returns false to leave the node to that rule.
  bool pull_back_in_place(std::ptrdiff_t at, const Flags& wanted, Tensors& gradients) {
    Node& node = *graph_.nodes_[at];
    if (pending_[at].empty() || is_grad_enabled() || !wanted[0]) return false;
    // Most nodes are maps, and a cast that fails is slow.
    if (node.primitive().as<Map>() != nullptr) return false;
    const Array& input = node.input_spec(0);
    gradients.resize(wanted.size());
    const auto of_input = [&]() -> GradientSum& { return sum_for(node.edges()[0], input); };
    GradientSum& own = pending_[at][0];
    if (const auto* view = node.primitive().as<View>()) {
      if (!is_plain_region(view->region)) return false;
      if (hooks_of(node) || !own.has_only_small_parts() ||
          !own.move_parts_to(of_input(), view->region)) {
        if (view->region.count() == input.count()) return false;
        of_input().add_part(view->region, std::move(take(at)[0]));
      }
    } else if (node.primitive().as<Gather>() != nullptr) {
      if (input.dtype.is_complex() || node.output_spec(0).count() == 0) return false;
      of_input().add_part(Layout::row_major(input.shape), std::move(take(at)[0]),
                          recorded_selection(node));
    } else if (const auto* write = node.primitive().as<Overwrite>()) {
      const Layout& region = write->region;
      if (!is_plain_region(region) || region.count() == input.count() || hooks_of(node))
        return false;
      gradients[1] = own.split_off(region, of_input());
    } else if (const auto* scatter = node.primitive().as<Scatter>()) {
      if (scatter->combine || hooks_of(node)) return false;
      gradients[1] =
          own.split_off(Layout::row_major(input.shape), of_input(), recorded_selection(node));
    } else {
      return false;
    }
    pending_[at].clear();
    return true;
  }

  const Subgraph& graph_;
  bool is_separable_;
  std::vector<std::vector<GradientSum>> pending_;
  std::vector<std::vector<Origins>> origins_;
  std::vector<int> uses_;
};

Tensors Subgraph::reverse(const Tensors& cotangents, bool release) const {
  ReversePass pass(*this, false);
  return run(pass, cotangents, release);
}

Tensors Subgraph::reverse_separably(const Tensors& cotangents,
                                    std::vector<Origins>& origins) const {
  ReversePass pass(*this, true);
  for (std::size_t i = 0; i < results_.size(); ++i) {
    if (position_of(results_[i]) >= 0) pass.origins_of(results_[i]).insert(i);
  }
  Tensors gradients = run(pass, cotangents, false);
  for (const Edge& source : sources_)
    origins.push_back(position_of(source) >= 0 ? pass.origins_of(source) : Origins());
  return gradients;
}

bool Subgraph::has_multiple_outputs() const {
  return std::ranges::any_of(
      nodes_, [&](const Node* node) { return !is_source(node) && node->output_count() > 1; });
}

std::int64_t Subgraph::largest_output() const {
  std::int64_t most = 0;
  for (const Node* node : nodes_) {
    for (std::size_t i = 0; !node->is_leaf() && i < node->output_count(); ++i)
      most = std::max(most, node->output_spec(i).count());
  }
  return most;
}

Tensors Subgraph::run(ReversePass& pass, const Tensors& cotangents, bool release) const {
  for (std::size_t i = 0; i < results_.size(); ++i) {
    if (position_of(results_[i]) >= 0 && cotangents[i].defined())
      pass.sum_for(results_[i], array_of(cotangents[i])).add(cotangents[i]);
  }
  for (std::ptrdiff_t at = std::ssize(nodes_) - 1; at >= 0; --at) {
    heed_interrupt();
    pass.visit(at, release);
  }

  std::unordered_map<std::ptrdiff_t, Tensors> taken;
  Tensors gradients;
  for (const Edge& source : sources_) {
    const std::ptrdiff_t at = position_of(source);
    if (at >= 0 && !taken.contains(at)) taken[at] = pass.take(at);
    gradients.push_back(taken[at].empty() ? Tensor() : std::move(taken[at][source.output]));
  }
  return gradients;
}

Tensors Subgraph::forward(const Tensors& tangents) const {
  std::vector<Tensors> known(nodes_.size());
  const auto tangent_of = [&](const Edge& edge) {
    const std::ptrdiff_t at = position_of(edge);
    return at < 0 || known[at].empty() ? Tensor() : known[at][edge.output];
  };
  for (std::size_t i = 0; i < sources_.size(); ++i) {
    const std::ptrdiff_t at = position_of(sources_[i]);
    if (at < 0) continue;
    known[at].resize(nodes_[at]->output_count());
    known[at][sources_[i].output] = tangents[i];
  }
  std::vector<int> uses = count_uses();
  for (const Edge& result : results_) {
    if (const std::ptrdiff_t at = position_of(result); at >= 0) ++uses[at];
  }

  for (std::size_t at = 0; at < nodes_.size(); ++at) {
    const Node& node = *nodes_[at];
    if (is_source(&node)) continue;
    heed_interrupt();
    Tensors incoming;
    for (const Edge& edge : node.edges()) {
      incoming.push_back(tangent_of(edge));
      const std::ptrdiff_t from = position_of(edge);
      if (from >= 0 && --uses[from] == 0) known[from].clear();
    }
    if (any_defined(incoming)) known[at] = node.rules().jvp(node, incoming);
    for (std::size_t i = 0; i < known[at].size(); ++i) {
      if (known[at][i].defined()) check_derivative(known[at][i], node.output_spec(i), node, false);
    }
  }

  Tensors results;
  std::ranges::transform(results_, std::back_inserter(results), tangent_of);
  return results;
}

}  // namespace plait::detail
