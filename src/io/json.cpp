#include "io/json.hpp"

#include <array>
#include <set>

#include "platform/errors.hpp"

namespace plait::detail {

Json parse_json_object(const std::string& source, const std::string& subject) {
  constexpr int deepest = 32;
  std::array<std::set<std::string>, deepest + 1> keys_at_depth;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth >= deepest) fail<ValueError>("load", subject, " is nested too deeply");
    if (event == Json::parse_event_t::object_start) keys_at_depth[depth + 1].clear();
    if (event == Json::parse_event_t::key && !keys_at_depth[depth].insert(parsed).second) {
      fail<ValueError>("load", subject, " names ", parsed.dump(), " twice");
    }
    return false;
  };
  try {
    // The checking pass keeps nothing: with a callback, keeping values takes quadratic time.
    const Json discarded = Json::parse(source, check);
    Json fields = Json::parse(source);
    if (!fields.is_object()) fail<ValueError>("load", subject, " is not a JSON object");
    return fields;
  } catch (const Json::exception& error) {
    fail<ValueError>("load", subject, " is not JSON in UTF-8: ", error.what());
  }
}

}  // namespace plait::detail
