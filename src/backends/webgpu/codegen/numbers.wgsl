// Sums and products of `Total`: `float32`, `complex64` or `uint64`.

#if Total == uint64
fn plus(a: Total, b: Total) -> Total { return add_uint64(a, b); }
fn times(a: Total, b: Total) -> Total { return multiply_uint64(a, b); }
#else
fn plus(a: Total, b: Total) -> Total { return a + b; }
#if Total == complex64
fn times(a: Total, b: Total) -> Total { return Total(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
#else
fn times(a: Total, b: Total) -> Total { return a * b; }
#end
#end
