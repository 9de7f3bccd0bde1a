#include "dispatch/recompute_log.hpp"

#include <algorithm>
#include <utility>

#include "dispatch/foreign_writes.hpp"

namespace plait::detail {

RecomputeLog::Scope::Scope(RecomputeLog& log, Mode mode)
    : log_(log), mode_(mode), outer_(std::exchange(innermost, this)) {}

RecomputeLog::Scope::~Scope() {
  innermost = outer_;
  if (mode_ == Mode::repeat) return;
  std::erase_if(log_.seen_, [](const auto& entry) {
    return entry.second.is_own || entry.second.storage.expired();
  });
}

RecomputeLog::~RecomputeLog() { std::ranges::for_each(watched_, unwatch); }

void RecomputeLog::note_read(const Array& array) {
  note_read(array.storage);
  for (Scope* scope = Scope::innermost; scope != nullptr; scope = scope->outer_) {
    RecomputeLog& log = scope->log_;
    if (scope->mode_ == Mode::write && !log.seen_.at(array.storage.get()).is_own &&
        !array.storage->is_placeholder()) {
      watch(log.watched_.emplace_back(array));
    }
  }
}

RecomputeLog::Scope* RecomputeLog::innermost_repeat() {
  Scope* scope = Scope::innermost;
  while (scope != nullptr && scope->mode_ != Mode::repeat) scope = scope->outer_;
  return scope;
}

void RecomputeLog::note(const std::shared_ptr<Storage>& storage, bool is_own) {
  for (Scope* scope = Scope::innermost; scope != nullptr; scope = scope->outer_) {
    if (scope->mode_ == Mode::write)
      scope->log_.seen_.try_emplace(storage.get(), Seen{storage, storage->version(), is_own});
  }
}

HostInput RecomputeLog::take(const std::function<HostInput()>& fresh) {
  Scope* repeat = innermost_repeat();
  if (repeat != nullptr && repeat->repeated_ == repeat->log_.taken_.size()) {
    fail<ValueError>("checkpoint", "the function made more random draws when it ran again");
  }
  HostInput input = repeat != nullptr ? repeat->log_.taken_[repeat->repeated_++] : fresh();
  for (Scope* scope = Scope::innermost; scope != repeat; scope = scope->outer_)
    scope->log_.taken_.push_back(input);
  return input;
}

bool RecomputeLog::is_outdated() const {
  const bool is_written = std::ranges::any_of(seen_, [](const auto& entry) {
    const std::shared_ptr<Storage> storage = entry.second.storage.lock();
    return storage != nullptr && storage->version() != entry.second.version;
  });
  if (is_written) return true;
  for (const Array& array : watched_) require_unchanged(&array, array);
  return false;
}

}  // namespace plait::detail
