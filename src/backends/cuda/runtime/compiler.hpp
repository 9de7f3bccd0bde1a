// Just-in-time compilation by NVRTC, with a cache on disk.

#pragma once

#include <span>
#include <string>
#include <vector>

namespace plait::detail::cuda {

/// The files that a kernel's source can include. NVRTC reads none from disk.
struct Headers {
  /// Each file is a name and a text, both string literals.
  explicit Headers(std::span<const std::pair<const char*, const char*>> files);
  /// Plait's own: each `.cuh`, `*params.hpp` and routine, named from `src/`.
  static const Headers& embedded();

  std::vector<const char*> names;
  std::vector<const char*> texts;
  /// A digest of all the names and texts. It is part of the cache's key.
  std::string fingerprint;
};

/// Machine code for the source, for a compute capability such as 90. If that is newer than NVRTC,
/// it is PTX, which the driver translates. It comes from the disk cache if it is there, and goes
/// there if it can. Needs no GPU. Throws `Error` with NVRTC's log.
std::string compile(const std::string& source, int capability,
                    const Headers& headers = Headers::embedded());

}  // namespace plait::detail::cuda
