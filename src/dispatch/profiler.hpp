#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "core/array.hpp"
#include "platform/files.hpp"

namespace plait::detail {

/// Collects the events of a `Profile`: calls on the host, and their kernels on other devices. It
/// only watches; the dispatcher runs the work.
class Profiler {
  using Mark = std::shared_ptr<void>;

 public:
  /// Times the work that this thread gives a device from now until `end`. Work that throws before
  /// then leaves no event.
  class Span {
   public:
    explicit Span(Runtime& runtime);
    /// `name` is the public function's, and `kind` the primitive's.
    void end(std::string_view name, const char* kind, Arrays inputs, Arrays outputs);

   private:
    Mark mark() const { return runtime_.is_host() ? nullptr : runtime_.mark_time(); }

    Runtime& runtime_;
    /// Null if the profile has ended meanwhile.
    std::shared_ptr<Profiler> profiler_;
    double begin_ = 0;
    Mark kernel_begin_;
  };

  static bool is_active() { return is_active_.load(std::memory_order_relaxed); }

  static std::shared_ptr<Profiler> start(const std::filesystem::path& path);
  void finish();

  explicit Profiler(const std::filesystem::path& path) : file_(path, "profile") {}

 private:
  struct Call {
    std::string name;
    std::string kind;
    std::string operands;
    std::thread::id thread;
    double begin;
    double end;
    Runtime* runtime;
    void* stream;
    Mark kernel_begin;
    Mark kernel_end;
  };
  /// One moment by the host's clock and by a device's.
  struct Origin {
    double seconds;
    Mark mark;
  };

  double seconds() const;
  void find_origin(Runtime& runtime);

  static inline std::atomic<bool> is_active_{false};

  AtomicOutputFile file_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
  std::vector<Call> calls_;
  std::map<Runtime*, Origin> origins_;
};

}  // namespace plait::detail
