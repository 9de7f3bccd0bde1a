#include "compile/arena.hpp"

#include <algorithm>

namespace plait::detail::compiler {

bool Arena::is_current() const {
  return std::ranges::all_of(
      streams_, [](const auto& entry) { return entry.first->current_stream() == entry.second; });
}

std::shared_ptr<Recordings> Arena::add_recordings() {
  std::erase_if(recordings_, [](const auto& weak) { return weak.expired(); });
  auto added = std::make_shared<Recordings>();
  recordings_.push_back(added);
  return added;
}

void Arena::expect(std::size_t bytes) {
  if (bytes <= largest_run_) return;
  largest_run_ = bytes;
  // Its workspaces are likely to be larger too, and a pool cannot drop one that is recorded.
  drop_recordings();
}

const std::shared_ptr<Storage>& Arena::take(Place& place, Runtime& runtime, std::size_t bytes,
                                            bool is_result, const char* function) {
  if (place && place->bytes() < bytes) {
    // Recordings are looked up by the addresses of results, but not by those of temporaries.
    if (!is_result) drop_recordings();
    place = nullptr;
  }
  if (!place || (is_result && (place.use_count() > 1 || place->has_other_streams())))
    place = std::make_shared<Storage>(runtime, bytes, function);
  return place;
}

void Arena::drop_recordings() {
  for (const std::weak_ptr<Recordings>& weak : recordings_) {
    if (const auto recordings = weak.lock()) *recordings = {};
  }
  pools_.clear();
}

void Arena::release() {
  const std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock) return;
  if (!is_running) {
    drop_recordings();
    largest_run_ = 0;
  }
  for (auto& [key, place] : places_) {
    if (!is_running || std::get<1>(key) != temporary) place = nullptr;
  }
}

std::shared_ptr<Arena> Arenas::current(const std::vector<Runtime*>& runtimes) {
  Arena::Streams streams;
  for (Runtime* runtime : runtimes) streams[runtime] = runtime->current_stream();
  const std::scoped_lock lock(mutex_);
  std::erase_if(arenas_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Arena> arena = arenas_[streams].lock();
  if (!arena) arenas_[streams] = arena = std::make_shared<Arena>(streams);
  return arena;
}

}  // namespace plait::detail::compiler
