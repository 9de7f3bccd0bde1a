#include "transforms/passes.hpp"

#include <unordered_set>
#include <utility>

#include "plait/operators.hpp"

namespace plait::detail {
namespace {

bool any_defined(const Tensors& tensors) { return std::ranges::any_of(tensors, &Tensor::defined); }

void add_to(Tensor& total, Tensor term) {
  total = total.defined() ? total + term : std::move(term);
}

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
}

void check_derivative(const Tensor& derivative, const Array& spec, const Node& node) {
  if (derivative.shape() != spec.shape || derivative.dtype() != spec.dtype) {
    fail<Error>(node.primitive().function(), "its derivative rule gave ", derivative.dtype(), ' ',
                derivative.shape(), " for ", spec.dtype, ' ', spec.shape);
  }
}

}  // namespace

Tensor unshared(const Tensor& derivative) {
  return !derivative.requires_grad() && owns_its_storage(derivative) ? derivative.detach()
                                                                     : derivative.copy();
}

Subgraph::Subgraph(std::vector<Edge> results) : results_(std::move(results)) {
  collect(0);
  number_nodes();
}

Subgraph::Subgraph(std::vector<Edge> results, std::vector<Edge> sources)
    : results_(std::move(results)), sources_(std::move(sources)) {
  std::uint64_t oldest = ~std::uint64_t{0};
  for (const Edge& source : sources_) oldest = std::min(oldest, source.node->sequence());
  collect(oldest);

  std::unordered_set<const Node*> dependent;
  for (const Edge& source : sources_) dependent.insert(source.node.get());
  const auto is_dependent = [&](const Edge& edge) { return dependent.contains(edge.node.get()); };
  for (const Node* node : nodes_) {
    if (std::ranges::any_of(node->edges(), is_dependent)) dependent.insert(node);
    if (node->is_leaf()) reaches_outside_ = true;
  }
  std::erase_if(nodes_, [&](const Node* node) { return !dependent.contains(node); });
  number_nodes();
}

void Subgraph::collect(std::uint64_t oldest) {
  std::unordered_set<const Node*> seen;
  const auto visit = [&](const Edge& edge) {
    if (!edge) return;
    if (edge.node->sequence() < oldest) {
      reaches_outside_ = true;
    } else if (seen.insert(edge.node.get()).second) {
      nodes_.push_back(edge.node.get());
    }
  };
  std::ranges::for_each(results_, visit);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
  for (std::size_t i = 0; i < nodes_.size(); ++i) std::ranges::for_each(nodes_[i]->edges(), visit);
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

bool Subgraph::is_source(const Node* node) const {
  return std::ranges::any_of(sources_, [&](const Edge& edge) { return edge.node.get() == node; });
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

Tensors Subgraph::reverse(const Tensors& cotangents, bool release) const {
  std::vector<Tensors> pending(nodes_.size());
  const auto send = [&](const Edge& edge, Tensor gradient) {
    Tensors& slots = pending[position_of(edge)];
    slots.resize(edge.node->output_count());
    add_to(slots[edge.output], std::move(gradient));
  };
  const auto finish_leaf = [&](std::ptrdiff_t at) {
    if (!pending[at].empty()) accumulate_in_leaf(*nodes_[at], pending[at][0]);
    pending[at].clear();
  };
  for (std::size_t i = 0; i < results_.size(); ++i) {
    if (position_of(results_[i]) >= 0) send(results_[i], cotangents[i]);
  }

  std::vector<int> uses = count_uses();
  for (std::ptrdiff_t at = std::ssize(nodes_) - 1; at >= 0; --at) {
    Node& node = *nodes_[at];
    if (node.is_leaf()) finish_leaf(at);
    if (node.is_leaf() || is_source(&node)) continue;
    Flags wanted;
    for (const Edge& edge : node.edges()) wanted.push_back(position_of(edge) >= 0);
    Tensors gradients(wanted.size());
    if (!pending[at].empty())
      gradients = node.rules().vjp(node, std::exchange(pending[at], {}), wanted);
    if (release) node.release();

    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (!wanted[i]) continue;
      const Edge& edge = node.edges()[i];
      if (gradients[i].defined()) {
        check_derivative(gradients[i], node.input_spec(i), node);
        send(edge, std::move(gradients[i]));
      }
      // A leaf is served as soon as its gradient is whole, not when the pass reaches its age.
      if (--uses[position_of(edge)] == 0 && edge.node->is_leaf()) finish_leaf(position_of(edge));
    }
  }

  Tensors gradients;
  for (const Edge& source : sources_) {
    const std::ptrdiff_t at = position_of(source);
    gradients.push_back(at < 0 || pending[at].empty() ? Tensor() : pending[at][0]);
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
    if (const std::ptrdiff_t at = position_of(sources_[i]); at >= 0) known[at] = {tangents[i]};
  }
  std::vector<int> uses = count_uses();
  for (const Edge& result : results_) {
    if (const std::ptrdiff_t at = position_of(result); at >= 0) ++uses[at];
  }

  for (std::size_t at = 0; at < nodes_.size(); ++at) {
    const Node& node = *nodes_[at];
    if (is_source(&node)) continue;
    Tensors incoming;
    for (const Edge& edge : node.edges()) {
      incoming.push_back(tangent_of(edge));
      const std::ptrdiff_t from = position_of(edge);
      if (from >= 0 && --uses[from] == 0) known[from].clear();
    }
    if (any_defined(incoming)) known[at] = node.rules().jvp(node, incoming);
    for (std::size_t i = 0; i < known[at].size(); ++i) {
      if (known[at][i].defined()) check_derivative(known[at][i], node.output_spec(i), node);
    }
  }

  Tensors results;
  std::ranges::transform(results_, std::back_inserter(results), tangent_of);
  return results;
}

}  // namespace plait::detail
