#include "compile/assumptions.hpp"

#include <utility>

namespace plait::detail::compiler {

void Assumptions::settle(const char* function) {
  std::erase_if(captured_, [](const Trace::Captured& x) { return x.tensor.expired(); });
  for (const Trace::Captured& x : captured_) handle_counts_.push_back(x.tensor.use_count());
  bool was_changed = false;
  for (const auto& [weak, history, is_leaf] : captured_) {
    const std::shared_ptr<TensorImpl> impl = weak.lock();
    if (!impl || impl->is_leaf == is_leaf) continue;
    was_changed = true;
    impl->frozen_leaf = std::exchange(impl->history, history).node;
    impl->is_leaf = is_leaf;
  }
  if (was_changed) {
    fail<ValueError>(function, "the function changes whether a captured tensor requires a ",
                     "gradient, which a replay cannot; change that outside it, or use detach()");
  }
}

void Assumptions::keep_tensors_alive() {
  handle_counts_.clear();
  for (Trace::Captured& captured : captured_) {
    if (const auto impl = captured.tensor.lock())
      captured.history = kept_alive_.emplace_back(impl)->history;
  }
}

const char* Assumptions::violation() const {
  if (are_obsolete()) return "a captured tensor was dropped or rebound";
  for (const Trace::Captured& captured : captured_) {
    const std::shared_ptr<TensorImpl> impl = captured.tensor.lock();
    if (!impl || impl->history != captured.history)
      return "a captured tensor was frozen, thawed or recomputed";
  }
  for (const Trace::Guard& guard : guards_) {
    if (!guard.holds()) return guard.violation;
  }
  return nullptr;
}

bool Assumptions::are_obsolete() const {
  for (std::size_t i = 0; i < handle_counts_.size(); ++i) {
    if (captured_[i].tensor.use_count() < handle_counts_[i]) return true;
  }
  return false;
}

}  // namespace plait::detail::compiler
