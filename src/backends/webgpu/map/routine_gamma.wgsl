// The incomplete gamma and beta functions, and their inverses. See `routine_gamma.hpp`.

const STIRLING_START = 6.0;
const HALF_LOG_TWO_PI = 0.9189385332046728;

// log(gamma(x)) - (x - 1/2) log(x) + x - log(2 pi) / 2.
fn stirling_rest(x: f32) -> f32 {
  let r = 1.0 / x;
  return r * (1.0 / 12.0 - r * r * (1.0 / 360.0 - r * r * (1.0 / 1260.0)));
}

// log(gamma(start + h) / gamma(start)), which keeps its digits however small a positive h is.
fn log_rising(start: f32, h: f32) -> f32 {
  var a = start;
  var excess = 0.0;
  for (; a < STIRLING_START; a += 1.0) { excess += (1.0 + excess) * divide_float32(h, a); }
  // The change of `stirling_rest`, in powers of p and q that have p - q as a factor.
  let p = 1.0 / a;
  let q = 1.0 / (a + h);
  let cubic = p * p + p * q + q * q;
  let quintic = p * p * cubic + q * q * q * (p + q);
  let change = h * p * q * (1.0 / 12.0 - cubic * (1.0 / 360.0) + quintic * (1.0 / 1260.0));
  let growth = opaque((a - 0.5) * log1p_float32(divide_float32(h, a)) - h) - change;
  return opaque(h * log_float32(a + h) - log1p_float32(excess)) + growth;
}

// log(gamma(a + 1)), for an a above -1 and below `STIRLING_START`.
fn log_factorial(a: f32) -> f32 {
  var product = 1.0;
  var t = a;
  for (; t > 0.5; t -= 1.0) { product *= t; }
  if (t < -0.5) {
    t += 1.0;
    product = divide_float32(1.0, t);
  }
  // Taylor's series of 1 / gamma(t + 1) - 1.
  let highest = -9.62197153e-3 + t * (7.21894325e-3 + t * (-1.16516759e-3 - t * 2.15241674e-4));
  let higher = -4.2002635e-2 + t * (0.166538611 + t * (-4.21977346e-2 + t * highest));
  let series = t * (0.577215665 + t * (-0.655878072 + t * higher));
  return log_float32(product) - log1p_float32(series);
}

// u - log(1 + u), for u = x / a - 1, given x - a too.
fn log_gap(a: f32, x: f32, distance: f32) -> f32 {
  let ratio = divide_float32(distance, a);
  if (abs(ratio - 0.25) > 0.75) { return ratio - log_float32(divide_float32(x, a)); }
  let z = divide_float32(ratio, 2.0 + ratio);
  let square = z * z;
  let tail = square * square * square * square * square * (2.0 / 13.0 + square * (2.0 / 15.0));
  return z * (ratio - square * (atanh_series(square) + tail));
}

// The logarithm of x^a exp(-x) / gamma(a + 1), for an a above -1, given x - a too.
fn log_poisson(a: f32, x: f32, distance: f32) -> f32 {
  if (a < STIRLING_START) {
    return select(a * log_float32(x), 0.0, a == 0.0) - x - log_factorial(a);
  }
  return -a * log_gap(a, x, distance) - (stirling_rest(a) + 0.5 * log_float32(a) + HALF_LOG_TWO_PI);
}

// Lentz's evaluation of 1 / (b0 + a1 / (b1 + a2 / (b2 + ...))).
struct Fraction {
  c: f32,
  d: f32,
  value: f32,
  has_converged: bool,
}

fn nonzero(x: f32) -> f32 { return select(x, 1e-20, x == 0.0); }

fn begin_fraction(b0: f32) -> Fraction {
  let d = divide_float32(1.0, nonzero(b0));
  return Fraction(0x1p126f, d, d, false);
}

fn deeper(fraction: Fraction, a: f32, b: f32) -> Fraction {
  let c = nonzero(b + divide_float32(a, fraction.c));
  let divisor = nonzero(b + a * fraction.d);
  let factor = divide_float32(c, divisor);
  return Fraction(c, divide_float32(1.0, divisor), fraction.value * factor,
                  abs(factor - 1.0) <= 2.0 * EPSILON);
}

// The probabilities below and above x, each to its own precision, and x times the density.
struct Tails {
  lower: f32,
  upper: f32,
  slope: f32,
}

// erfc(z) for a positive z, given exp(-z²).
fn error_tail(z: f32, gaussian: f32) -> f32 {
  if (z < 1.0) { return 1.0 - erf_float32(z); }
  var divisor = z;
  for (var n = 48.0; n > 0.0; n -= 1.0) { divisor = z + 0.5 * n / divisor; }
  return gaussian * 0.5641895835477563 / divisor;
}

// Temme's uniform expansion (DLMF 8.12), for a large a and an x near it.
fn gamma_tails_near_mean(a: f32, x: f32, slope: f32) -> Tails {
  let gap = log_gap(a, x, opaque(x - a));
  let eta = copysign_float32(sqrt_float32(2.0 * gap), x - a);
  let c0_end = -2.0 / 135.0 + eta * (1.0 / 864.0 + eta * (1.0 / 2835.0));
  let c0 = -1.0 / 3.0 + eta * (1.0 / 12.0 + eta * c0_end);
  let c1 = -1.0 / 540.0 + eta * (-1.0 / 288.0 + eta * (1.0 / 378.0));
  let gaussian = exp_float32(-a * gap);
  let rest = gaussian * 0.3989422804014327 * inverseSqrt(a) * (c0 + c1 / a);
  let tail = 0.5 * error_tail(sqrt_float32(a * gap), gaussian) + select(rest, -rest, x < a);
  return Tails(select(1.0 - tail, tail, x < a), select(tail, 1.0 - tail, x < a), slope);
}

// The tails exp(lead) (1 + rest) and its complement, where both lead and rest may be tiny.
fn tails_near_one(lead: f32, rest: f32, slope: f32) -> Tails {
  let front = exp_float32(lead);
  return Tails(front * (1.0 + rest), -expm1_float32(lead) - front * rest, slope);
}

// For positive and finite a and x.
fn gamma_tails(a: f32, x: f32) -> Tails {
  let front = exp_float32(log_poisson(a, x, opaque(x - a)));
  let slope = a * front;
  if ((a > 200.0) & (abs(x - a) < 0.2 * a)) { return gamma_tails_near_mean(a, x, slope); }
  if (x > a + 1.0) {
    if (slope == 0.0) { return Tails(1.0, 0.0, 0.0); }
    var fraction = begin_fraction(opaque(x - a) + 1.0);
    for (var n = 1.0; !fraction.has_converged && may_step(); n += 1.0) {
      fraction = deeper(fraction, n * (a - n), opaque(x - a) + 2.0 * n + 1.0);
    }
    return Tails(1.0 - slope * fraction.value, slope * fraction.value, slope);
  }
  var term = 1.0;
  var total = 0.0;
  if ((a < 0.5) & (front > 0.2)) {
    for (var n = 1.0; abs(term) > EPSILON / 16.0 && may_step(); n += 1.0) {
      term *= divide_float32(-x, n);
      total += divide_float32(term, a + n);
    }
    return tails_near_one(a * log_float32(x) - log_factorial(a), a * total, slope);
  }
  for (var n = 1.0; term > EPSILON * total && may_step(); n += 1.0) {
    total += term;
    term *= divide_float32(x, a + n);
  }
  return Tails(front * total, 1.0 - front * total, slope);
}

fn checked_gamma_tails(a: f32, x: f32) -> Tails {
  let is_below = (x == 0.0) | !is_finite(a);
  let is_above = (a == 0.0) | !is_finite(x);
  if ((a < 0.0) | (x < 0.0) | (is_below & is_above)) { return Tails(nan(), nan(), nan()); }
  if (is_below | is_above) { return Tails(f32(is_above), f32(is_below), 0.0); }
  return gamma_tails(a, x);
}

// a y - b x, whose terms cancel near the mean.
fn below_mean(a: f32, b: f32, x: Pair, y: Pair) -> f32 {
  return minus(times(pair(a), y), times(pair(b), x)).x;
}

// The logarithm of x^a y^b / beta(a, b), for y = 1 - x.
fn log_beta_front(a: f32, b: f32, x: Pair, y: Pair) -> f32 {
  let s = a + b;
  let distance = below_mean(a, b, x, y);
  var terms = array(vec3(a, s * x.x, -distance), vec3(b, s * y.x, distance), vec3(s, s, 0.0));
  var total = log_float32(min(a, b) * divide_float32(max(a, b), s));
  for (var i = 0; i < 3; i++) {
    total += select(1.0, -1.0, i == 2) * log_poisson(terms[i].x, terms[i].y, terms[i].z);
  }
  return total;
}

// For an x that is left of the mean, or nearly.
fn beta_tails_from_left(a: f32, b: f32, at: Pair, y: Pair) -> Tails {
  let x = at.x;
  let front = exp_float32(log_beta_front(a, b, at, y));
  if ((a < 0.5) & (front > 0.05 * a)) {
    var term = 1.0;
    var total = 0.0;
    for (var n = 1.0; abs(term) > EPSILON / 16.0 && may_step(); n += 1.0) {
      term *= divide_float32((n - b) * x, n);
      total += divide_float32(term, a + n);
    }
    let lead = a * log_float32(x) + log_rising(b, a) - log_factorial(a);
    return tails_near_one(lead, a * total, front);
  }
  if (front == 0.0) { return Tails(0.0, 1.0, 0.0); }
  // The even part of DLMF 8.17.22, in which nothing cancels as x nears 1.
  let lambda = below_mean(a, b, at, y) + 1.0;
  var fraction = begin_fraction(divide_float32(a, a + 1.0) * lambda);
  for (var n = 1.0; !fraction.has_converged && may_step(); n += 1.0) {
    let s = a + opaque(2.0 * n - 1.0);
    let before = opaque(n - 1.0);
    let inner = divide_float32(n * (b - n) * x, s);
    fraction = deeper(fraction, divide_float32(a + before, s) * (a + b + before) * x * inner,
                      n + inner + divide_float32(a + n, s + 2.0) * (lambda + n * (1.0 + y.x)));
  }
  return Tails(front * fraction.value, 1.0 - front * fraction.value, front);
}

// For positive and finite a and b, and x strictly between 0 and 1.
fn beta_tails(a: f32, b: f32, x: f32) -> Tails {
  let y = moved(pair(-x), 1.0);
  let is_left = x * (b + 1.0) < y.x * (a + 1.0);
  let t = beta_tails_from_left(select(b, a, is_left), select(a, b, is_left),
                               select(y, pair(x), is_left), select(pair(x), y, is_left));
  return Tails(select(t.upper, t.lower, is_left), select(t.lower, t.upper, is_left), t.slope / y.x);
}

// The x below `limit` whose tails are p and q. Newton's method works on the logarithms of x and of
// the smaller tail, and bisects wherever it would leave the bracket.
fn quantile(shape: vec2<f32>, p: f32, q: f32, guess: f32, limit: f32) -> f32 {
  var x = max(guess, TINY);
  var low = TINY;
  var high = limit;
  for (var i = 0; i < 100; i++) {
#if ROUTINE == gammaincinv
    let t = gamma_tails(shape.x, x);
#else
    let t = beta_tails(shape.x, shape.y, x);
#end
    let tail = select(t.upper, t.lower, p < q);
    let excess = select(-1.0, 1.0, p < q) * log_float32(divide_float32(tail, min(p, q)));
    if (is_nan(excess)) { return excess; }
    if ((excess > 0.0) & (x == TINY)) { return 0.0; }
    if (excess > 0.0) { high = x; } else { low = x; }
    let change = excess * divide_float32(tail, t.slope);
    let is_modest = is_finite(change) && abs(change) < 15.0;
    let next = max(x + x * expm1_float32(select(0.0, -change, is_modest)), TINY);
    if (is_modest & ((max(abs(change), abs(excess)) < 2e-4) | (next == x))) { return next; }
    if (high - low <= 2.0 * EPSILON * high) { break; }
    let middle = select(sqrt(low) * sqrt(high), TINY, (i == 0) & (excess > 0.0));
    x = select(middle, next, is_modest & (next >= low) & (next < high));
  }
  return x;
}

fn gammainc(given: vec4<f32>) -> f32 { return checked_gamma_tails(given.x, given.y).lower; }
fn gammaincc(given: vec4<f32>) -> f32 { return checked_gamma_tails(given.x, given.y).upper; }

fn gamma_density(given: vec4<f32>) -> f32 {
  let a = given.x;
  let x = given.y;
  if ((a < 0.0) | (x < 0.0)) { return nan(); }
  if ((a == 0.0) | !is_finite(a) | !is_finite(x)) { return 0.0; }
  if (x == 0.0) { return select(f32(a == 1.0), infinity(), a < 1.0); }
  return exp_float32(log_poisson(a, x, opaque(x - a)) + log_float32(a) - log_float32(x));
}

fn gammaincinv(given: vec4<f32>) -> f32 {
  let a = given.x;
  let p = given.y;
  if ((a < 0.0) | (p < 0.0) | (p > 1.0)) { return nan(); }
  if ((p == 0.0) | (p == 1.0)) { return select(infinity(), 0.0, p == 0.0); }
  if ((a == 0.0) | !is_finite(a)) { return nan(); }
  return quantile(vec2(a), p, opaque(1.0 - p), a, min(2.0 * a + 100.0, 0x1p127f));
}

fn is_outside_beta(given: vec4<f32>) -> bool { return any(given < vec4(0.0)) | (given.z > 1.0); }

fn betainc(given: vec4<f32>) -> f32 {
  let is_at_zero = (given.x == 0.0) | !is_finite(given.y);
  let is_at_one = (given.y == 0.0) | !is_finite(given.x);
  if (is_outside_beta(given) | (is_at_zero & is_at_one & (given.x == given.y))) { return nan(); }
  if ((given.z == 0.0) | (given.z == 1.0)) { return given.z; }
  if (is_at_zero | is_at_one) { return f32(is_at_zero); }
  return beta_tails(given.x, given.y, given.z).lower;
}

fn beta_density(given: vec4<f32>) -> f32 {
  let x = given.z;
  if (is_outside_beta(given)) { return nan(); }
  if ((x > 0.0) & (x < 1.0)) {
    let y = moved(pair(-x), 1.0);
    return exp_float32(log_beta_front(given.x, given.y, pair(x), y) - log_float32(x * y.x));
  }
  let shape = select(given.yx, given.xy, x == 0.0);
  return select(select(0.0, infinity(), shape.x < 1.0), shape.y, shape.x == 1.0);
}

fn betaincinv(given: vec4<f32>) -> f32 {
  let a = given.x;
  let b = given.y;
  let p = given.z;
  if (is_outside_beta(given) | (min(a, b) == 0.0) | !is_finite(min(a, b))) { return nan(); }
  if ((p == 0.0) | (p == 1.0)) { return p; }
  if (!is_finite(max(a, b))) { return f32(a > b); }
  // Whichever of x and 1 - x is the smaller is solved for.
  let at_half = beta_tails(a, b, 0.5);
  let q = opaque(1.0 - p);
  let is_left = select(at_half.upper <= q, at_half.lower >= p, p < q);
  let shape = select(vec2(b, a), vec2(a, b), is_left);
  let guess = min(shape.x / (a + b), 0.5);
  let x = quantile(shape, select(q, p, is_left), select(p, q, is_left), guess, 0.75);
  return select(1.0 - x, x, is_left);
}
