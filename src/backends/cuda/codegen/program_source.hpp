#pragma once

#include "backends/cuda/codegen/kernel_spec.hpp"

namespace plait::detail::cuda {

/// Writes an elementwise program as the members of a struct, in pieces that kernels choose from.
class ProgramSource {
 public:
  /// For a program whose outputs are stored.
  explicit ProgramSource(const ProgramVariant& variant);
  /// For a program that the caller has lowered.
  ProgramSource(const ProgramVariant& variant, Code code)
      : variant_(variant), code_(std::move(code)) {}

  const Code& code() const { return code_; }

  /// `Index`, `LANES`, `INPUTS`, `OPERANDS` and `Operands`; `Inputs` and `Outputs`, with the
  /// vectors `x0`, `x1`, ... and `y0`, `y1`, ...; `load_inputs(in, operands, offsets)`; and
  /// `compute(out, in, operands)`.
  std::string computation() const;
  /// `store_outputs(out, operands, offsets)`.
  std::string stores() const;
  /// `input_number<I>(in)` and `output_number<I>(out)`, which give one of the vectors.
  std::string numbered_fields() const;

 private:
  ProgramVariant variant_;
  Code code_;
};

}  // namespace plait::detail::cuda
