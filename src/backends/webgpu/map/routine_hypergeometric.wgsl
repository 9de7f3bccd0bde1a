// The hypergeometric functions, in pairs. Where the terms of a series cancel, it is summed nearer
// to 0, and Taylor steps follow the differential equation from there.

// 2F1(a, b; c; x), or 1F1(a; c; x) if the routine is `hyp1f1`.
struct Series {
  a: Pair,
  b: Pair,
  c: Pair,
}

// A value of x, and 1 - x.
struct Place {
  x: Pair,
  rest: Pair,
}

fn place_at(x: f32) -> Place { return Place(pair(x), moved(pair(-x), 1.0)); }

// The equation is `curvature` y'' + `drift` y' = `numerator(0)` y.
#if ROUTINE == hyp1f1
const IS_GAUSS = false;
fn numerator(s: Series, n: f32) -> Pair { return moved(s.a, n); }
fn curvature(at: Place) -> Pair { return at.x; }
fn curvature_slope(at: Place) -> Pair { return pair(1.0); }
fn drift(s: Series, at: Place) -> Pair { return minus(s.c, at.x); }
// The term before which small ones may yet grow again.
fn settled(s: Series, x: f32) -> f32 { return max(-s.c.x, 0.0) + max(x - max(s.c.x, 0.0), 0.0); }
#else
const IS_GAUSS = true;
fn numerator(s: Series, n: f32) -> Pair { return times(moved(s.a, n), moved(s.b, n)); }
fn curvature(at: Place) -> Pair { return times(at.x, at.rest); }
fn curvature_slope(at: Place) -> Pair { return minus(at.rest, at.x); }
fn drift(s: Series, at: Place) -> Pair {
  return minus(s.c, times(moved(plus(s.a, s.b), 1.0), at.x));
}
fn settled(s: Series, x: f32) -> f32 {
  return max(max(-s.a.x, -s.b.x), -s.c.x / max(1.0 - abs(x), 0.01));
}
#end

const NEGLIGIBLE = 0x1p-50f;

// The function and x times its slope, times 2^exponent, and the sum of the terms' magnitudes.
struct Sum {
  value: Pair,
  moment: Pair,
  mass: f32,
  exponent: i32,
}

fn summed(s: Series, x: Pair) -> Sum {
  var sum = Sum(pair(1.0), pair(0.0), 1.0, 0);
  // A tiny term may grow again, so it has an exponent of its own.
  var digits = pair(1.0);
  var twos = 0;
  let first_small = max(settled(s, x.x), 0.0);
  for (var n = 0.0; is_finite(sum.mass) && may_step(); n += 1.0) {
    let top = times(numerator(s, n), x);
    if (top.x == 0.0) { break; }
    let factor = over(top, times(moved(s.c, n), pair(n + 1.0)));
    digits = times(digits, factor);
    let growth = exponent_of(digits.x);
    digits *= power_of_two(-growth);
    twos += growth;
    let term = digits * select(power_of_two(clamp(twos, -126, 127)), 0.0, twos < -126);
    let mass = sum.mass + abs(term.x);
    let shift = exponent_of(mass);
    let unit = power_of_two(-shift);
    sum = Sum(plus(sum.value, term) * unit, plus(sum.moment, times(term, pair(n + 1.0))) * unit,
              mass * unit, sum.exponent + shift);
    twos -= shift;
    if ((n > first_small) & (abs(factor.x) < 1.0) & (abs(term.x) * unit * n <= NEGLIGIBLE)) {
      break;
    }
  }
  return sum;
}

// The function at `end`, from its sum at a smaller x.
fn continued(s: Series, sum: Sum, start: f32, end: Place) -> Scaled {
  var at = place_at(start);
  var value = sum.value;
  // The slope times the latest step.
  var rise = sum.moment;
  var latest = at.x;
  var exponent = sum.exponent;
  for (var is_last = false; !is_last && may_step();) {
    let left = select(minus(end.x, at.x), minus(at.rest, end.rest), IS_GAUSS);
    let bend = curvature(at);
    let pull = drift(s, at);
    let room = select(at.x.x, min(at.x.x, at.rest.x), IS_GAUSS);
    let rate = abs(pull.x) + sqrt(abs(numerator(s, 0.0).x) * bend.x);
    let stride = min(0.25 * room, 4.0 * bend.x / rate);
    is_last = left.x <= stride;
    let h = select(pair(stride), left, is_last);
    if (h.x <= 0.0) { break; }
    let scale = over(h, bend);
    let bend_slope = curvature_slope(at);
    var before = value;
    var term = times(rise, over(h, latest));
    value = plus(value, term);
    rise = term;
    var mass = abs(before.x) + abs(term.x);
    for (var n = 0.0; abs(before.x) + abs(term.x) > NEGLIGIBLE * mass && may_step(); n += 1.0) {
      let pushed = over(times(times(numerator(s, n), h), before), pair(n + 1.0));
      let held = times(plus(times(bend_slope, pair(n)), pull), term);
      let steepness = times(minus(pushed, held), scale);
      before = term;
      term = over(steepness, pair(n + 2.0));
      value = plus(value, term);
      rise = plus(rise, steepness);
      mass += abs(term.x);
    }
    let shift = exponent_of(mass);
    value *= power_of_two(-shift);
    rise *= power_of_two(-shift);
    exponent += shift;
    latest = h;
    at = Place(plus(at.x, h), minus(at.rest, h));
  }
  return Scaled(value.x, exponent);
}

// A polynomial in which `s.a` is minus the degree, by the recurrence in that (DLMF 13.3.1,
// 15.5.11), or NaN if two runs that round differently disagree.
fn by_recurrence(s: Series, x: Pair) -> Scaled {
  let lift = select(x, times(s.b, x), IS_GAUSS);
  let lean = select(pair(0.0), x, IS_GAUSS);
  var found = Scaled(nan(), 0);
  for (var run = 0; run < 2; run++) {
    let start = select(1.0, 0.7, run == 1);
    var before = pair(0.0);
    var value = pair(start);
    var exponent = 0;
    for (var n = 0.0; n < -s.a.x && may_step(); n += 1.0) {
      let weight = plus(times(moved(-lean, 2.0), pair(n)), minus(s.c, lift));
      let lag = times(times(moved(lean, -1.0), pair(n)), before);
      let next = over(plus(times(weight, value), lag), moved(s.c, n));
      let shift = exponent_of(abs(next.x) + abs(value.x));
      before = value * power_of_two(-shift);
      value = next * power_of_two(-shift);
      exponent += shift;
    }
    let other = unscaled(Scaled(found.value, found.exponent - exponent));
    found = Scaled(value.x / start, exponent);
    if (is_finite(other) & (abs(found.value - other) <= 2e-5 * abs(found.value))) { return found; }
  }
  return Scaled(nan(), 0);
}

// The function, or NaN if pairs lose it. A second path shows whether the steps were stable.
fn evaluated(s: Series, at: Place, is_polynomial: bool) -> Scaled {
  let may_continue = (at.x.x > 0.0) & (!IS_GAUSS | (at.rest.x > 0.0));
  var is_direct = is_polynomial | !IS_GAUSS | (at.x.x <= 0.9);
  var start = select(pair(0.5), at.x, is_direct);
  var earlier = Scaled(nan(), 0);
  var last_resort = earlier;
  for (var attempt = 0; attempt < 24; attempt++) {
    let sum = summed(s, start);
    if (!is_finite(sum.mass)) { break; }
    if (is_direct & (sum.mass <= 1e8 * abs(sum.value.x))) {
      return Scaled(sum.value.x, sum.exponent);
    }
    // Among modest terms, a polynomial that vanishes by every method is a true zero.
    if (is_direct & is_polynomial) {
      if (sum.exponent < 12) { last_resort = Scaled(sum.value.x, sum.exponent); }
      let is_first = !IS_GAUSS | (is_pair_pole(s.a) & (-s.a.x == degree_of(s.a, s.b)));
      let ordered = Series(select(s.b, s.a, is_first), select(s.a, s.b, is_first), s.c);
      let found = by_recurrence(ordered, at.x);
      if (is_finite(found.value)) { return found; }
    }
    if (!may_continue) { break; }
    if (!is_direct & (sum.mass <= 1e4 * abs(sum.value.x))) {
      let found = continued(s, sum, start.x, at);
      if (!is_finite(found.value)) { break; }
      if (is_finite(earlier.value)) {
        let other = unscaled(Scaled(earlier.value, earlier.exponent - found.exponent));
        if (abs(found.value - other) <= 2e-5 * abs(found.value)) { return found; }
        break;
      }
      earlier = found;
    }
    is_direct = false;
    start = pair(start.x * 0.7);
  }
  return last_resort;
}

// The product of the gamma functions of the first `above` of `count` numbers over those of the
// rest, as a sign and a logarithm.
fn gamma_ratio(numbers: vec4<f32>, above: i32, count: i32) -> vec2<f32> {
  var ratio = vec2(1.0, 0.0);
  for (var i = 0; i < count; i++) {
    let x = numbers[i];
    let z = abs(x);
    var size = (z - 0.5) * log_float32(z) - z + HALF_LOG_TWO_PI + stirling_rest(z);
    if (z < STIRLING_START) { size = log_factorial(z) - log_float32(z); }
    if (x < 0.0) {
      size = log_float32(PI / abs(z * sin_float32(PI * opaque(z - round(z))))) - size;
      ratio.x *= select(1.0, -1.0, is_odd(floor(x)));
    }
    ratio.y += select(-1.0, 1.0, i < above) * select(size, infinity(), is_pole(x));
  }
  return ratio;
}

// Whether the series with `top` above and `bottom` below ends before it divides by zero.
fn ends_in_time(top: Pair, bottom: Pair) -> bool {
  return is_pair_pole(top) & (!is_pair_pole(bottom) | (top.x >= bottom.x));
}

// exp(log_factor) 1F1(a; b; -x) for a large x (DLMF 13.7.2), or NaN if x is not large enough.
fn kummer_far(a: f32, b: f32, x: f32, log_factor: f32) -> f32 {
  var term = 1.0;
  var total = 1.0;
  for (var n = 0.0; abs(term) > EPSILON * abs(total); n += 1.0) {
    let ratio = divide_float32((a + n) * (a - b + 1.0 + n), (n + 1.0) * x);
    if ((abs(ratio) > 2.0) | (n > 200.0)) { return nan(); }
    term *= ratio;
    total += term;
  }
  let weight = gamma_ratio(vec4(b, b - a, 0.0, 0.0), 1, 2);
  let power = select(-a * log_float32(x), 0.0, !is_finite(log_factor));
  return times_exp(Scaled(total * weight.x, 0), weight.y + log_factor + power);
}

fn hyp1f1(given: vec4<f32>) -> f32 {
  let a = given.x;
  let b = given.y;
  let x = given.z;
  if (!is_finite(a)) { return nan(); }
  if ((b == 0.0) | (is_pole(b) & !ends_in_time(pair(a), pair(b)))) { return infinity(); }
  if (!is_finite(b) & (b < 0.0)) { return infinity(); }
  if ((a == 0.0) | (x == 0.0) | !is_finite(b)) { return 1.0; }
  if ((a == b) & !is_pole(a)) { return exp_float32(x); }
  // Kummer's transformation turns an alternating series into one that mostly is not.
  let is_turned = (x < 0.0) & !is_pole(a);
  let top = select(pair(a), moved(pair(b), -a), is_turned);
  if ((abs(x) > 500.0) & !is_pair_pole(top)) {
    let far = kummer_far(select(b - a, a, x < 0.0), b, abs(x), max(x, 0.0));
    if (!is_nan(far)) { return far; }
  }
  if (is_turned & !is_finite(x)) { return 0.0; }
  let s = Series(top, pair(0.0), pair(b));
  let found = evaluated(s, place_at(select(x, -x, is_turned)), is_pair_pole(top));
  return times_exp(found, select(0.0, x, is_turned));
}

// The degree of the series with a and b above, which is infinite unless it is a polynomial.
fn degree_of(a: Pair, b: Pair) -> f32 {
  return min(select(infinity(), -a.x, is_pair_pole(a)), select(infinity(), -b.x, is_pair_pole(b)));
}

fn gauss(given: Series, x: Pair) -> f32 {
  if (!is_finite(x.x)) { return nan(); }
  if (x.x == 0.0) { return 1.0; }
  var s = given;
  var at = Place(x, moved(-x, 1.0));
  let rest = at.rest.x;
  if (is_pair_pole(s.c) & !ends_in_time(s.a, s.c) & !ends_in_time(s.b, s.c)) { return infinity(); }
  let turned = Series(minus(s.c, s.a), minus(s.c, s.b), s.c);
  let gap = minus(turned.a, s.b).x;
  var degree = degree_of(s.a, s.b);
  // The result is the series times rest^power.
  var power = 0.0;
  let has_real_power = (rest > 0.0) | (is_whole(gap) & ((rest < 0.0) | (gap > 0.0)));
  let may_turn = !is_pair_pole(s.c) | (ends_in_time(s.a, s.c) & ends_in_time(s.b, s.c));
  if (may_turn & has_real_power & (degree_of(turned.a, turned.b) < degree)) {
    // Euler's transformation gives a polynomial, or takes a multiple zero at 1 out of one.
    s = turned;
    power = gap;
    degree = degree_of(s.a, s.b);
  } else if ((rest == 0.0) & !is_pair_pole(s.c) & ((gap > 0.0) | !is_finite(degree))) {
    let weight = gamma_ratio(select(vec4(s.c.x, 1.0, s.a.x, s.b.x),
                                    vec4(s.c.x, gap, turned.a.x, turned.b.x), gap > 0.0), 2, 4);
    return weight.x * select(infinity(), exp_float32(weight.y), gap > 0.0);
  } else if (!is_finite(degree) & (rest < 0.0)) {
    return infinity();
  }
  if ((x.x < 0.0) & !is_pair_pole(s.c)) {
    // Pfaff's, in a form that is still a polynomial, or else stays bounded as x falls.
    let keeps_a = select(s.a.x < s.b.x, is_pair_pole(s.a) & (-s.a.x == degree), is_finite(degree));
    s = Series(select(s.b, s.a, keeps_a), minus(s.c, select(s.a, s.b, keeps_a)), s.c);
    power -= s.a.x;
    let inverse = over(pair(1.0), at.rest);
    at = Place(times(-x, inverse), inverse);
  }
  var found = evaluated(s, at, is_finite(degree));
  found.value *= select(1.0, -1.0, (rest < 0.0) & is_odd(power));
  let logarithm = log_plus(abs(rest), select(moved(-x, 1.0).y / rest, 0.0, rest == 0.0));
  return times_exp(found, select(power * logarithm, 0.0, power == 0.0));
}

fn hyp2f1(given: vec4<f32>) -> f32 {
  if (!is_finite(given.x) | !is_finite(given.y) | !is_finite(given.z)) { return nan(); }
  if (bits_of(given.w) == INFINITE) { return given.w; }
  return gauss(Series(pair(given.x), pair(given.y), pair(given.z)), pair(given.w));
}
