#pragma once

// Generates the source of kernels. A variant holds all that a kernel is specialised on; sizes,
// strides and scalars are arguments.

#include <optional>
#include <string>

#include "primitives/reduce.hpp"

namespace plait::detail::cuda {

inline constexpr int threads_in_block = 256;

/// How an operand's lanes lie in memory.
enum class Access : std::uint8_t { packed, repeated, strided };

/// A few numbers that tell kernels apart.
using KernelKey = SmallVector<std::int64_t, 24>;

/// How a kernel walks its loop.
struct Walk {
  int rank = 1;
  /// The neighbouring elements that a thread takes at once.
  int lanes = 1;
  /// How many such vectors it loads before it computes.
  int unroll = 1;
  /// Whether positions or offsets need 64 bits.
  bool is_wide = false;
};

struct MapVariant {
  const Program* program;
  Walk walk;
  /// For each input, then each output.
  SmallVector<Access, 16> accesses;

  KernelKey key() const;
  std::string source() const;
};

struct ReduceVariant {
  /// Its walk is over the reduced loop, and it has accesses for the inputs only.
  MapVariant terms;
  int kept_rank;
  /// Whether lanes and neighbouring threads run along the reduced loop, not the kept one.
  bool along;
  Combine combine;
  DType result;

  KernelKey key() const;
  std::string source() const;
};

struct SelectVariant {
  Walk walk{};
  int indices = 1;
  bool gathers = false;
  std::optional<Combine> combine{};
  /// With `combine`, a compute type. Otherwise any dtype of the size that is moved at once.
  DType element{};

  KernelKey key() const;
  std::string source() const;
};

struct ScanVariant {
  Walk walk{};
  Combine combine;
  DType dtype;
  /// Whether each thread takes a whole row.
  bool has_short_rows;

  KernelKey key() const;
  std::string source() const;
};

struct SortVariant {
  /// `Stage` in `sort.cuh`.
  enum Stage : std::uint8_t { whole_rows, count_digits, move_by_digit };

  Walk walk;
  Stage stage;
  DType keys;

  KernelKey key() const;
  std::string source() const;
};

}  // namespace plait::detail::cuda
