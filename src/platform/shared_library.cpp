#include "platform/shared_library.hpp"

#include <dlfcn.h>

#include "platform/errors.hpp"

namespace plait::detail {
namespace {

std::vector<std::string> candidate_paths(const std::string& file,
                                         const std::vector<std::string>& folders) {
  std::vector<std::string> paths{file};
  for (const std::string& folder : folders) paths.push_back(text(folder, '/', file));
  return paths;
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& file, std::string_view description,
                             const std::vector<std::string>& folders)
    : SharedLibrary(candidate_paths(file, folders), description, "") {}

SharedLibrary::SharedLibrary(const std::vector<std::string>& candidates,
                             std::string_view description, std::string_view remedy) {
  std::string first_reason;
  for (const std::string& candidate : candidates) {
    file_ = candidate;
    handle_ = dlopen(candidate.c_str(), RTLD_LAZY);
    if (handle_ != nullptr) return;
    if (first_reason.empty()) first_reason = dlerror();
  }
  throw ValueError(text(description, " could not be loaded (", first_reason, ')',
                        remedy.empty() ? "" : "; ", remedy));
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = optional_symbol(name);
  if (address == nullptr) throw ValueError(text(file_, " is too old: it lacks ", name));
  return address;
}

void* SharedLibrary::optional_symbol(const char* name) const { return dlsym(handle_, name); }

}  // namespace plait::detail
