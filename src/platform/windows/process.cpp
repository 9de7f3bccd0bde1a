#include "platform/process.hpp"

#include <process.h>

#include <cstdlib>

#include "platform/paths.hpp"

// The linker exports all that is not hidden, and would take the C library's start-up code too. A
// program that imported its `atexit` from here would have its handlers run too late.
asm(".section .drectve,\"yni\"\n"
    ".ascii \" -exclude-symbols:atexit,_CRT_INIT,__mingw_module_is_dll,___chkstk\"\n"
    ".ascii \" -exclude-symbols:unw_getcontext,__unw_getcontext\"\n"
    ".text");

namespace plait::detail {

int process_id() { return _getpid(); }

bool on_fork(void (* /*before*/)(), void (* /*in_parent*/)(), void (* /*in_child*/)()) noexcept {
  return false;
}

bool on_exit_with_status(void (* /*handler*/)(int)) { return false; }

std::optional<std::filesystem::path> path_variable(const char* name) {
  const wchar_t* value = _wgetenv(from_utf8(name).c_str());
  if (value == nullptr || *value == L'\0') return std::nullopt;
  return value;
}

}  // namespace plait::detail
