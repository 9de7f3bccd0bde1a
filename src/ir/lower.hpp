#pragma once

#include <optional>

#include "ir/program.hpp"

namespace plait::detail {

/// What becomes of a program's outputs.
enum class OutputUse : std::uint8_t {
  /// They are stored, which rounds or wraps them to their dtype.
  stored,
  /// They are computed with, as in a reduction.
  consumed,
};

/// The program as back ends take it.
///
/// - Only sources and opcodes with a spelling remain, and nothing is complex.
/// - Each instruction has one of the six compute types; `round_to` has the narrow float that it
///   rounds to. Booleans are `uint32` 0 or 1.
/// - Arithmetic that wraps is unsigned, so it is defined in every language.
/// - A plain copy moves unsigned integers of the element's size, so it keeps every bit.
Code lower(const Code& code, OutputUse use);

/// As `lower` for stored outputs, but values stay as they are stored, for a back end that has such
/// lanes. Returns nothing unless every value is a byte or a boolean, or the program only copies
/// narrow elements, changes the signs of 16-bit floats, or adds, subtracts and multiplies
/// `complex64`.
std::optional<Code> lower_without_widening(const Code& code);

}  // namespace plait::detail
