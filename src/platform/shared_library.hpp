#pragma once

#include <string>
#include <vector>

namespace plait::detail {

/// A library that is opened at run time and never closed.
class SharedLibrary {
 public:
  /// Looks where the system does, then in `folders`. Throws `ValueError`, saying what is missing.
  SharedLibrary(const std::string& file, const char* description,
                const std::vector<std::string>& folders = {});
  void* symbol(const char* name) const;

 private:
  std::string file_;
  void* handle_;
};

// Declares a member that calls the function of its name. Quoting in a second step lets the headers'
// own macros choose the function's version first.
#define PLAIT_QUOTED(name) #name
#define PLAIT_IMPORT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(symbol(PLAIT_QUOTED(name)))

/// The library `T`, opened once. It is never destroyed, so it serves static destructors too.
template <class T>
const T& library() {
  static const T* instance = new T();
  return *instance;
}

}  // namespace plait::detail
