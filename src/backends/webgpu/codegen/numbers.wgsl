// Sums and products of an `Accumulator` that is `float32`, `complex64` or `uint64`.

#if Accumulator == uint64
fn plus(a: Accumulator, b: Accumulator) -> Accumulator { return add_uint64(a, b); }
fn times(a: Accumulator, b: Accumulator) -> Accumulator { return multiply_uint64(a, b); }
#else
fn plus(a: Accumulator, b: Accumulator) -> Accumulator { return a + b; }
#if Accumulator == complex64
fn times(a: Accumulator, b: Accumulator) -> Accumulator {
  return Accumulator(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}
#else
fn times(a: Accumulator, b: Accumulator) -> Accumulator { return a * b; }
#end
#end
