#pragma once

#include <memory>

#include "io/elements.hpp"

struct zip;

namespace plait::detail {

struct ZipMember {
  std::string name;
  /// The member and its archive, for errors.
  std::string description;
  std::uint64_t index = 0;
  /// Its bytes once expanded.
  std::uint64_t size = 0;
};

/// An open ZIP archive, whose members claim no more bytes than it can hold.
class ZipReader {
 public:
  explicit ZipReader(const std::filesystem::path& path);

  /// Its files, without folders.
  const std::vector<ZipMember>& members() const { return members_; }
  /// A member's bytes. Reading the last of them checks its CRC.
  ByteSource open(const ZipMember& member) const;

 private:
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::vector<ZipMember> members_;
};

}  // namespace plait::detail
