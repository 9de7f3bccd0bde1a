// One pass of the Stockham autosort FFT. A thread computes one butterfly, which joins a term of
// each of RADIX transforms of length `u.done`. The backward transform is the forward one with real
// and imaginary parts swapped.

// The twiddle factor exp(-2 pi i k / n), for k below n. The angle is reduced exactly, to an eighth
// of a turn.
fn root_of_unity(k: u32, n: u32) -> vec2<f32> {
  let quarters = (4u * k + n / 2u) / n;
  let t = Turns(quarters, divide_float32(f32(i32(4u * k - quarters * n)), f32(n)) * 1.57079632679);
  return vec2(sine_after(t, 1u), -sine_after(t, 0u));
}

fn rotated(x: vec2<f32>, w: vec2<f32>) -> vec2<f32> {
  return vec2(x.x * w.x - x.y * w.y, x.x * w.y + x.y * w.x);
}

fn directed(x: vec2<f32>) -> vec2<f32> { return select(x, x.yx, u.is_backward != 0u); }

fn run(workgroup: u32, thread: u32) {
  let at = workgroup * THREADS + thread;
  if (at >= u.count) { return; }
  let radix = u32(RADIX);
  let within = at % u.stride;
  let origin = (at - within) * radix;
  let span = u.done * u.inner;
  let position = within % span;
  var terms: array<vec2<f32>, RADIX>;
  var roots: array<vec2<f32>, RADIX>;
#for j RADIX
  terms[$j] = directed(x_get(origin + within + $ju * u.stride));
#if $j != 0
  terms[$j] = rotated(terms[$j], root_of_unity($ju * (position / u.inner), u.done * radix));
#end
  roots[$j] = root_of_unity($ju, radix);
#end
#for k RADIX
  var sum$k = terms[0];
#for j RADIX
#if $j != 0
  sum$k += rotated(terms[$j], roots[($j * $k) % RADIX]);
#end
#end
  y_set(origin + (within - position) * radix + position + $ku * span,
        directed(sum$k) * bitcast<f32>(u.scale));
#end
}
