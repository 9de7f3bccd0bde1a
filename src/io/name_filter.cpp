#include "io/name_filter.hpp"

#include "platform/errors.hpp"

namespace plait::detail {

NameFilter::NameFilter(const std::optional<std::vector<std::string>>& names) {
  if (names) wanted_ = missing_ = std::set(names->begin(), names->end());
}

bool NameFilter::take(const std::string& name) {
  missing_.erase(name);
  return !wanted_ || wanted_->contains(name);
}

void NameFilter::require_all_found(const std::filesystem::path& path) const {
  if (missing_.empty()) return;
  fail<ValueError>("load", path, " has no tensor named ", quoted_names(missing_),
                   "; describe lists those that it has");
}

std::string quoted_names(const std::set<std::string>& names) {
  constexpr std::size_t most_shown = 8;
  std::string list;
  std::size_t shown = 0;
  for (const std::string& name : names) {
    if (shown == most_shown) return text(list, " and ", names.size() - shown, " more");
    list += text(shown++ == 0 ? "" : ", ", '"', name, '"');
  }
  return list;
}

}  // namespace plait::detail
