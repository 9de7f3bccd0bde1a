#include "plait/ownership.hpp"

#include <atomic>

#include "dispatch/hooks.hpp"
#include "dispatch/tape.hpp"

namespace plait::detail {

bool is_leaf(const Tensor& x) { return impl_of(x).is_leaf; }

bool OwnershipWalk::is_last(const void* object, std::int64_t references) {
  if (references > 1 && ++met_[object] != references) return false;
  // What another thread did before it gave up its reference must be seen.
  std::atomic_thread_fence(std::memory_order_acquire);
  return true;
}

void OwnershipWalk::add(const Tensor& x) {
  if (x.defined()) add(TensorAccess::handle(x));
}

void OwnershipWalk::add(const std::shared_ptr<TensorImpl>& impl) {
  if (!owns(impl)) return;
  add(impl->history.node);
  add(impl->frozen_leaf);
  add(impl->base);
}

void OwnershipWalk::add(const std::shared_ptr<Node>& node) {
  if (owns(node)) nodes_.push_back(node.get());
}

std::vector<std::any> OwnershipWalk::copy_functions() {
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    Node& node = *nodes_[i];
    for (const Edge& edge : node.edges()) add(edge.node);
    if (node.is_leaf()) continue;
    if (const auto* step = node.primitive().as<SharesFunctions>()) step->add_to(*this);
  }
  // Copies add references, so they come last.
  std::vector<std::any> copies;
  for (Node* node : nodes_) {
    const std::shared_ptr<Hooks> hooks = node->hooks(false);
    if (hooks.use_count() == 2) copies.emplace_back(hooks->copy_calls());
    if (!node->is_leaf()) copies.emplace_back(std::shared_ptr(node->primitive().clone()));
  }
  for (const auto& copier : copiers_) copies.push_back(copier());
  return copies;
}

}  // namespace plait::detail
