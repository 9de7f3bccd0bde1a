// Legendre functions, by the recurrence over the degree, in pairs.

// Derivative number k at `degree`, from those at the degrees `start` - 1 and `start`.
fn raised(first: vec2<f32>, start: f32, degree: f32, k: f32, x: Pair) -> Scaled {
  var before = pair(first.x);
  var value = pair(first.y);
  var exponent = 0;
  for (var n = start; n < degree - 0.5 && may_step(); n += 1.0) {
    let shift = exponent_of(max(abs(value.x), abs(before.x)));
    let latest = value * power_of_two(-shift);
    if (abs(x.x) > 0x1p64f) {
      value = pair(x.x * latest.x * divide_float32(2.0 * n + 1.0, n - k + 1.0));
    } else {
      let lead = times(moved(pair(2.0 * n), 1.0), times(x, latest));
      let lag = times(moved(pair(n), k), before * power_of_two(-shift));
      value = over(minus(lead, lag), moved(pair(n), 1.0 - k));
    }
    before = latest;
    exponent += shift;
  }
  return Scaled(value.x, exponent);
}

// Of a degree, the number of derivatives, the order of `lpmv` whose constant is included, and x.
fn legendre(given: vec4<f32>) -> f32 {
  let degree = select(given.x, -1.0 - given.x, given.x < -0.5);
  let k = given.y;
  let order = given.z;
  let x = given.w;
  if (!is_finite(degree) | (k < 0.0) | !is_whole(k) | !is_whole(order)) { return nan(); }
  var factor = Scaled(select(1.0, -1.0, (order > 0.0) & is_odd(order)),
                      -i32(order) * exponent_of(max(order, 1.0)));
  for (var i = 0.0; i < -order && may_step(); i += 1.0) {
    factor = scaled_times(factor, divide_float32(1.0, (degree - i) * (degree + 1.0 + i)));
  }
  var start = k + (degree - floor(degree));
  var first = vec2(0.0, 1.0);
  if (is_whole(degree)) {
    if (degree < k) { return factor.value * 0.0; }
    for (var i = 1.0; i <= k && may_step(); i += 1.0) {
      factor = scaled_times(factor, 2.0 * i - 1.0);
    }
  } else {
    if (x < -1.0) { return infinity(); }
    start = select(start + 1.0, degree, (degree < start + 1.0) | (x == -1.0));
    for (var i = 0.0; i < k && may_step(); i += 1.0) {
      let weight = divide_float32((start - i) * (start + 1.0 + i), 2.0 * (i + 1.0));
      factor = scaled_times(factor, weight);
    }
    for (var i = i32(start == degree); i < 2; i++) {
      let v = moved(pair(start), f32(i - 1));
      let s = Series(moved(-v, k), moved(v, k + 1.0), pair(k + 1.0));
      first[i] = gauss(s, moved(pair(-x), 1.0) * 0.5);
    }
    // The factor is that of the higher degree.
    first.x *= select(divide_float32(start - k, start + k), 0.0, start == degree);
  }
  let found = raised(first, start, degree, k, pair(x));
  return unscaled(Scaled(found.value * factor.value, found.exponent + factor.exponent));
}

// The spherical harmonic at an azimuth of 0, continued smoothly past the poles.
fn spherical_legendre(given: vec4<f32>) -> f32 {
  let degree = given.x;
  let m = abs(given.y);
  let theta = given.z;
  if (!is_whole(degree) | !is_whole(m)) { return nan(); }
  if (m > degree) { return 0.0; }
  let sine = select(1.0, -1.0, given.y > 0.0) * sin_float32(theta);
  // Near a pole, the cosine's distance from 1 needs the pair.
  let cosine = cos_float32(theta);
  let from_pole = moved(pair(-divide_float32(sine * sine, 1.0 + abs(cosine))), 1.0);
  let x = select(pair(cosine), from_pole * sign(cosine), abs(cosine) > 0.5);
  var factor = Scaled(sqrt_float32((2.0 * degree + 1.0) * (0.25 / PI)), 0);
  for (var i = 0.0; i < m && may_step(); i += 1.0) {
    let weight = divide_float32(2.0 * i + 1.0, sqrt_float32((degree - i) * (degree + 1.0 + i)));
    factor = scaled_times(factor, sine * weight);
  }
  let found = raised(vec2(0.0, 1.0), m, degree, m, x);
  return unscaled(Scaled(found.value * factor.value, found.exponent + factor.exponent));
}
