#pragma once

#include <list>
#include <unordered_map>
#include <vector>

#include "dispatch/host_input.hpp"

namespace plait::detail {

/// What a function took from outside, so that it can run again to the same results.
class RecomputeLog {
 public:
  enum class Mode : std::uint8_t { write, repeat };

  /// A scope in which this thread's work is noted in a log, or repeats what the log holds.
  class Scope {
   public:
    Scope(RecomputeLog& log, Mode mode);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    friend class RecomputeLog;
    friend class Trace;
    static inline thread_local Scope* innermost = nullptr;

    RecomputeLog& log_;
    Mode mode_;
    Scope* outer_;
    std::size_t repeated_ = 0;
  };

  RecomputeLog() = default;
  RecomputeLog(const RecomputeLog&) = delete;
  RecomputeLog& operator=(const RecomputeLog&) = delete;
  ~RecomputeLog();

  static bool is_open() { return Scope::innermost != nullptr; }
  static bool is_repeating() { return innermost_repeat() != nullptr; }
  static void note_read(const std::shared_ptr<Storage>& storage) { note(storage, false); }
  /// As above, and watches the elements for the writes of other libraries.
  static void note_read(const Array& array);
  static void note_new(const std::shared_ptr<Storage>& storage) { note(storage, true); }
  /// `fresh()`, or in a repeat what that gave.
  static HostInput take(const std::function<HostInput()>& fresh);

  /// Whether a storage that the function read, and did not make, has been written since. Throws
  /// as `require_unchanged` does.
  bool is_outdated() const;

 private:
  struct Seen {
    /// It also keeps the address from being used again.
    std::weak_ptr<Storage> storage;
    std::uint64_t version;
    bool is_own;
  };

  /// Null if no scope repeats.
  static Scope* innermost_repeat();
  static void note(const std::shared_ptr<Storage>& storage, bool is_own);

  std::unordered_map<const Storage*, Seen> seen_;
  std::list<Array> watched_;
  std::vector<HostInput> taken_;
};

}  // namespace plait::detail
