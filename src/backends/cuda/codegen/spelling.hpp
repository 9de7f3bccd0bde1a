// The pieces that kernels' sources are made of.

#pragma once

#include "backends/cuda/codegen/source.hpp"

namespace plait::detail::cuda {

std::string_view type_name(DType dtype);
/// The definition of an integer constant.
std::string constant(std::string_view name, std::int64_t value);
/// A value of a compute type from an expression for its bits.
std::string from_bits(DType dtype, const std::string& bits);
/// An opcode's spelling with its placeholders filled in.
std::string spell(Op op, DType dtype, const std::array<std::string, 3>& operands);
/// `prelude.cuh` and `THREADS`.
std::string preamble();
/// The preamble, `Index`, `RANK`, `LANES` and `UNROLL`.
std::string walk_source(const Walk& walk);
/// `OPERANDS`, and `Operands` as `Bases::add_to` writes it.
std::string operands_source(std::size_t operands, int scalars);
/// A function of two values of a compute type.
std::string function_source(std::string_view name, Op op, DType dtype);
/// `Total` and `identity`.
std::string identity_source(Combine combine, DType total);

}  // namespace plait::detail::cuda
