#pragma once

#include <nlohmann/json.hpp>
#include <optional>

namespace plait::detail {

using Json = nlohmann::json;

/// The limit of the reference safetensors reader.
inline constexpr std::uint64_t longest_json = 100'000'000;

struct JsonObject {
  Json fields;
  /// The order of the text, which `Json` forgets.
  std::vector<std::string> keys;
};

/// Parses one object, with the keys of its member `listed`, or else with its own. Throws
/// `ValueError`, starting with `subject`, for anything else, for a repeated key and for deep
/// nesting.
JsonObject parse_json_object(const std::string& source, const std::string& subject,
                             const std::optional<std::string>& listed = std::nullopt);

/// Whether the bytes are well-formed UTF-8.
bool is_utf8(const std::string& bytes);

}  // namespace plait::detail
