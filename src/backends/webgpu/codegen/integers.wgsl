// Opcodes on integers that the language lacks. A function that has the names of an opcode and of
// its operands' type takes the place of the opcode's spelling.

fn multiply_high_uint32(a: u32, b: u32) -> u32 {
  let low = ((a & 0xFFFFu) * (b & 0xFFFFu)) >> 16u;
  let middle = (a >> 16u) * (b & 0xFFFFu) + low;
  let other_middle = (a & 0xFFFFu) * (b >> 16u) + (middle & 0xFFFFu);
  return (a >> 16u) * (b >> 16u) + (middle >> 16u) + (other_middle >> 16u);
}

fn whole_product(a: u32, b: u32) -> uint64 { return uint64(a * b, multiply_high_uint32(a, b)); }
fn is_negative(x: int64) -> bool { return x.y >= SIGN; }
fn is_below(a: uint64, b: uint64) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }
fn negated_if(condition: bool, x: int64) -> int64 {
  return select(x, negative_uint64(x), condition);
}
fn distance_from_zero(x: int64) -> uint64 { return negated_if(is_negative(x), x); }

fn less_uint64(a: uint64, b: uint64) -> u32 { return u32(is_below(a, b)); }
fn less_int64(a: int64, b: int64) -> u32 {
  return less_uint64(a ^ uint64(0u, SIGN), b ^ uint64(0u, SIGN));
}

#for t int64 uint64
fn add_$t(a: $t, b: $t) -> $t { return $t(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }
fn multiply_$t(a: $t, b: $t) -> $t {
  return whole_product(a.x, b.x) + $t(0u, a.x * b.y + a.y * b.x);
}
fn equal_$t(a: $t, b: $t) -> u32 { return u32(all(a == b)); }
fn not_equal_$t(a: $t, b: $t) -> u32 { return u32(any(a != b)); }
fn less_equal_$t(a: $t, b: $t) -> u32 { return 1u - less_$t(b, a); }
fn minimum_$t(a: $t, b: $t) -> $t { return select(b, a, less_$t(a, b) != 0u); }
fn maximum_$t(a: $t, b: $t) -> $t { return select(a, b, less_$t(a, b) != 0u); }

fn convert_int32_to_$t(x: i32) -> $t { return $t(bitcast<u32>(x), bitcast<u32>(x >> 31u)); }
fn convert_uint32_to_$t(x: u32) -> $t { return $t(x, 0u); }
fn convert_$t_to_int32(x: $t) -> i32 { return bitcast<i32>(x.x); }
fn convert_$t_to_uint32(x: $t) -> u32 { return x.x; }
#end

fn convert_int64_to_uint64(x: int64) -> uint64 { return x; }
fn convert_uint64_to_int64(x: uint64) -> int64 { return x; }

fn subtract_uint64(a: uint64, b: uint64) -> uint64 {
  return uint64(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn negative_uint32(x: u32) -> u32 { return 0u - x; }
fn negative_uint64(x: uint64) -> uint64 { return subtract_uint64(uint64(), x); }

fn multiply_high_uint64(a: uint64, b: uint64) -> uint64 {
  let middle = add_uint64(whole_product(a.y, b.x), uint64(multiply_high_uint32(a.x, b.x), 0u));
  let other_middle = add_uint64(whole_product(a.x, b.y), uint64(middle.x, 0u));
  let carried = add_uint64(uint64(middle.y, 0u), uint64(other_middle.y, 0u));
  return add_uint64(whole_product(a.y, b.y), carried);
}

// The high word of the two after a shift by less than 32.
fn funnel_left(high: u32, low: u32, count: u32) -> u32 {
  return (high << count) | ((low >> 1u) >> (31u - count));
}

fn shifted_left(x: uint64, count: u32) -> uint64 {
  let moved = uint64(x.x << (count & 31u), funnel_left(x.y, x.x, count & 31u));
  return select(moved, uint64(0u, moved.x), count >= 32u);
}

fn shifted_right(x: uint64, count: u32) -> uint64 {
  let part = count & 31u;
  let moved = uint64((x.x >> part) | ((x.y << 1u) << (31u - part)), x.y >> part);
  return select(moved, uint64(moved.y, 0u), count >= 32u);
}

fn raw_left_shift_uint64(x: uint64, count: uint64) -> uint64 { return shifted_left(x, count.x); }
fn raw_right_shift_uint64(x: uint64, count: uint64) -> uint64 { return shifted_right(x, count.x); }
fn raw_right_shift_int64(x: int64, count: int64) -> int64 {
  let signs = int64(0u - (x.y >> 31u));
  return shifted_right(x ^ signs, count.x) ^ signs;
}

fn leading_zeros(x: uint64) -> u32 {
  return select(countLeadingZeros(x.y), 32u + countLeadingZeros(x.x), x.y == 0u);
}

fn quotient_uint64(a: uint64, b: uint64) -> uint64 {
  if ((a.y | b.y) == 0u) { return uint64(a.x / b.x, 0u); }
  var rest = a;
  var whole = uint64();
  for (var bit = i32(leading_zeros(b)) - i32(leading_zeros(a)); bit >= 0; bit--) {
    let part = shifted_left(b, u32(bit));
    let fits = !is_below(rest, part);
    rest = select(rest, subtract_uint64(rest, part), fits);
    whole = shifted_left(whole, 1u) | uint64(u32(fits), 0u);
  }
  return whole;
}

fn quotient_int64(a: int64, b: int64) -> int64 {
  return negated_if(is_negative(a ^ b),
      quotient_uint64(distance_from_zero(a), distance_from_zero(b)));
}

fn pow_uint64(base: uint64, exponent: uint64) -> uint64 {
  var result = uint64(1u, 0u);
  var square = base;
  for (var bits = exponent; any(bits != uint64()); bits = shifted_right(bits, 1u)) {
    result = select(result, multiply_uint64(result, square), (bits.x & 1u) != 0u);
    square = multiply_uint64(square, square);
  }
  return result;
}

fn pow_int64(base: int64, exponent: int64) -> int64 {
  let vanishes = is_negative(exponent) & any(distance_from_zero(base) != uint64(1u, 0u));
  return select(pow_uint64(base, exponent), int64(), vanishes);
}

fn pow_uint32(base: u32, exponent: u32) -> u32 {
  return pow_uint64(uint64(base, 0u), uint64(exponent, 0u)).x;
}

fn pow_int32(base: i32, exponent: i32) -> i32 {
  return bitcast<i32>(pow_int64(convert_int32_to_int64(base), convert_int32_to_int64(exponent)).x);
}

// A compiler would take the product of NaN and a false condition for 0.
fn convert_uint32_to_float32(x: u32) -> f32 { return opaque(f32(x)); }

fn convert_uint64_to_float32(x: uint64) -> f32 {
  let zeros = min(leading_zeros(x), 63u);
  let top = shifted_left(x, zeros);
  // The last bit stands for all that are dropped, so there is one rounding.
  return f32(top.y | u32(top.x != 0u)) * float_of((159u - zeros) << 23u);
}

fn convert_int64_to_float32(x: int64) -> f32 {
  return float_of(bits_of(convert_uint64_to_float32(distance_from_zero(x))) | (x.y & SIGN));
}

// From floats, which are never NaN here, conversions saturate.

fn convert_float32_to_int32(x: f32) -> i32 { return select(i32(x), 0x7FFFFFFFi, x >= 0x1p31f); }
fn convert_float32_to_uint32(x: f32) -> u32 { return select(u32(x), 0xFFFFFFFFu, x >= 0x1p32f); }

fn convert_float32_to_uint64(x: f32) -> uint64 {
  let exponent = bits_of(x) >> 23u;
  let whole = shifted_right(uint64(0u, (bits_of(x) << 8u) | SIGN), 190u - exponent);
  return select(select(whole, uint64(~0u), x >= 0x1p64f), uint64(), x < 1.0);
}

fn convert_float32_to_int64(x: f32) -> int64 {
  let is_minus = bits_of(x) >= SIGN;
  let limit = select(int64(~0u, ~SIGN), int64(0u, SIGN), is_minus);
  return negated_if(is_minus, minimum_uint64(convert_float32_to_uint64(abs(x)), limit));
}
