#pragma once

#include <sstream>
#include <string>
#include <string_view>

#include "plait/errors.hpp"

namespace plait::detail {

/// The parts written one after another.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (out << ... << parts);
  return std::move(out).str();
}

/// Throws `Exception` with the message "function: parts".
template <class Exception, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view function, const Parts&... parts) {
  throw Exception(text(function, ": ", parts...));
}

}  // namespace plait::detail
