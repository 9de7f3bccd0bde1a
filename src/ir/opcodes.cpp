#include "ir/opcodes.hpp"

#include <algorithm>
#include <array>
#include <numbers>

#include "ir/expansions.hpp"

namespace plait::detail {
namespace {

namespace cx = complex_expansion;
using D = const Partial&;
using A = const Operands&;
using std::numbers::inv_sqrtpi;
using std::numbers::ln10;
using std::numbers::ln2;
using enum TypeRule::Kinds;

constexpr TypeRule any{};
constexpr TypeRule numeric{integers | floats | complexes};
constexpr TypeRule ordered{booleans | integers | floats};
constexpr TypeRule real_numeric{integers | floats};
constexpr TypeRule integer{integers};
constexpr TypeRule bitwise{booleans | integers};
constexpr TypeRule inexact{floats | complexes, true};
constexpr TypeRule floating{floats, true};
constexpr TypeRule real_valued{.result = TypeRule::Result::real};
constexpr TypeRule equality{.result = TypeRule::Result::boolean};
constexpr TypeRule ordering{.kinds = ordered.kinds, .result = TypeRule::Result::boolean};
constexpr TypeRule float_test{floats, true, TypeRule::Result::boolean};

Value flat(D /*d*/) { return {}; }
Value unit(D d) { return d.incoming; }

/// Ties share the gradient, and NaN passes it on.
Value share_of_extreme(D d, const Value& other_wins) {
  return where(other_wins, 0, where(d.x == d.y, d.incoming * 0.5, d.incoming));
}

Value pow_derivative(D d) {
  // The guards keep 0 * infinity out of this derivative and the next.
  if (d.first) return d.incoming * d.y * pow(d.x, where((d.y == 0) & (d.x == 0), 0, d.y - 1));
  return d.incoming * d.out *
         log(where(((d.x == 0) & (real(d.y) >= 0)) | (isinf(d.x) & (d.out == 0)), 1, d.x));
}

Value atan2_derivative(D d) {
  const Value length = hypot(d.x, d.y);
  return d.incoming * (where(isinf(length), 0, d.first ? d.y : -d.x) / length / length);
}

Value hypot_derivative(D d) {
  const Value& own = d.first ? d.x : d.y;
  // The ratio comes first, since it is at most 1 and cannot overflow.
  const Value ratio =
      where(isinf(own), sign(own), own) / where((d.out == 0) | isinf(own), 1, d.out);
  return d.incoming * ratio;
}

Value logaddexp_derivative(D d) {
  // Equal infinities would subtract to NaN.
  const Value gap = d.first ? d.x - d.y : d.y - d.x;
  return d.incoming * sigmoid(where((d.x == d.y) & isinf(d.x), 0, gap));
}

template <Op op>
Value partwise(A a) {
  if (!a.y.defined()) return make_complex(compute(op, {real(a.x)}), compute(op, {imag(a.x)}));
  return make_complex(compute(op, {real(a.x), real(a.y)}), compute(op, {imag(a.x), imag(a.y)}));
}

/// A circular function from its hyperbolic twin.
template <Op twin>
Value turned(A a) {
  return cx::over_i(compute(twin, {cx::times_i(a.x)}));
}

// Conversions, the parts of complex numbers, `row_sum` and `spread` are linear maps between types
// or extents, which `differentiate.cpp` transposes itself.
//
// WGSL has no overloading, so its library names functions after an opcode and its operands' type,
// such as `exp_float32`. Where there is one, it takes the spelling's place.
// clang-format off
constexpr std::array<OpInfo, static_cast<std::size_t>(Op::count)> table{{
  // op, name, arity, types, spellings, derivative, expansion, complex expansion
  {Op::input, "input", 0},
  {Op::input_imag, "input_imag", 0},
  {Op::scalar, "scalar", 0},
  {Op::constant, "constant", 0},
  {Op::index, "index", 0},

  {Op::row_sum, "row_sum", 1, floating},
  {Op::row_max, "row_max", 1, floating, nullptr, flat},
  {Op::spread, "spread", 1},

  {Op::convert, "convert", 1, any, "$T($0)", nullptr, expansion::convert, cx::convert},
  {Op::cast, "cast", 1, any, nullptr, nullptr, expansion::cast},
  {Op::round_to, "round_to", 1, any, {"$T(rounded_to<$S>($0))", "decode_$S(encode_$S($0))"}},
  {Op::bitcast, "bitcast", 1, any, "bitcast<$T>($0)", flat},
  {Op::stop_gradient, "stop_gradient", 1, any, nullptr, flat,
   [](A a) { return a.x; }, [](A a) { return a.x; }},
  {Op::where, "where", 3, any, {"$0 ? $1 : $2", "select($2, $1, $0 != 0)"},
   [](D d) { return d.second ? where(d.x, d.incoming, 0) : where(d.x, 0, d.incoming); }, nullptr,
   [](A a) { return make_complex(where(a.x, real(a.y), real(a.z)), where(a.x, imag(a.y), imag(a.z))); }},

  {Op::make_complex, "make_complex", 2, floating},
  {Op::real, "real", 1, real_valued},
  {Op::imag, "imag", 1, real_valued},

  {Op::add, "add", 2, any, "$0 + $1", unit, nullptr, partwise<Op::add>},
  {Op::subtract, "subtract", 2, numeric, "$0 - $1",
   [](D d) { return d.first ? d.incoming : -d.incoming; }, nullptr, partwise<Op::subtract>},
  {Op::multiply, "multiply", 2, any, "$0 * $1",
   [](D d) { return d.incoming * (d.first ? d.y : d.x); }, nullptr, cx::multiply},
  {Op::divide, "divide", 2, inexact, "$0 / $1",
   [](D d) { return d.first ? d.incoming / d.y : -(d.incoming / d.y) * d.out; }, nullptr, cx::divide},
  {Op::mul_add, "mul_add", 3, any, "fma($0, $1, $2)",
   [](D d) { return d.first ? d.incoming * d.y : d.second ? d.incoming * d.x : d.incoming; },
   expansion::mul_add, expansion::mul_add},
  {Op::negative, "negative", 1, numeric, "-$0",
   [](D d) { return -d.incoming; }, nullptr, partwise<Op::negative>},
  {Op::abs, "abs", 1, real_valued, "fabs($0)", [](D d) { return d.incoming * sign(d.x); }, expansion::abs},
  {Op::sign, "sign", 1, numeric, nullptr, flat, expansion::sign},
  {Op::minimum, "minimum", 2, ordered, {"minimum($0, $1)", "min($0, $1)"},
   [](D d) { return share_of_extreme(d, d.first ? d.y < d.x : d.x < d.y); }},
  {Op::maximum, "maximum", 2, ordered, {"maximum($0, $1)", "max($0, $1)"},
   [](D d) { return share_of_extreme(d, d.first ? d.y > d.x : d.x > d.y); }},
  {Op::pow, "pow", 2, numeric, "power($0, $1)", pow_derivative, nullptr, cx::pow},

  {Op::floor_divide, "floor_divide", 2, real_numeric, nullptr, flat, expansion::floor_divide},
  {Op::remainder, "remainder", 2, real_numeric, nullptr,
   [](D d) { return d.first ? d.incoming : -d.incoming * floor_divide(d.x, d.y); }, expansion::remainder},
  {Op::quotient, "quotient", 2, integer, "$0 / $1"},
  {Op::fmod, "fmod", 2, floating, "fmod($0, $1)"},
  {Op::multiply_high, "multiply_high", 2, integer, "multiply_high($0, $1)"},

  {Op::floor, "floor", 1, ordered, "floor($0)", flat, expansion::keep_integers},
  {Op::ceil, "ceil", 1, ordered, "ceil($0)", flat, expansion::keep_integers},
  {Op::trunc, "trunc", 1, ordered, "trunc($0)", flat, expansion::keep_integers},
  {Op::round, "round", 1, any, {"rint($0)", "round($0)"}, flat, expansion::keep_integers, partwise<Op::round>},
  {Op::signbit, "signbit", 1, float_test, nullptr, nullptr, expansion::signbit},
  {Op::copysign, "copysign", 2, floating, "copysign($0, $1)",
   [](D d) { return d.first ? d.incoming * sign(d.x) * sign(d.out) : Value(); }},
  {Op::nextafter, "nextafter", 2, floating, nullptr,
   [](D d) { return d.first ? d.incoming : Value(); }, expansion::nextafter},

  {Op::equal, "equal", 2, equality, {"$0 == $1", "u32($0 == $1)"}, nullptr, nullptr,
   [](A a) { return (real(a.x) == real(a.y)) & (imag(a.x) == imag(a.y)); }},
  {Op::not_equal, "not_equal", 2, equality, {"$0 != $1", "u32($0 != $1)"}, nullptr, nullptr,
   [](A a) { return ~(a.x == a.y); }},
  {Op::less, "less", 2, ordering, {"$0 < $1", "u32($0 < $1)"}},
  {Op::less_equal, "less_equal", 2, ordering, {"$0 <= $1", "u32($0 <= $1)"}},

  {Op::bit_and, "bit_and", 2, bitwise, "$0 & $1"},
  {Op::bit_or, "bit_or", 2, bitwise, "$0 | $1"},
  {Op::bit_xor, "bit_xor", 2, bitwise, "$0 ^ $1"},
  {Op::invert, "invert", 1, bitwise, nullptr, nullptr, expansion::invert},
  {Op::left_shift, "left_shift", 2, integer, nullptr, nullptr, expansion::left_shift},
  {Op::right_shift, "right_shift", 2, integer, nullptr, nullptr, expansion::right_shift},
  {Op::raw_left_shift, "raw_left_shift", 2, integer, {"$0 << $1", "$0 << u32($1)"}},
  {Op::raw_right_shift, "raw_right_shift", 2, integer, {"$0 >> $1", "$0 >> u32($1)"}},

  {Op::sqrt, "sqrt", 1, inexact, "sqrt($0)", [](D d) { return d.incoming * 0.5 / d.out; }, nullptr, cx::sqrt},
  {Op::rsqrt, "rsqrt", 1, inexact, "rsqrt($0)",
   [](D d) { return d.incoming * -0.5 * d.out * d.out * d.out; }, nullptr, [](A a) { return 1 / sqrt(a.x); }},
  {Op::cbrt, "cbrt", 1, floating, "cbrt($0)", [](D d) { return d.incoming / (3 * d.out * d.out); }},
  {Op::hypot, "hypot", 2, floating, "hypot($0, $1)", hypot_derivative},
  {Op::exp, "exp", 1, inexact, "exp($0)", [](D d) { return d.incoming * d.out; }, nullptr, cx::exp},
  {Op::exp2, "exp2", 1, inexact, "exp2($0)",
   [](D d) { return d.incoming * d.out * ln2; }, nullptr, [](A a) { return exp(cx::scaled(a.x, ln2)); }},
  {Op::expm1, "expm1", 1, inexact, "expm1($0)", [](D d) { return d.incoming * exp(d.x); }, nullptr, cx::expm1},
  {Op::log, "log", 1, inexact, "log($0)", [](D d) { return d.incoming / d.x; }, nullptr, cx::log},
  {Op::log2, "log2", 1, inexact, "log2($0)",
   [](D d) { return d.incoming / (d.x * ln2); }, nullptr, [](A a) { return cx::scaled(log(a.x), 1 / ln2); }},
  {Op::log10, "log10", 1, inexact, "log10($0)",
   [](D d) { return d.incoming / (d.x * ln10); }, nullptr, [](A a) { return cx::scaled(log(a.x), 1 / ln10); }},
  {Op::log1p, "log1p", 1, inexact, "log1p($0)", [](D d) { return d.incoming / (d.x + 1); }, nullptr, cx::log1p},
  {Op::logaddexp, "logaddexp", 2, floating, nullptr, logaddexp_derivative, expansion::logaddexp},
  {Op::sigmoid, "sigmoid", 1, floating, nullptr,
   [](D d) { return d.incoming * d.out * (1 - d.out); }, [](A a) { return 1 / (1 + exp(-a.x)); }},
  {Op::erf, "erf", 1, floating, "erf($0)", [](D d) { return d.incoming * (2 * inv_sqrtpi) * exp(-d.x * d.x); }},

  {Op::sin, "sin", 1, inexact, "sin($0)",
   [](D d) { return d.incoming * cos(d.x); }, nullptr, turned<Op::sinh>},
  {Op::cos, "cos", 1, inexact, "cos($0)",
   [](D d) { return -d.incoming * sin(d.x); }, nullptr, [](A a) { return cosh(cx::times_i(a.x)); }},
  {Op::tan, "tan", 1, inexact, "tan($0)",
   [](D d) { return d.incoming * (1 + d.out * d.out); }, nullptr, turned<Op::tanh>},
  {Op::asin, "asin", 1, inexact, "asin($0)",
   [](D d) { return d.incoming * rsqrt((1 - d.x) * (1 + d.x)); }, nullptr, turned<Op::asinh>},
  {Op::acos, "acos", 1, inexact, "acos($0)",
   [](D d) { return -d.incoming * rsqrt((1 - d.x) * (1 + d.x)); }, nullptr, cx::acos},
  {Op::atan, "atan", 1, inexact, "atan($0)",
   [](D d) { return d.incoming / (1 + d.x * d.x); }, nullptr, turned<Op::atanh>},
  {Op::atan2, "atan2", 2, floating, "atan2($0, $1)", atan2_derivative},
  {Op::sinh, "sinh", 1, inexact, "sinh($0)", [](D d) { return d.incoming * cosh(d.x); }, nullptr, cx::sinh},
  {Op::cosh, "cosh", 1, inexact, "cosh($0)", [](D d) { return d.incoming * sinh(d.x); }, nullptr, cx::cosh},
  {Op::tanh, "tanh", 1, inexact, "tanh($0)",
   [](D d) { return d.incoming * (1 - d.out * d.out); }, nullptr, cx::tanh},
  {Op::asinh, "asinh", 1, inexact, "asinh($0)",
   [](D d) { return d.incoming / cosh(d.out); }, nullptr, cx::asinh},
  {Op::acosh, "acosh", 1, inexact, "acosh($0)",
   [](D d) { return d.incoming * rsqrt(d.x - 1) * rsqrt(d.x + 1); }, nullptr, cx::acosh},
  {Op::atanh, "atanh", 1, inexact, "atanh($0)",
   [](D d) { return d.incoming / ((1 - d.x) * (1 + d.x)); }, nullptr, cx::atanh},
}};
// clang-format on

static_assert(std::ranges::adjacent_find(table, std::greater_equal(), &OpInfo::op) == table.end(),
              "the table has one row for each opcode, in their order");

}  // namespace

const OpInfo& info(Op op) { return table[static_cast<std::size_t>(op)]; }

}  // namespace plait::detail
