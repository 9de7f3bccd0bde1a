#include "ir/value.hpp"

#include <cmath>
#include <limits>
#include <optional>

#include "core/dtype.hpp"
#include "ir/builder.hpp"

namespace plait::detail {
namespace {

DType promote_all(std::span<const Value> values, const char* function) {
  std::optional<DType> strong;
  DType weak = bool_;
  for (const Value& value : values) {
    if (!value.is_weak()) {
      strong = promote(strong.value_or(value.dtype()), value.dtype(), function);
    } else if (kind_rank(value.dtype()) > kind_rank(weak)) {
      weak = value.dtype();
    }
  }
  return strong ? promote_with_scalar(*strong, weak) : weak;
}

Value convert_in(Builder& builder, const Value& x, DType dtype) {
  if (x.is_weak()) return builder.strengthen(x, dtype, false);
  return x.dtype() == dtype ? x : builder.emit(Op::convert, dtype, {&x, 1});
}

Value direction(const Value& z) {
  const Value length = where(z == 0, 1, abs(z));
  return make_complex(real(z) / length, imag(z) / length);
}

/// Whether x is an integer that promotion with `other` would round, or refuse.
bool outgrows(const Value& x, const Value& other) {
  if (x.is_weak() || other.is_weak() || !x.dtype().is_integer()) return false;
  if (!other.dtype().is_inexact()) {
    return x.dtype() == uint64 && other.dtype().kind() == Kind::signed_integer;
  }
  return x.dtype().itemsize() >= compute_type(real_type(other.dtype())).itemsize();
}

/// How one number lies to another. None of these holds for NaN.
struct Relation {
  Value is_below;
  Value is_equal;
  Value is_above;
};

/// The exact relation of an integer to a number that it outgrows.
Relation relate(const Value& integer, const Value& other) {
  if (other.dtype().is_integer()) {
    const Value is_unsigned = other >= 0;
    const Value same = convert(other, uint64);
    return {is_unsigned & (integer < same), is_unsigned & (integer == same),
            ~is_unsigned | (integer > same)};
  }
  // Rounding keeps the order, so only a tie needs a second look, which is as integers.
  const Value y = widen(real(other));
  const Value rounded = convert(integer, y.dtype());
  const Value back = convert(rounded, integer.dtype());
  const bool is_signed = integer.dtype().kind() == Kind::signed_integer;
  const double beyond = std::ldexp(1.0, 8 * integer.dtype().itemsize() - (is_signed ? 1 : 0));
  const Value rounds_up = (integer < back) | (rounded >= beyond);
  const Value rounds_down = integer > back;
  const Value ties =
      other.dtype().is_complex() ? (rounded == y) & (imag(other) == 0) : rounded == y;
  return {(rounded < y) | (ties & rounds_up), ties & ~(rounds_up | rounds_down),
          (rounded > y) | (ties & rounds_down)};
}

/// The result of `op` if it is a comparison that promotion would spoil, or else no value.
Value exact_comparison(Op op, const Values& args) {
  const bool orders = op == Op::less || op == Op::less_equal;
  if (!orders && op != Op::equal && op != Op::not_equal) return {};
  const bool is_first = outgrows(args[0], args[1]);
  if (!is_first && !outgrows(args[1], args[0])) return {};
  const Value& other = args[is_first ? 1 : 0];
  if (orders && other.dtype().is_complex()) return {};
  const Relation relation = relate(args[is_first ? 0 : 1], other);
  if (!orders) return op == Op::equal ? relation.is_equal : ~relation.is_equal;
  const Value& is_less = is_first ? relation.is_below : relation.is_above;
  return op == Op::less ? is_less : is_less | relation.is_equal;
}

}  // namespace

DType common_type(std::initializer_list<Value> values) {
  return promote_all(values, Builder::of(values).function());
}

Value compute(Op op, Values args) {
  if (const Value exact = exact_comparison(op, args); exact.defined()) return exact;
  Builder& builder = Builder::of(args);
  const TypeRule rule = info(op).types;
  // The condition of `where` takes no part in promotion.
  const std::span<Value> promoted = std::span(args).subspan(op == Op::where ? 1 : 0);
  if (op == Op::where) args[0] = convert_in(builder, args[0], bool_);

  DType dtype = promote_all(promoted, builder.function());
  if (rule.inexact) dtype = inexact_type(dtype);
  if ((rule.kinds >> kind_rank(dtype) & 1) == 0) {
    fail<TypeError>(builder.function(), "not defined for ", dtype);
  }
  if (op == Op::make_complex) dtype = compute_type(dtype);
  for (Value& arg : promoted) arg = convert_in(builder, arg, dtype);

  // These two are not holomorphic, so they are differentiated through their parts.
  if (op == Op::abs && dtype.is_complex()) return hypot(real(args[0]), imag(args[0]));
  if (op == Op::sign && dtype.is_complex()) return direction(args[0]);
  if (op == Op::real && !dtype.is_complex()) return args[0];
  if (op == Op::imag && !dtype.is_complex()) return builder.constant(0, dtype);
  if (op == Op::make_complex) dtype = complex_type(dtype);
  if (rule.result == TypeRule::Result::boolean) dtype = bool_;
  if (rule.result == TypeRule::Result::real) dtype = real_type(dtype);
  return builder.emit(op, dtype, args);
}

Value convert(const Value& x, DType dtype) { return convert_in(x.builder(), x, dtype); }

Value cast(const Value& x, DType dtype) {
  if (x.dtype().is_complex() && !dtype.is_complex() && dtype != bool_) {
    fail<TypeError>(x.builder().function(), "a cast from ", x.dtype(), " to ", dtype,
                    " would drop the imaginary part; take real() or abs() first");
  }
  if (x.is_weak()) return x.builder().strengthen(x, dtype, true);
  if (x.dtype() == dtype || !is_narrow_float(dtype)) return convert(x, dtype);
  return x.builder().emit(Op::cast, dtype, {&x, 1});
}

Value bitcast(const Value& x, DType dtype) { return x.builder().emit(Op::bitcast, dtype, {&x, 1}); }

Value to_inexact(const Value& x) { return convert(x, inexact_type(x.dtype())); }

Value widen(const Value& x) {
  return is_narrow_float(x.dtype()) ? convert(x, compute_type(x.dtype())) : x;
}

Value constant_like(const Value& x, const Scalar& number) {
  return x.builder().constant(number, x.dtype());
}

Value isnan(const Value& x) {
  if (!x.dtype().is_inexact()) return x.builder().constant(false, bool_);
  return x != x;  // NOLINT(misc-redundant-expression)
}

Value isinf(const Value& x) {
  if (!x.dtype().is_inexact()) return x.builder().constant(false, bool_);
  if (x.dtype().is_complex()) return isinf(real(x)) | isinf(imag(x));
  return abs(x) == std::numeric_limits<double>::infinity();
}

Value conj(const Value& x) { return x.dtype().is_complex() ? make_complex(real(x), -imag(x)) : x; }

}  // namespace plait::detail
