#include "backends/cuda/runtime/compiler.hpp"

#include <algorithm>
#include <array>
#include <iomanip>
#include <memory>
#include <optional>

#include "backends/cuda/runtime/libraries.hpp"
#include "embedded/cuda_headers.hpp"
#include "platform/errors.hpp"
#include "platform/files.hpp"

namespace plait::detail::cuda {
namespace {

namespace fs = std::filesystem;
using Options = std::array<std::string, 4>;

constexpr std::size_t digest_length = 16;

/// 64-bit FNV-1a, in hexadecimal.
std::string digest(std::string_view bytes) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<std::uint8_t>(byte)) * 0x100000001B3;
  return text(std::hex, std::setw(digest_length), std::setfill('0'), hash);
}

std::optional<fs::path> cache_folder() {
  if (auto folder = path_variable("PLAIT_CACHE_DIR")) return folder;
  if (const auto caches = path_variable("XDG_CACHE_HOME")) return *caches / "plait";
  if (const auto home = path_variable("HOME")) return *home / ".cache" / "plait";
  return std::nullopt;
}

// An entry is its whole key, the code, then a digest of both. So neither a collision of names nor a
// damaged file can load the wrong code. The cache only saves time, and its failures are not errors.

std::optional<std::string> read_entry(const fs::path& path, const std::string& key) {
  try {
    const InputFile file(path, "compile");
    if (file.size() < key.size() + digest_length) return std::nullopt;
    const std::string entry = file.read_text(0, file.size() - digest_length);
    if (!entry.starts_with(key) || digest(entry) != file.read_text(entry.size(), digest_length)) {
      return std::nullopt;
    }
    return entry.substr(key.size());
  } catch (const Error&) {
    return std::nullopt;
  }
}

void write_entry(const fs::path& path, const std::string& entry) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  try {
    AtomicOutputFile file(path, "compile");
    file.write(entry + digest(entry));
    file.commit(/*durable=*/false);
  } catch (const OSError&) {  // NOLINT(bugprone-empty-catch)
  }
}

/// The GPU's own architecture if NVRTC knows it, or else the newest virtual one that the GPU runs.
std::string architecture_for(int capability) {
  const auto& nvrtc = library<Nvrtc>();
  int count = 0;
  nvrtc.nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(count);
  nvrtc.nvrtcGetSupportedArchs(known.data());
  std::erase_if(known, [&](int architecture) { return architecture > capability; });
  if (known.empty()) fail<Error>("NVRTC", "version ", nvrtc.version, " is too new for this GPU");
  const int nearest = std::ranges::max(known);
  if (nearest < capability) return text("compute_", nearest);
  return text("sm_", capability, capability == 90 ? "a" : "");
}

std::string run_nvrtc(const std::string& source, const Options& options, const Headers& headers) {
  const auto& nvrtc = library<Nvrtc>();
  const auto check_nvrtc = [&](nvrtcResult result, const std::string& log = "") {
    if (result != NVRTC_SUCCESS) fail<Error>("NVRTC", nvrtc.nvrtcGetErrorString(result), '\n', log);
  };
  nvrtcProgram program = nullptr;
  check_nvrtc(nvrtc.nvrtcCreateProgram(&program, source.c_str(), "plait.cu",
                                       static_cast<int>(headers.names.size()), headers.texts.data(),
                                       headers.names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(nvrtc.nvrtcDestroyProgram)> owner(
      &program, nvrtc.nvrtcDestroyProgram);
  const auto fetch = [&](auto get_size, auto get) {
    std::size_t size = 0;
    check_nvrtc(get_size(program, &size));
    std::string bytes(size, '\0');
    if (size > 0) check_nvrtc(get(program, bytes.data()));
    return bytes;
  };

  std::array<const char*, std::tuple_size_v<Options>> flags{};
  for (std::size_t i = 0; i < flags.size(); ++i) flags[i] = options[i].c_str();
  const nvrtcResult result = nvrtc.nvrtcCompileProgram(program, flags.size(), flags.data());
  check_nvrtc(result, fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog));
  // A virtual architecture has no machine code.
  std::string code = fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN);
  if (code.empty()) code = fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX);
  return code;
}

}  // namespace

Headers::Headers(std::span<const std::pair<const char*, const char*>> files) {
  std::string all;
  for (const auto& [name, contents] : files) {
    names.push_back(name);
    texts.push_back(contents);
    all.append(name).append(digest(contents));
  }
  fingerprint = digest(all);
}

const Headers& Headers::embedded() {
  // Never destroyed, since other threads may still be compiling when the process exits.
  static const Headers& headers = *new Headers(embedded::cuda_headers);
  return headers;
}

std::string compile(const std::string& source, int capability, const Headers& headers) {
  // Without contraction, arithmetic rounds as it does on the CPU, fused or not.
  const Options options{"--gpu-architecture=" + architecture_for(capability), "--std=c++17",
                        "--fmad=false", "--device-as-default-execution-space"};
  std::string key =
      text("NVRTC ", library<Nvrtc>().version, ' ', headers.fingerprint, ' ', source.size());
  for (const std::string& option : options) key += ' ' + option;
  key += '\n' + source;

  const std::optional<fs::path> folder = cache_folder();
  if (!folder) return run_nvrtc(source, options, headers);
  const fs::path path = *folder / (digest(key) + ".kernel");
  if (std::optional<std::string> code = read_entry(path, key)) return *std::move(code);
  std::string code = run_nvrtc(source, options, headers);
  write_entry(path, key + code);
  return code;
}

}  // namespace plait::detail::cuda
