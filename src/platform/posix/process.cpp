#include "platform/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>

#include "platform/paths.hpp"

namespace plait::detail {

int process_id() { return getpid(); }

bool on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) noexcept {
  return pthread_atfork(before, in_parent, in_child) == 0;
}

#ifdef __GLIBC__
bool on_exit_with_status(void (*handler)(int)) {
  const auto call = [](int status, void* given) { reinterpret_cast<void (*)(int)>(given)(status); };
  return on_exit(call, reinterpret_cast<void*>(handler)) == 0;
}
#else
bool on_exit_with_status(void (* /*handler*/)(int)) { return false; }
#endif

std::optional<std::filesystem::path> path_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace plait::detail
