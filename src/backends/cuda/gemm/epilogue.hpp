#pragma once

#include "backends/cuda/codegen/arguments.hpp"
#include "primitives/map.hpp"

namespace plait::detail::cuda {

/// The program that is fused after a batch of products, and its operands. The kernels' side is
/// `fused_epilogue.cuh`.
struct GemmEpilogue {
  const Shape& shape() const { return operands.back().shape; }
  std::span<const Array> inputs() const {
    return std::span(operands).first(map->program->inputs.size() - 1);
  }
  std::span<const Array> outputs() const { return std::span(operands).subspan(inputs().size()); }
  /// With rows and columns exchanged.
  GemmEpilogue transposed() const;

  /// The most neighbouring columns that one vector can hold.
  int widest_lanes() const;
  /// Adds what `fused_epilogue.cuh` needs to a `Config`, except `Accumulator`. Besides the
  /// accumulators, the kernel itself supplies the program's input number `given`.
  void add_to_config(KernelSpec& kernel, int lanes, int given = 0) const;
  /// Appends a `kernels::EpilogueParams`.
  void append_to(Arguments& arguments) const;

  const Map* map;
  /// The inputs after the accumulators, then the outputs, each as [batch, rows, columns].
  std::vector<Array> operands{};
};

/// A batch of matrices with their rows and columns exchanged.
inline Array transposed(const Array& x) { return x.with_layout(x.permuted({0, 2, 1})); }

}  // namespace plait::detail::cuda
