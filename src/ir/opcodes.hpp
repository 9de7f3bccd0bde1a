#pragma once

#include <cstdint>

#include "plait/dtype.hpp"

namespace plait::detail {

class Value;

/// The scalar operations that programs are made of. `opcodes.cpp` has one row for each.
// clang-format off
enum class Op : std::uint8_t {
  // Sources. The immediate is the input's number, the scalar's slot, or the constant's bits.
  input, input_imag, scalar, constant, index,
  // Between the elements of a row and one value for the row. Only a `RowMap` runs these.
  row_sum, row_max, spread,
  // `convert` leaves a narrow float unrounded; `cast` rounds it, with `round_to`.
  convert, cast, round_to, bitcast, stop_gradient, where,
  make_complex, real, imag,
  add, subtract, multiply, divide, mul_add, negative, abs, sign, minimum, maximum, pow,
  floor_divide, remainder, quotient, fmod, multiply_high,
  floor, ceil, trunc, round, signbit, copysign, nextafter,
  equal, not_equal, less, less_equal,
  bit_and, bit_or, bit_xor, invert, left_shift, right_shift, raw_left_shift, raw_right_shift,
  sqrt, rsqrt, cbrt, hypot, exp, exp2, expm1, log, log2, log10, log1p, logaddexp, sigmoid, erf,
  sin, cos, tan, asin, acos, atan, atan2, sinh, cosh, tanh, asinh, acosh, atanh,
  count,
};
// clang-format on

/// Which dtypes an opcode takes, once its operands are promoted, and which it gives.
struct TypeRule {
  enum Kinds : std::uint8_t { booleans = 1, integers = 2, floats = 4, complexes = 8 };
  enum class Result : std::uint8_t { same, boolean, real };

  std::uint8_t kinds = booleans | integers | floats | complexes;
  /// Whether integers and booleans become `float32` first.
  bool inexact = false;
  Result result = Result::same;
};

struct Partial;
struct Operands;

/// An opcode as source text, with $0, $1 and $2 for the operands, $T for the result's compute type
/// and $S for its storage type.
struct Spellings {
  constexpr Spellings(const char* both = nullptr) : cuda(both), wgsl(both) {}
  constexpr Spellings(const char* in_cuda, const char* in_wgsl) : cuda(in_cuda), wgsl(in_wgsl) {}

  const char* cuda;
  const char* wgsl;
};

/// Everything about one opcode.
struct OpInfo {
  Op op;
  const char* name;
  int arity;
  TypeRule types{};
  /// Back ends implement exactly the sources and the opcodes that have a spelling.
  Spellings spellings{};
  /// The incoming derivative times one partial derivative, or nothing where that is zero. It serves
  /// both modes.
  Value (*derivative)(const Partial&) = nullptr;
  /// The opcode on real operands in terms of others, or nothing if it stays as it is.
  Value (*expand)(const Operands&) = nullptr;
  /// The opcode on complex operands in terms of real ones.
  Value (*expand_complex)(const Operands&) = nullptr;
};

const OpInfo& info(Op op);

}  // namespace plait::detail
