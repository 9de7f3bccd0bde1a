#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace plait::detail {

/// A library that is opened at run time and never closed. If it cannot be opened, the constructors
/// throw `ValueError` with "<description> could not be loaded (<reason>); <remedy>".
class SharedLibrary {
 public:
  /// Looks for `file` in the system's search path, and then in `folders`.
  SharedLibrary(const std::string& file, std::string_view description,
                const std::vector<std::string>& folders = {});
  /// Opens the first of `candidates` that loads. Each is a file name or a path.
  SharedLibrary(const std::vector<std::string>& candidates, std::string_view description,
                std::string_view remedy);

  /// Throws `ValueError` if neither the library nor one that it links has the symbol.
  void* symbol(const char* name) const;
  /// Returns null where `symbol` would throw.
  void* optional_symbol(const char* name) const;

 private:
  std::string file_;
  void* handle_ = nullptr;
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
