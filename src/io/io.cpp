#include "plait/io.hpp"

#include "core/errors.hpp"
#include "io/safetensors.hpp"

namespace plait::io {
namespace {

void require_known_format(const std::filesystem::path& path, const char* function) {
  if (path.extension() != ".safetensors") {
    detail::fail<ValueError>(function, "the extension of ", path,
                             " names no format; use .safetensors");
  }
}

}  // namespace

void save(const std::filesystem::path& path, const NamedTensors& data) {
  require_known_format(path, "save");
  detail::save_safetensors(path, data);
}

NamedTensors load_tensors(const std::filesystem::path& path, Device device) {
  require_known_format(path, "load");
  return detail::load_safetensors(path, device);
}

}  // namespace plait::io
