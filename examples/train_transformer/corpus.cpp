#include "corpus.hpp"

#include <cerrno>
#include <fstream>
#include <iterator>
#include <set>
#include <system_error>

namespace fs = std::filesystem;

namespace {

std::string read_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file)
    throw std::system_error(errno, std::generic_category(), "cannot read " + path.string());
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace

std::string read_corpus(const fs::path& path) {
  if (!fs::is_directory(path)) return read_file(path);
  const std::set<fs::path> extensions{".md", ".txt", ".cpp", ".hpp", ".py"};
  std::set<fs::path> files;  // Sorted, so that a run can be repeated.
  for (fs::recursive_directory_iterator entry(path), end; entry != end; ++entry) {
    const std::string name = entry->path().filename().string();
    if (name.starts_with('.') || name.starts_with("build")) entry.disable_recursion_pending();
    if (entry->is_regular_file() && extensions.contains(entry->path().extension()))
      files.insert(*entry);
  }
  std::string text;
  for (const fs::path& file : files) text += read_file(file);
  return text;
}
