#include "backends/cpu/linalg/lapack.hpp"

#include <mutex>
#include <thread>

#include "platform/float_mode.hpp"
#include "platform/process.hpp"
#include "platform/shared_library.hpp"
#include "primitives/factorization.hpp"

namespace plait::detail::cpu {
namespace {

SharedLibrary open_lapack(const char* function) {
  // The fastest come first. PyPI's OpenBLAS puts "scipy_" before its own name and its symbols'.
  const Paths usual =
      joined({os::builtin_lapack(), os::library_files("openblas", {"0"}),
              os::library_files("scipy_openblas"), os::library_files("lapack", {"3", ""})});
  // The library's threads inherit the mode of the one that starts them.
  const StandardFloatMode mode;
  return SharedLibrary({.name = "LAPACK",
                        .function = function,
                        .files = chosen_or("PLAIT_LAPACK", usual),
                        .remedy = "install OpenBLAS, as `pip install scipy-openblas32` does for "
                                  "Python, or set PLAIT_LAPACK to the path of a LAPACK library "
                                  "with 32-bit integers"});
}

/// Returns null if neither LAPACK nor the BLAS that it links has the symbol.
void* find_symbol(const std::string& name, const char* function) {
  static const auto* const lapack = new SharedLibrary(open_lapack(function));
  void* address = lapack->optional_symbol(name.c_str());
  return address != nullptr ? address : lapack->optional_symbol(("scipy_" + name).c_str());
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
  const std::string routine = lapack_letter(dtype) + std::string(name);
  // Accelerate keeps the usual names for LAPACK 3.2, which lacks routines that Plait calls.
  static const char* const suffix =
      find_symbol("dgetrf$NEWLAPACK", function) != nullptr ? "$NEWLAPACK" : "_";
  void* address = find_symbol(routine + suffix, function);
  if (address == nullptr) fail<ValueError>(function, "the LAPACK library lacks ", routine, suffix);
  return address;
}

BlasThreads::BlasThreads(int count, const char* function) {
  static const auto get =
      reinterpret_cast<int (*)()>(find_symbol("openblas_get_num_threads", function));
  static const auto set =
      reinterpret_cast<void (*)(int)>(find_symbol("openblas_set_num_threads", function));
  // This comes after OpenBLAS has added its own handlers, so it runs before them.
  [[maybe_unused]] static const bool handlers =
      on_fork(wait_for_routines, admit_routines, admit_routines);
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
