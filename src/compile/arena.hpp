#pragma once

#include <list>
#include <map>
#include <mutex>

#include "core/buffer_pool.hpp"
#include "core/reserve.hpp"
#include "core/storage.hpp"

namespace plait::detail::compiler {

/// The recordings of some steps: one for each set of addresses that recurs.
struct Recordings {
  struct Variant {
    std::vector<std::int64_t> addresses;
    /// Null until these addresses are seen a second time.
    std::unique_ptr<Recording> recording;
  };

  /// The most recently used comes first.
  std::list<Variant> variants;
};

/// The memory that recordings use. Executables that run in the same streams take turns in one
/// arena, which grows to what the largest needs.
class Arena {
 public:
  using Streams = std::map<Runtime*, void*>;
  /// Where slots of the same runtime, kind and rank meet. The largest of a kind has rank 0.
  using Place = std::shared_ptr<Storage>;
  /// A result that the caller may keep has the `std::bit_width` of its size as its kind, so that it
  /// wastes less than it holds.
  enum Kind : std::int8_t { temporary = -2, saved = -1 };

  explicit Arena(Streams streams) : streams_(std::move(streams)) {}

  /// Whether its streams are the current ones.
  bool is_current() const;
  /// It lives as long as the arena.
  Place& place(Runtime& runtime, int kind, int rank) { return places_[{&runtime, kind, rank}]; }
  /// Recordings that are dropped whenever the memory under them is.
  std::shared_ptr<Recordings> add_recordings();

  /// Call it before a run that takes this many bytes in all.
  void expect(std::size_t bytes);
  /// What a place holds, after replacing that if it is too small, or a result that is still in use.
  const std::shared_ptr<Storage>& take(Place& place, Runtime& runtime, std::size_t bytes,
                                       bool is_result, const char* function);
  /// For the workspaces of kernels.
  BufferPool& pool(Runtime& runtime) { return pools_.try_emplace(&runtime, runtime).first->second; }

  /// Guards all of it. An allocation within a run may try it again.
  std::recursive_mutex mutex;
  bool is_running = false;

 private:
  void drop_recordings();
  void release();

  Streams streams_;
  std::map<std::tuple<Runtime*, int, int>, Place> places_;
  std::map<Runtime*, BufferPool> pools_;
  std::vector<std::weak_ptr<Recordings>> recordings_;
  std::size_t largest_run_ = 0;
  /// Last, since other threads may call it for as long as it exists.
  Reserve reserve_{[this] { release(); }};
};

/// The arenas of executables that share their memory. Each lasts while one of those uses it.
class Arenas {
 public:
  /// The one for the current streams of these devices.
  std::shared_ptr<Arena> current(const std::vector<Runtime*>& runtimes);

 private:
  std::mutex mutex_;
  std::map<Arena::Streams, std::weak_ptr<Arena>> arenas_;
};

/// What the signatures of a compiled function share. Their backward passes run while what the
/// forward passes saved is in use.
struct FunctionMemory {
  std::shared_ptr<Arenas> forward = std::make_shared<Arenas>();
  std::shared_ptr<Arenas> backward = std::make_shared<Arenas>();
};

}  // namespace plait::detail::compiler
