// The pieces that kernels' sources are made of.

#pragma once

#include "backends/cuda/codegen/kernel_spec.hpp"

namespace plait::detail::cuda {

std::string_view type_name(DType dtype);
/// The definition of an integer constant.
std::string constant(std::string_view name, std::int64_t value);
std::string type_alias(std::string_view name, DType dtype);
/// The definition of `Index`.
std::string index_alias(bool is_wide);
std::string struct_source(std::string_view name, std::string_view members);
/// The definitions of `OPERANDS` and `Operands`.
std::string operands_members(std::size_t operands, int scalars);
/// The enumerator of `vector.cuh`.
std::string_view access_name(Access access);
/// A value of a compute type from an expression for its bits.
std::string from_bits(DType dtype, const std::string& bits);
/// An opcode's spelling with its placeholders filled in.
std::string spell(Op op, DType dtype, const std::array<std::string, 3>& operands);

}  // namespace plait::detail::cuda
