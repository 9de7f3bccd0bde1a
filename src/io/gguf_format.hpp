#pragma once

// The format: "GGUF", a version, the numbers of tensors and keys, each key with its typed value,
// each tensor's name, sizes, type and offset, and then the tensors' bytes, each run padded to the
// alignment. Numbers are little-endian, and a string is its length as 8 bytes and then its bytes.

#include <optional>
#include <string_view>
#include <tuple>

#include "plait/dtype.hpp"
#include "plait/metadata.hpp"

namespace plait::detail::gguf {

inline constexpr std::string_view magic = "GGUF";

inline constexpr const char* alignment_key = "general.alignment";
inline constexpr std::uint32_t default_alignment = 32;

// Each shard of a split file has these: its number from 0, the number of shards, and the number of
// tensors in all of them.
inline constexpr const char* shard_number_key = "split.no";
inline constexpr const char* shard_count_key = "split.count";
inline constexpr const char* tensor_count_key = "split.tensors.count";

// Plait's limits, for reading and writing alike.
inline constexpr std::uint64_t longest_header = 256 << 20;
/// Of a key or a tensor.
inline constexpr std::uint64_t longest_name = 65535;
/// Of keys, and of tensors in one file.
inline constexpr std::uint64_t most_entries = 1 << 20;
inline constexpr std::uint64_t longest_array = 1 << 24;
inline constexpr int deepest_array = 16;
inline constexpr std::uint64_t most_shards = 65535;

/// A value's type is stored as its position here. `MetadataValue` stands for an array.
using ValueTypes =
    std::tuple<std::uint8_t, std::int8_t, std::uint16_t, std::int16_t, std::uint32_t, std::int32_t,
               float, bool, std::string, io::MetadataValue, std::uint64_t, std::int64_t, double>;

/// One of ggml's types of tensors.
struct TensorType {
  /// Null if Plait knows none with this code.
  static const TensorType* find(std::uint32_t code);
  /// Null if GGUF cannot hold the dtype.
  static const TensorType* find(DType dtype);

  /// Plait's own dtype, or else one that a user has registered with this name and block.
  std::optional<DType> dtype() const;

  std::uint32_t code;
  std::string_view name;
  std::int64_t block_size;
  std::int64_t block_bytes;
  std::optional<DType> built_in{};
};

/// The value, if it is an integer of any type that fits 32 bits without a sign.
std::optional<std::uint32_t> count_in(const io::MetadataValue& value);

/// The alignment that the metadata sets, if any. Throws `ValueError`, starting with `subject`,
/// unless it is a power of two of at most 32 bits.
std::optional<std::uint32_t> alignment_in(const io::Metadata& metadata, const char* function,
                                          const std::string& subject);

}  // namespace plait::detail::gguf
