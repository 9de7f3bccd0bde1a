#pragma once

// The parts of shaders that are written from programs.

#include <string>

#include "ir/lower.hpp"
#include "ir/row_program.hpp"
#include "primitives/reduce.hpp"

namespace plait::detail::webgpu {

/// The definition of an integer constant.
std::string constant(std::string_view name, std::int64_t value);
/// A function of two values of a compute type.
std::string function_source(std::string_view name, Op op, DType dtype);
std::string identity_source(Combine combine, DType total);

// These throw `TypeError`, naming `function`, if the program computes in `float64`.

/// A function of `Inputs` that gives the program's only output, which is real.
std::string expression_source(std::string_view name, const Program& program, const char* function);
std::string program_source(const Program& program, OutputUse use, const char* function);
std::string row_source(const RowProgram& rows, const char* function);

}  // namespace plait::detail::webgpu
