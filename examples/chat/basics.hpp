#pragma once

// What all the files of this program use.

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <plait/plait.hpp>
#include <sstream>

namespace fs = std::filesystem;
namespace pl = plait;
namespace nn = plait::nn;
using nlohmann::json;
using pl::Tensor;
using std::int64_t;
using Token = std::int32_t;
using Tokens = std::vector<Token>;
using Strings = std::vector<std::string>;

[[noreturn]] void fail(const auto&... words) {
  throw std::runtime_error((std::ostringstream() << ... << words).str());
}

/// Seconds since some fixed moment.
inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// A file's text, without a byte order mark.
inline std::string read_text(const fs::path& file) {
  const std::ifstream in(file, std::ios::binary);
  if (!in || fs::is_directory(file)) fail("cannot read ", file.string());
  const std::string text = (std::ostringstream() << in.rdbuf()).str();
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

inline bool is_block(pl::DType dtype) { return std::ranges::count(pl::all_dtypes, dtype) == 0; }
