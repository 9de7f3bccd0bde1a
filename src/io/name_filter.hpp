#pragma once

#include <set>

#include "plait/io.hpp"

namespace plait::detail {

/// The tensors that a load asks for, and which of them a file has offered so far.
class NameFilter {
 public:
  /// Without names, it takes every tensor.
  explicit NameFilter(const std::optional<std::vector<std::string>>& names = std::nullopt);

  /// Whether this tensor is wanted. It then counts as found.
  bool take(const std::string& name);
  /// Whether names were given, and all have been found.
  bool is_satisfied() const { return wanted_ && missing_.empty(); }
  /// Throws `ValueError` with the names that have not been found in `path`.
  void require_all_found(const std::filesystem::path& path) const;

 private:
  std::optional<std::set<std::string>> wanted_;
  std::set<std::string> missing_;
};

/// The first few names in quotes, and how many more there are.
std::string quoted_names(const std::set<std::string>& names);

}  // namespace plait::detail
