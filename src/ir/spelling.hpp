#pragma once

#include <array>
#include <string>
#include <string_view>

namespace plait::detail {

/// One of an opcode's `Spellings`, with its operands and the names of its result's types.
inline std::string fill_in(const char* spelling, const std::array<std::string, 3>& operands,
                           std::string_view compute_type, std::string_view storage_type) {
  std::string filled;
  for (const char* c = spelling; *c != '\0'; ++c) {
    if (*c != '$') {
      filled += *c;
      continue;
    }
    ++c;
    filled += *c == 'T' ? compute_type : *c == 'S' ? storage_type : operands[*c - '0'];
  }
  return filled;
}

}  // namespace plait::detail
