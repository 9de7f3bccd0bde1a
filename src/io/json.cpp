#include "io/json.hpp"

#include <array>
#include <set>

#include "platform/errors.hpp"

namespace plait::detail {

JsonObject parse_json_object(const std::string& source, const std::string& subject,
                             const std::optional<std::string>& listed) {
  constexpr int deepest = 32;
  std::array<std::set<std::string>, deepest + 1> keys_at_depth;
  std::vector<std::string> keys;
  bool is_in_listed = false;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth >= deepest) fail<ValueError>("load", subject, " is nested too deeply");
    if (event == Json::parse_event_t::object_start) keys_at_depth[depth + 1].clear();
    if (event != Json::parse_event_t::key) return false;
    if (!keys_at_depth[depth].insert(parsed).second) {
      fail<ValueError>("load", subject, " names ", parsed.dump(), " twice");
    }
    if (depth == 1) is_in_listed = listed == parsed.get<std::string>();
    if (listed ? is_in_listed && depth == 2 : depth == 1) keys.push_back(parsed);
    return false;
  };
  try {
    // The checking pass keeps nothing: with a callback, keeping values takes quadratic time.
    const Json discarded = Json::parse(source, check);
    Json fields = Json::parse(source);
    if (!fields.is_object()) fail<ValueError>("load", subject, " is not a JSON object");
    return {std::move(fields), std::move(keys)};
  } catch (const Json::exception& error) {
    fail<ValueError>("load", subject, " is not JSON in UTF-8: ", error.what());
  }
}

bool is_utf8(const std::string& bytes) {
  try {
    return !Json(bytes).dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

}  // namespace plait::detail
