#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "platform/files.hpp"
#include "primitives/backend.hpp"

namespace plait::detail {

/// The name of the primitive's type, such as "Map".
std::string kind_of(const Primitive& primitive);

/// Times primitives for `Profile`: their calls on the host, and their kernels on other devices.
class Profiler {
 public:
  /// Runs a primitive on its outputs' device. A profile calls it `name`, if there is one.
  static void run(const Primitive& primitive, Arrays inputs, Arrays outputs,
                  std::string_view name = {}) {
    if (is_active()) [[unlikely]]
      return run_timed(primitive, inputs, outputs, name);
    primitive.run(static_cast<Backend&>(outputs[0]->runtime()), inputs, outputs);
  }
  static bool is_active() { return is_active_.load(std::memory_order_relaxed); }

  static std::shared_ptr<Profiler> start(const std::filesystem::path& path);
  void finish();

  explicit Profiler(const std::filesystem::path& path) : file_(path, "profile") {}

 private:
  using Mark = std::shared_ptr<void>;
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

  static void run_timed(const Primitive& primitive, Arrays inputs, Arrays outputs,
                        std::string_view name);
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
