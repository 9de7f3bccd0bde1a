// Double-float (float-float) arithmetic: a *pair* is an unevaluated sum of two floats, with about
// 14 digits. It needs no fused multiply-add.

alias Pair = vec2<f32>;

fn pair(x: f32) -> Pair { return Pair(x, 0.0); }

fn renormalized(large: f32, small: f32) -> Pair {
  let sum = opaque(large + opaque(small));
  return Pair(sum, opaque(opaque(small) - opaque(sum - large)));
}

fn plus(x: Pair, y: Pair) -> Pair {
  let sum = opaque(x.x + y.x);
  let part = opaque(sum - x.x);
  let lost = opaque(opaque(x.x - opaque(sum - part)) + opaque(y.x - part));
  return renormalized(sum, lost + opaque(x.y + y.y));
}

fn minus(x: Pair, y: Pair) -> Pair { return plus(x, -y); }
fn moved(x: Pair, n: f32) -> Pair { return plus(x, pair(n)); }

fn times(x: Pair, y: Pair) -> Pair {
  let product = opaque(x.x * y.x);
  let heads = vec2(head(x.x), head(y.x));
  let tails = vec2(opaque(x.x - heads.x), opaque(y.x - heads.y));
  let of_head = opaque(opaque(heads.x * heads.y - product) + heads.x * tails.y);
  let lost = opaque(of_head + tails.x * heads.y);
  return renormalized(product, opaque(lost + tails.x * tails.y) + opaque(x.x * y.y + x.y * y.x));
}

fn over(x: Pair, y: Pair) -> Pair {
  let quotient = divide_float32(x.x, y.x);
  return renormalized(quotient, minus(x, times(y, pair(quotient))).x / y.x);
}

fn is_pair_pole(x: Pair) -> bool { return (x.y == 0.0) & is_pole(x.x); }

// value * 2^exponent, for a number that may leave the range on its way.
struct Scaled {
  value: f32,
  exponent: i32,
}

// The exponent of the power of two that brings a finite x near to 1.
fn exponent_of(x: f32) -> i32 {
  return select(0, clamp(i32(magnitude(x) >> 23u) - 127, -126, 126), is_finite(x) & (x != 0.0));
}

fn scaled_times(x: Scaled, factor: f32) -> Scaled {
  let product = x.value * factor;
  let shift = exponent_of(product);
  return Scaled(product * power_of_two(-shift), x.exponent + shift);
}

fn unscaled(x: Scaled) -> f32 {
  let normal = scaled_times(x, 1.0);
  return scaled(normal.value, clamp(normal.exponent, -200, 200));
}

// x * exp(logarithm).
fn times_exp(x: Scaled, logarithm: f32) -> f32 {
  let bounded = clamp(logarithm, -1e6, 1e6);
  let twos = round(bounded * (1.0 / LN2));
  let rest = opaque(bounded - twos * LN2_HEAD) - twos * LN2_TAIL;
  let product = Scaled(x.value * exp_float32(rest), x.exponent + i32(twos));
  return unless_nan(logarithm, unscaled(product));
}
