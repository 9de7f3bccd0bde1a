// The parameter of `map_each.cuh`: a table with a row for each group of operands.

#pragma once

#include "backends/cuda/codegen/params.hpp"

#ifndef __CUDACC__
#include <limits>
#include "backends/cuda/codegen/arguments.hpp"
#endif

namespace plait::kernels {

/// The size of a kernel's parameter that every driver allows.
inline constexpr int most_parameter_bytes = 4096;

struct GroupExtent {
  /// It ascends from row to row, and is the largest `int64` in unused rows.
  int64 first_block;
  int64 count;
  /// Whether every operand that is not repeated starts at a whole vector.
  int64 is_aligned;
};

template <class Program, int Groups>
struct MapEachParams {
  struct Group : GroupExtent {
    void* bases[Program::OPERANDS];
  };

  /// Only its scalars are used.
  typename Program::Operands operands;
  Group groups[Groups];
};

}  // namespace plait::kernels

#ifndef __CUDACC__
namespace plait::detail::cuda {

/// Lays out `kernels::MapEachParams`, row by row.
class MapEachTable {
 public:
  /// How many rows fit in a parameter. It may be negative.
  static std::int64_t capacity(std::int64_t operands, std::int64_t scalars) {
    return (kernels::most_parameter_bytes / 8 - 2 * operands - scalars) / (extent_words + operands);
  }

  MapEachTable(std::int64_t operands, const ScalarBits& scalars) : operands_(operands) {
    fill(2 * operands, 0);
    for (const std::uint64_t bits : scalars) arguments_.append(bits);
  }

  void add_row(const kernels::GroupExtent& extent, const Bases& bases) {
    arguments_.append(extent);
    for (std::size_t i = 0; i < bases.size(); ++i) arguments_.append(bases.address(i));
  }
  /// The driver copies the whole table, and the kernel's search reads its unused rows too.
  void add_unused_rows(std::int64_t rows) {
    fill(rows * (extent_words + operands_), std::numeric_limits<std::int64_t>::max());
  }

  const Arguments& arguments() const { return arguments_; }

 private:
  static constexpr std::int64_t extent_words = sizeof(kernels::GroupExtent) / 8;

  void fill(std::int64_t words, std::int64_t value) {
    for (std::int64_t i = 0; i < words; ++i) arguments_.append(value);
  }

  std::int64_t operands_;
  Arguments arguments_;
};

}  // namespace plait::detail::cuda
#endif
