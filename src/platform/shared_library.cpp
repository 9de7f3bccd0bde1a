#include "platform/shared_library.hpp"

#include <dlfcn.h>

#include "platform/errors.hpp"

namespace plait::detail {

SharedLibrary::SharedLibrary(const std::string& file, const char* description,
                             const std::vector<std::string>& folders)
    : file_(file), handle_(dlopen(file.c_str(), RTLD_LAZY)) {
  if (handle_ != nullptr) return;
  const std::string reason = dlerror();
  for (const std::string& folder : folders) {
    handle_ = dlopen(text(folder, '/', file).c_str(), RTLD_LAZY);
    if (handle_ != nullptr) return;
  }
  throw ValueError(text(description, " could not be loaded (", reason, ')'));
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) throw ValueError(text(file_, " is too old: it lacks ", name));
  return address;
}

}  // namespace plait::detail
