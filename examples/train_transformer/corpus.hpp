#pragma once

#include <filesystem>
#include <string>

/// The bytes of a file, or of the documents and source files under a folder, without its hidden and
/// build folders. Throws `std::runtime_error` if one cannot be read.
std::string read_corpus(const std::filesystem::path& path);
