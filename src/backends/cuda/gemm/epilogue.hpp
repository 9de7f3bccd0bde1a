#pragma once

#include "backends/cuda/codegen/arguments.hpp"
#include "primitives/map.hpp"

namespace plait::detail::cuda {

/// The program that finishes a stack of products, with its operands. See `epilogue.cuh`.
struct Epilogue {
  const Shape& shape() const { return operands.back().shape; }
  std::span<const Array> inputs() const {
    return std::span(operands).first(map->program->inputs.size() - 1);
  }
  std::span<const Array> outputs() const { return std::span(operands).subspan(inputs().size()); }
  /// With rows and columns exchanged.
  Epilogue transposed() const;

  /// The most neighbouring columns that it can finish at once.
  int widest_lanes() const;
  /// Adds it to a kernel's definitions. The kernel itself supplies the program's input number
  /// `given`, besides the sums.
  void define(Kernel& kernel, int lanes, int given = 0) const;
  void add_to(Arguments& arguments) const;

  const Map* map;
  /// The inputs after the sums, then the outputs, each as [batch, rows, columns].
  std::vector<Array> operands{};
};

/// A stack of matrices with their rows and columns exchanged.
inline Array transposed(const Array& x) { return x.with_layout(x.permuted({0, 2, 1})); }

}  // namespace plait::detail::cuda
