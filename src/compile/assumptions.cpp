#include "compile/assumptions.hpp"

namespace plait::detail::compiler {

void Assumptions::settle(const char* function) {
  std::erase_if(captured_, [](const Trace::Captured& x) { return x.tensor.expired(); });
  bool was_changed = false;
  for (const auto& [weak, history, is_leaf] : captured_) {
    const std::shared_ptr<TensorImpl> impl = weak.lock();
    if (!impl || impl->is_leaf == is_leaf) continue;
    was_changed = true;
    impl->history = history;
    impl->is_leaf = is_leaf;
  }
  if (was_changed) {
    fail<ValueError>(function, "the function changes whether a captured tensor requires a ",
                     "gradient, which a replay cannot; change that outside it, or use detach()");
  }
}

void Assumptions::keep_tensors_alive() {
  for (Trace::Captured& captured : captured_) {
    if (const auto impl = captured.tensor.lock())
      captured.history = kept_alive_.emplace_back(impl)->history;
  }
}

const char* Assumptions::violation() const {
  for (const Trace::Captured& captured : captured_) {
    const std::shared_ptr<TensorImpl> impl = captured.tensor.lock();
    if (!impl) return "a captured tensor was replaced";
    if (impl->history != captured.history)
      return "a captured tensor was frozen, thawed or recomputed";
  }
  for (const Trace::Guard& guard : guards_) {
    if (!guard.holds()) return guard.violation;
  }
  return nullptr;
}

bool Assumptions::are_obsolete() const {
  return std::ranges::any_of(captured_, [](const auto& x) { return x.tensor.expired(); });
}

}  // namespace plait::detail::compiler
