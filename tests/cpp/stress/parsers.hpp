#pragma once

// The parsers as targets for fuzzing. Whatever they are given, only a `plait::Error` may come out.

#include <string>
#include <string_view>
#include <vector>

/// `npy`, `npz`, `safetensors`, `gguf`, `mtx` and `einsum`.
const std::vector<std::string>& parser_names();
/// Valid inputs.
std::vector<std::string> seeds_for(const std::string& parser);
/// Parses the input and uses all that it gives. Returns whether it was accepted.
bool feed(const std::string& parser, std::string_view input);
