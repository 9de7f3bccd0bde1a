// Opcodes on floats. The language's own functions may be wrong by thousands of ULP, and by anything
// outside a small domain. These need only sums and products that round correctly, fused or not.

const LN2 = 0.6931471805599453;
const QUARTER_PI = 0.7853981633974483;
// A head has 12 bits, so that its product with an exponent is exact. The tail is the rest.
const LN2_HEAD = 0.693115234375;
const LN2_TAIL = 3.1946184945309415e-5;

fn head(x: f32) -> f32 { return float_of(bits_of(x) & 0xFFFFF000u); }
// An integer in the order of the numbers, in which subnormal ones too differ from 0.
fn rank(x: f32) -> u32 {
  return select(SIGN + magnitude(x), SIGN - magnitude(x), bits_of(x) >= SIGN);
}
fn are_numbers(a: f32, b: f32) -> bool { return bits_of(abs(a) + abs(b)) <= INFINITE; }
fn nan_unless(is_valid: bool, x: f32) -> f32 { return select(nan(), x, is_valid); }
fn unless_nan(given: f32, result: f32) -> f32 { return select(result, given, is_nan(given)); }
fn power_of_two(n: i32) -> f32 { return float_of(u32(n + 127) << 23u); }

// x * 2^n, for n up to twice the range of exponents.
fn scaled(x: f32, n: i32) -> f32 {
  return opaque(x * power_of_two(n >> 1u)) * power_of_two(n - (n >> 1u));
}

// A program's steps are neither fused nor reordered, so they round as on the CPU.
fn add_float32(a: f32, b: f32) -> f32 { return opaque(a + b); }
fn subtract_float32(a: f32, b: f32) -> f32 { return opaque(a - b); }
fn multiply_float32(a: f32, b: f32) -> f32 { return opaque(a * b); }
fn negative_float32(x: f32) -> f32 { return float_of(bits_of(x) ^ SIGN); }
fn abs_float32(x: f32) -> f32 { return float_of(magnitude(x)); }
fn copysign_float32(x: f32, y: f32) -> f32 { return float_of(magnitude(x) | (bits_of(y) & SIGN)); }
fn equal_float32(a: f32, b: f32) -> u32 { return u32((rank(a) == rank(b)) & !is_nan(a)); }
fn not_equal_float32(a: f32, b: f32) -> u32 { return 1u - equal_float32(a, b); }
fn less_float32(a: f32, b: f32) -> u32 { return u32((rank(a) < rank(b)) & are_numbers(a, b)); }
fn less_equal_float32(a: f32, b: f32) -> u32 {
  return u32((rank(a) <= rank(b)) & are_numbers(a, b));
}
fn minimum_float32(a: f32, b: f32) -> f32 { return nan_unless(are_numbers(a, b), min(a, b)); }
fn maximum_float32(a: f32, b: f32) -> f32 { return nan_unless(are_numbers(a, b), max(a, b)); }

// A GPU's quotients and roots are estimates, which a step of Newton's method with a fused product
// corrects. A CPU's are right already.

fn divide_float32(x: f32, y: f32) -> f32 {
  if (IS_CPU == 1) { return x / opaque(y); }
  // The reciprocal of a larger number would be subnormal.
  let scale = select(1.0, 0.25, magnitude(y) > 0x7E800000u);
  let a = opaque(x * scale);
  let b = opaque(y * scale);
  let reciprocal = opaque(1.0 / b);
  let estimate = opaque(a * reciprocal);
  let better = fma(fma(-estimate, b, a), reciprocal, estimate);
  return select(estimate, better, is_finite(better) & (magnitude(estimate) != 0u));
}

fn sqrt_float32(x: f32) -> f32 {
  var root = opaque(sqrt(x));
  if (IS_CPU == 0) {
    let better = fma(fma(-root, root, x), 0.5 / root, root);
    root = select(root, better, is_finite(better));
  }
  return nan_unless(less_equal_float32(0.0, x) != 0u, root);
}

fn rsqrt_float32(x: f32) -> f32 {
  return nan_unless(less_equal_float32(0.0, x) != 0u, inverseSqrt(x));
}

fn cbrt_float32(x: f32) -> f32 {
  let a = abs(x);
  let estimate = exp2(log2(a) * (1.0 / 3.0));
  let root = estimate - opaque(estimate - divide_float32(a, estimate * estimate)) * (1.0 / 3.0);
  return select(x, copysign_float32(root, x), is_finite(x) & (a > 0.0));
}

fn hypot_float32(x: f32, y: f32) -> f32 {
  let exponent = i32(max(magnitude(x), magnitude(y)) >> 23u) - 127;
  let a = scaled(x, -exponent);
  let b = scaled(y, -exponent);
  let is_infinite = (magnitude(x) == INFINITE) | (magnitude(y) == INFINITE);
  return select(scaled(sqrt_float32(a * a + b * b), exponent), infinity(), is_infinite);
}

// Long division of the mantissas, a byte at a time.
fn fmod_float32(x: f32, y: f32) -> f32 {
  let bits = vec2(magnitude(x), magnitude(y));
  let exponents = max(bits >> vec2(23u), vec2(1u));
  let mantissas = bits - ((exponents - 1u) << vec2(23u));
  var rest = mantissas.x % mantissas.y;
  for (var gap = i32(exponents.x) - i32(exponents.y); gap > 0; gap -= 8) {
    rest = (rest << u32(min(gap, 8))) % mantissas.y;
  }
  let reduced = copysign_float32(scaled(f32(rest), i32(exponents.y) - 150), x);
  let is_valid = is_finite(x) & (bits.y != 0u) & !is_nan(y);
  return nan_unless(is_valid, select(reduced, x, bits.x < bits.y));
}

// Exponentials.

// An exponential as 2^exponent * (1 + excess).
struct Growth {
  exponent: i32,
  excess: f32,
}

fn growth_from(exponent: f32, r: f32) -> Growth {
  let high = 1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0));
  let series = 0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * high));
  return Growth(i32(exponent), opaque(r + r * r * series));
}

// Of x + correction.
fn growth(x: f32, correction: f32) -> Growth {
  let bounded = clamp(x, -110.0, 95.0);
  let n = round((bounded + correction) * (1.0 / LN2));
  return growth_from(n, opaque(opaque(bounded - n * LN2_HEAD) + opaque(correction - n * LN2_TAIL)));
}

fn grown(g: Growth, more_exponent: i32) -> f32 {
  return scaled(1.0 + g.excess, g.exponent + more_exponent);
}

fn exp_float32(x: f32) -> f32 {
  if (IS_CPU == 1) { return unless_nan(x, grown(growth(x, 0.0), 0)); }
  // A GPU's own power of 2 is accurate near 0. Adding this leaves a biased exponent in the low
  // bits.
  const ROUNDER = 0x1.8p23 + 127.0;
  let exponent = opaque(fma(clamp(x, -87.0, 88.0), 1.0 / LN2, ROUNDER));
  let rest = fma(x, 1.925963e-8, fma(x, 1.0 / LN2, ROUNDER - exponent));
  return exp2(rest) * float_of(bits_of(exponent) << 23u);
}

fn exp2_float32(x: f32) -> f32 {
  let bounded = clamp(x, -160.0, 130.0);
  let n = round(bounded);
  return unless_nan(x, grown(growth_from(n, opaque(bounded - n) * LN2), 0));
}

fn expm1_float32(x: f32) -> f32 {
  let g = growth(max(x, -30.0), 0.0);
  let power = power_of_two(g.exponent);
  let result = select(power * g.excess + opaque(power - 1.0), grown(g, 0), x > 20.0);
  return unless_nan(x, copysign_float32(result, x));
}

fn sinh_float32(x: f32) -> f32 {
  let a = abs(x);
  let t = expm1_float32(min(a, 20.0));
  let size = select(0.5 * (t + divide_float32(t, t + 1.0)), grown(growth(a, 0.0), -1), a > 20.0);
  return unless_nan(x, copysign_float32(size, x));
}

fn cosh_float32(x: f32) -> f32 {
  let half = grown(growth(abs(x), 0.0), -1);
  return unless_nan(x, half + divide_float32(0.25, half));
}

fn tanh_float32(x: f32) -> f32 {
  let t = expm1_float32(2.0 * min(abs(x), 10.0));
  return unless_nan(x, copysign_float32(divide_float32(t, t + 2.0), x));
}

// The polynomials are least-squares fits to erf(a) / a - 1, and to log(erfc(a)) from 1 to 4.
fn erf_float32(x: f32) -> f32 {
  let a = min(abs(x), 4.0);
  let z = a * a;
  let high = -0.0268543288 + z * (0.00518931194 + z * (-0.000801885499 + z * 7.88249711e-5));
  let near = a + a * (0.128379166 + z * (-0.376126269 + z * (0.112835975 + z * high)));
  let t = a - 1.0;
  let higher = -0.0414192244 + t * (0.0097411331 + t * (-0.00170857261 + t * 0.000153278281));
  let far = 1.0 - exp_float32(-1.84960553 + t * (-2.63896543 + t * (-0.84313674 + t * higher)));
  return unless_nan(x, copysign_float32(select(far, near, a < 1.0), x));
}

// Logarithms.

// A positive number as 2^exponent * (1 + fraction), with the fraction nearest to 0.
struct Octave {
  exponent: f32,
  fraction: f32,
}

fn octave(x: f32) -> Octave {
  let is_subnormal = magnitude(x) < 0x800000u;
  let bits = select(magnitude(x), bits_of(f32(magnitude(x))), is_subnormal);
  let exponent = bitcast<i32>(bits - 0x3F3504F3u) >> 23u;
  return Octave(f32(exponent - select(0, 149, is_subnormal)),
                opaque(float_of(bits - (bitcast<u32>(exponent) << 23u)) - 1.0));
}

// 2 atanh(s) / s - 2, over z = s * s.
fn atanh_series(z: f32) -> f32 {
  return 2.0 / 3.0 + z * (2.0 / 5.0 + z * (2.0 / 7.0 + z * (2.0 / 9.0 + z * (2.0 / 11.0))));
}

fn log1p_near_zero(f: f32) -> f32 {
  let s = f / (2.0 + f);
  return opaque(f - s * opaque(f - s * s * atanh_series(s * s)));
}

// A logarithm of x from what it is if x is positive and finite.
fn with_ends_of_log(x: f32, result: f32) -> f32 {
  let inside = nan_unless(bits_of(x) < SIGN, select(x, result, is_finite(x)));
  return select(inside, -infinity(), magnitude(x) == 0u);
}

fn log_plus(x: f32, correction: f32) -> f32 {
  let o = octave(x);
  let rest = opaque(log1p_near_zero(o.fraction) + opaque(o.exponent * LN2_TAIL + correction));
  return with_ends_of_log(x, o.exponent * LN2_HEAD + rest);
}

fn log_float32(x: f32) -> f32 { return log_plus(x, 0.0); }

fn log2_float32(x: f32) -> f32 {
  let o = octave(x);
  return with_ends_of_log(x, o.exponent + log1p_near_zero(o.fraction) * (1.0 / LN2));
}

fn log10_float32(x: f32) -> f32 {
  let o = octave(x);
  let rest = log1p_near_zero(o.fraction) * 0.4342944819032518 + o.exponent * 4.605038981195214e-6;
  return with_ends_of_log(x, o.exponent * 0.301025390625 + opaque(rest));
}

fn log1p_float32(x: f32) -> f32 {
  let sum = opaque(1.0 + x);
  let lost = x - opaque(sum - 1.0);
  return select(log_plus(sum, select(0.0, lost / sum, sum < 0x1p24f)), x,
      magnitude(x) < 0x33000000u);
}

fn asinh_float32(x: f32) -> f32 {
  let a = abs(x);
  let is_large = a > 4096.0;
  let near = a + divide_float32(a * a, 1.0 + sqrt_float32(1.0 + a * a));
  let size = log1p_float32(select(near, a - 1.0, is_large)) + select(0.0, LN2, is_large);
  return unless_nan(x, copysign_float32(size, x));
}

fn acosh_float32(x: f32) -> f32 {
  let t = opaque(x - 1.0);
  let is_large = x > 4096.0;
  let size = log1p_float32(select(t + sqrt_float32(t * (x + 1.0)), t, is_large));
  return nan_unless(less_equal_float32(1.0, x) != 0u, size + select(0.0, LN2, is_large));
}

fn atanh_float32(x: f32) -> f32 {
  let a = abs_float32(x);
  let size = 0.5 * log1p_float32(divide_float32(2.0 * a, 1.0 - a));
  return nan_unless(magnitude(x) <= 0x3F800000u, copysign_float32(size, x));
}

// |x|^y for finite numbers. The logarithm and its product with y are each kept as a head and a
// tail.
fn positive_power(x: f32, y: f32) -> f32 {
  let o = octave(x);
  let f = o.fraction;
  let s = head(f / (2.0 + f));
  let residue = opaque(opaque(f - 2.0 * s) - s * head(f)) - s * opaque(f - head(f));
  let z = s * s;
  let cubic = opaque(s * z * atanh_series(z));
  let small = opaque(2.0 * residue / ((2.0 + f) * (1.0 - z)) + o.exponent * LN2_TAIL);
  let whole = o.exponent * LN2_HEAD;
  let top = head(whole + 2.0 * s + cubic + small);
  let tail = opaque(opaque(opaque(whole - top) + 2.0 * s) + cubic) + small;
  let product = head(y) * top;
  let correction = opaque(y - head(y)) * top + y * tail;
  return grown(growth(product, select(0.0, correction, abs(product) < 110.0)), 0);
}

fn pow_float32(x: f32, y: f32) -> f32 {
  let is_whole = y == floor(y);
  let is_odd = is_whole & (0.5 * y != floor(0.5 * y));
  let has_limit = !is_finite(x) | !is_finite(y) | (magnitude(x) == 0u);
  let limit = select(0.0, infinity(), (magnitude(x) > 0x3F800000u) == (y > 0.0));
  var size = select(positive_power(x, y), limit, has_limit);
  size = select(size, 1.0, magnitude(x) == 0x3F800000u);
  size = select(size, abs(x) * select(1.0, abs(x), y == 2.0), (y == 1.0) | (y == 2.0));
  let is_valid = are_numbers(x, y) & (is_whole | has_limit | (bits_of(x) < SIGN));
  let result = nan_unless(is_valid, select(size, copysign_float32(size, x), is_odd));
  return select(result, 1.0, (bits_of(x) == 0x3F800000u) | (magnitude(y) == 0u));
}

// Circular functions.

// |x| as some quarter turns and an angle of at most half of one.
struct Turns {
  quarters: u32,
  angle: f32,
}

// The bits of 2 / pi, after a word of zeros, from the `first` on.
fn bits_of_two_over_pi(first: u32) -> vec3<u32> {
  var words = vec4(0u, 0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u);
  words = select(words, vec4(words.yzw, 0xF534DDC0u), first >= 32u);
  words = select(words, vec4(words.yzw, 0xDB629599u), first >= 64u);
  words = select(words, vec4(words.yzw, 0x3C439041u), first >= 96u);
  words = select(words, vec4(words.yzw, 0xFE5163ABu), first >= 128u);
  let shift = vec3(first & 31u);
  return (words.xyz << shift) | ((words.yzw >> vec3(1u)) >> (31u - shift));
}

// Payne and Hanek's reduction, in fixed point.
fn turns(x: f32) -> Turns {
  let mantissa = (bits_of(x) & 0x7FFFFFu) | 0x800000u;
  let factor = bits_of_two_over_pi((magnitude(x) >> 23u) - 120u);
  let turn = add_uint64(whole_product(mantissa, factor.y),
                        uint64(multiply_high_uint32(mantissa, factor.z), mantissa * factor.x));
  let fraction = shifted_left(turn, 2u);
  let size = distance_from_zero(fraction);
  let zeros = leading_zeros(size);
  let radians = f32(multiply_high_uint32(shifted_left(size, zeros).y, 0xC90FDAA2u));
  let angle = float_of(bits_of(radians * power_of_two(-31 - i32(zeros))) | (fraction.y & SIGN));
  let is_small = abs(x) <= QUARTER_PI;
  return Turns(select((turn.y + (1u << 29u)) >> 30u, 0u, is_small),
      select(angle, abs(x), is_small));
}

fn sine_after(t: Turns, more_quarters: u32) -> f32 {
  let r = t.angle;
  let z = r * r;
  let sine = r + r * z * (-1.0 / 6.0 +
      z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z * (1.0 / 362880.0))));
  let high = -1.0 / 720.0 + z * (1.0 / 40320.0 + z * (-1.0 / 3628800.0));
  let cosine = 1.0 + z * (-0.5 + z * (1.0 / 24.0 + z * high));
  let quarters = t.quarters + more_quarters;
  return float_of(bits_of(select(sine, cosine, (quarters & 1u) != 0u)) ^ ((quarters >> 1u) << 31u));
}

fn as_odd_function(x: f32, of_magnitude: f32) -> f32 {
  return nan_unless(is_finite(x), float_of(bits_of(of_magnitude) ^ (bits_of(x) & SIGN)));
}

fn sin_float32(x: f32) -> f32 { return as_odd_function(x, sine_after(turns(x), 0u)); }
fn cos_float32(x: f32) -> f32 { return nan_unless(is_finite(x), sine_after(turns(x), 1u)); }

fn tan_float32(x: f32) -> f32 {
  let t = turns(x);
  return as_odd_function(x, divide_float32(sine_after(t, 0u), sine_after(t, 1u)));
}

fn atan2_float32(y: f32, x: f32) -> f32 {
  let is_steep = magnitude(y) > magnitude(x);
  // Neither their sum may overflow, nor their difference underflow.
  let scale = select(0x1p32f, 0.5, max(magnitude(x), magnitude(y)) >= 0x60000000u);
  let low = opaque(abs(select(y, x, is_steep)) * scale);
  let high = opaque(abs(select(x, y, is_steep)) * scale);
  // Measured from the nearest of the axis and the diagonal, the angle's tangent is at most 1/2.
  let is_diagonal = (low + low > high) | !is_finite(low);
  let ratio = divide_float32(select(low, low - high, is_diagonal),
      select(high, low + high, is_diagonal));
  let t = select(ratio, 0.0, is_nan(ratio));
  let z = t * t;
  let highest = 1.0 / 17.0 + z * (-1.0 / 19.0 + z * (1.0 / 21.0 + z * (-1.0 / 23.0)));
  let higher = 1.0 / 9.0 + z * (-1.0 / 11.0 + z * (1.0 / 13.0 + z * (-1.0 / 15.0 + z * highest)));
  let offset = t + t * z * (-1.0 / 3.0 + z * (1.0 / 5.0 + z * (-1.0 / 7.0 + z * higher)));

  var angle = vec2(f32(is_diagonal), offset);
  angle = select(angle, vec2(2.0, 0.0) - angle, is_steep);
  angle = select(angle, vec2(4.0, 0.0) - angle, bits_of(x) >= SIGN);
  let size = angle.x * QUARTER_PI + opaque(angle.y - angle.x * 2.1855695e-8);
  return nan_unless(are_numbers(x, y), copysign_float32(size, y));
}

// The root of 1 - x * x.
fn other_leg(x: f32) -> f32 {
  return sqrt_float32(select(1.0 - x * x, opaque(1.0 - x) * opaque(1.0 + x), abs(x) > 0.5));
}

fn atan_float32(x: f32) -> f32 { return atan2_float32(x, 1.0); }
fn asin_float32(x: f32) -> f32 { return atan2_float32(x, other_leg(x)); }
fn acos_float32(x: f32) -> f32 { return atan2_float32(other_leg(x), x); }
