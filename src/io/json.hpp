#pragma once

#include <nlohmann/json.hpp>

namespace plait::detail {

using Json = nlohmann::json;

/// The limit of the reference safetensors reader.
inline constexpr std::uint64_t longest_json = 100'000'000;

/// Parses one object. Throws `ValueError`, starting with `subject`, for anything else, for a
/// repeated key and for deep nesting.
Json parse_json_object(const std::string& source, const std::string& subject);

}  // namespace plait::detail
