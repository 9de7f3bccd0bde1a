#pragma once

#include <functional>
#include <string>

#include "platform/files.hpp"

namespace plait::detail {

struct NewZipMember {
  std::string name;
  std::uint64_t size = 0;
  /// Gives its next bytes, which stay valid until the next call, and none at the end.
  std::function<std::span<const std::byte>()> next;
};

/// Writes a whole ZIP archive, with ZIP64 fields where sizes need them. Equal members give equal
/// bytes. Throws `ValueError` for a name that ZIP cannot hold.
void write_zip(AtomicOutputFile& file, std::span<const NewZipMember> members, bool compress);

}  // namespace plait::detail
