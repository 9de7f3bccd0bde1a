#pragma once

#include <filesystem>
#include <memory>

#pragma GCC visibility push(default)
namespace plait {

namespace detail {
class Profiler;
}

/// A scope that times every kernel of every thread, and writes a Chrome trace, which Perfetto
/// opens. Meanwhile compiled functions and graphs launch their kernels one by one.
class [[nodiscard]] Profile {
 public:
  /// Throws `OSError` if the file cannot be made, and `ValueError` inside another profile.
  explicit Profile(const std::filesystem::path& path);
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  /// Calls `finish`, and prints what that throws.
  ~Profile();

  /// Ends the scope early: waits for the devices and writes the file. Throws `OSError`.
  void finish();

 private:
  std::shared_ptr<detail::Profiler> profiler_;
};

/// A scope that writes a trace of the kernels in it: `const auto scope = profile("step.json");`.
inline Profile profile(const std::filesystem::path& path) { return Profile(path); }

}  // namespace plait
#pragma GCC visibility pop
