#include "backends/cpu/linalg/lapack.hpp"

#include <pthread.h>

#include <cstdlib>
#include <mutex>
#include <thread>

#include "platform/float_mode.hpp"
#include "platform/shared_library.hpp"
#include "primitives/factorization.hpp"

namespace plait::detail::cpu {
namespace {

SharedLibrary open_lapack(const char* function) {
  std::vector<std::string> candidates{"libopenblas.so.0", "liblapack.so.3", "liblapack.so"};
  if (const char* chosen = std::getenv("PLAIT_LAPACK")) candidates = {chosen};
  // The library's threads inherit the mode of the one that starts them.
  const StandardFloatMode mode;
  return {candidates, text(function, ": needs LAPACK, which"),
          "install OpenBLAS, or set PLAIT_LAPACK to the path of a LAPACK library with 32-bit "
          "integers"};
}

/// Returns null if neither LAPACK nor the BLAS that it links has the symbol.
void* find_symbol(const std::string& name, const char* function) {
  static const auto* const lapack = new SharedLibrary(open_lapack(function));
  return lapack->optional_symbol(name.c_str());
}

struct ThreadSetting {
  std::mutex mutex;
  int scopes = 0;
  int found = 0;
  void (*set)(int) = nullptr;
  /// Held to begin a scope, and throughout a `fork`.
  std::mutex entrance;
} thread_setting;

/// OpenBLAS stops its threads before a `fork`, and hangs if a routine is using them.
void wait_for_routines() {
  thread_setting.entrance.lock();
  for (;; std::this_thread::yield()) {
    const std::scoped_lock lock(thread_setting.mutex);
    if (thread_setting.scopes == 0) return;
  }
}

void admit_routines() { thread_setting.entrance.unlock(); }

}  // namespace

void* find_lapack_routine(DType dtype, const char* name, const char* function) {
  const std::string symbol = lapack_letter(dtype) + std::string(name) + '_';
  void* address = find_symbol(symbol, function);
  if (address == nullptr) fail<ValueError>(function, "the LAPACK library lacks ", symbol);
  return address;
}

BlasThreads::BlasThreads(int count, const char* function) {
  static const auto get =
      reinterpret_cast<int (*)()>(find_symbol("openblas_get_num_threads", function));
  static const auto set =
      reinterpret_cast<void (*)(int)>(find_symbol("openblas_set_num_threads", function));
  // This comes after OpenBLAS has added its own handlers, so it runs before them.
  [[maybe_unused]] static const int handlers =
      pthread_atfork(wait_for_routines, admit_routines, admit_routines);
  const std::scoped_lock entering(thread_setting.entrance);
  const std::scoped_lock lock(thread_setting.mutex);
  if (thread_setting.scopes++ > 0 || get == nullptr || set == nullptr) return;
  thread_setting.found = get();
  thread_setting.set = set;
  set(count);
}

BlasThreads::~BlasThreads() {
  const std::scoped_lock lock(thread_setting.mutex);
  if (--thread_setting.scopes == 0 && thread_setting.set != nullptr)
    thread_setting.set(thread_setting.found);
}

}  // namespace plait::detail::cpu
