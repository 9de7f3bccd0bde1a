#include "dispatch/recompute_log.hpp"

#include <algorithm>
#include <utility>

namespace plait::detail {

Journal::Scope::Scope(Journal& journal, Mode mode)
    : journal_(journal), mode_(mode), outer_(std::exchange(innermost, this)) {}

Journal::Scope::~Scope() {
  innermost = outer_;
  if (mode_ == Mode::repeat) return;
  std::erase_if(journal_.seen_, [](const auto& entry) {
    return entry.second.is_own || entry.second.storage.expired();
  });
}

Journal::Scope* Journal::innermost_repeat() {
  Scope* scope = Scope::innermost;
  while (scope != nullptr && scope->mode_ != Mode::repeat) scope = scope->outer_;
  return scope;
}

void Journal::note(const std::shared_ptr<Storage>& storage, bool is_own) {
  for (Scope* scope = Scope::innermost; scope != nullptr; scope = scope->outer_) {
    if (scope->mode_ == Mode::write)
      scope->journal_.seen_.try_emplace(storage.get(), Seen{storage, storage->version(), is_own});
  }
}

Live Journal::take(const std::function<Live()>& fresh) {
  Scope* repeat = innermost_repeat();
  if (repeat != nullptr && repeat->repeated_ == repeat->journal_.taken_.size()) {
    fail<ValueError>("checkpoint", "the function made more random draws when it ran again");
  }
  Live live = repeat != nullptr ? repeat->journal_.taken_[repeat->repeated_++] : fresh();
  for (Scope* scope = Scope::innermost; scope != repeat; scope = scope->outer_)
    scope->journal_.taken_.push_back(live);
  return live;
}

bool Journal::is_outdated() const {
  return std::ranges::any_of(seen_, [](const auto& entry) {
    const std::shared_ptr<Storage> storage = entry.second.storage.lock();
    return storage != nullptr && storage->version() != entry.second.version;
  });
}

}  // namespace plait::detail
