#pragma once

#include <iomanip>
#include <sstream>
#include <string>
#include <string_view>

#include "plait/errors.hpp"

namespace plait::detail {

template <class Part>
void write_part(std::ostream& out, const Part& part) {
  if constexpr (requires { part.u8string(); }) {
    // On Windows a path would write itself in the system's code page, or throw.
    const std::u8string name = part.u8string();
    out << std::quoted(std::string(name.begin(), name.end()));
  } else {
    out << part;
  }
}

/// The parts written one after another. A path is quoted, in UTF-8.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (write_part(out, parts), ...);
  return std::move(out).str();
}

/// Throws `Exception` with the message "function: parts".
template <class Exception, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view function, const Parts&... parts) {
  throw Exception(text(function, ": ", parts...));
}

}  // namespace plait::detail
