#include "callable.hpp"

#include "plait/errors.hpp"

namespace plait::python {

HeldCallable::HeldCallable(nanobind::handle callable) : object(callable.ptr()) {
  all().insert(this);
  callable.inc_ref();
}

HeldCallable::~HeldCallable() {
  if (!nanobind::is_alive()) return;
  const GilAcquire locked;
  all().erase(this);
  drop_reference(object);
}

std::unordered_set<HeldCallable*>& HeldCallable::all() {
  static auto& held = *new std::unordered_set<HeldCallable*>();
  return held;
}

Callable::Callable(const Callable& other) : held_(other.held_) {
  if (tally != nullptr) ++(*tally)[held_.get()];
}

Callable::~Callable() {
  if (tally == nullptr) return;
  if (const auto found = tally->find(held_.get()); found != tally->end()) --found->second;
}

nanobind::object Callable::object() const {
  if (held_->object == nullptr) throw ValueError("the garbage collector has freed this function");
  return nanobind::borrow(held_->object);
}

}  // namespace plait::python
