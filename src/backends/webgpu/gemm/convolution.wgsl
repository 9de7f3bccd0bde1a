// Convolution as an implicit GEMM, in which im2col happens as the operands are loaded. A batch is a
// group of channels, M is the output channels, N the output pixels of all of x's entries, and K the
// taps of all input channels.

var<private> own_group: u32;

fn begin(batch: u32) { own_group = batch; }

// Each of these is a row of the table: a value for the axis before the spatial ones, then three for
// those.
#for v taps pixels sizes strides dilations paddings x_strides weight_strides
fn $v() -> vec4<u32> { return u.table[u.$v]; }
#end

fn coordinates(position: u32, space: vec4<u32>) -> vec4<u32> {
  let line = position / space.w;
  let plane = line / space.z;
  let whole = plane / space.y;
  return vec4(whole, plane, line, position) - vec4(0u, whole, plane, line) * space;
}

fn left(row: u32, k: u32) -> f32 {
  let at = own_group * u.weight_group + row * u.weight_channel;
  return weight_get(at + dot(coordinates(k, taps()), weight_strides()));
}

fn right(column: u32, k: u32) -> f32 {
  let pixel = coordinates(column, pixels());
  let tap = coordinates(k, taps());
  let reached = (pixel * strides() + tap * dilations() - paddings()).yzw;
  let is_inside = all(reached < sizes().yzw);
  let at = own_group * u.x_group + pixel.x * u.x_entry + dot(vec4(tap.x, reached), x_strides());
  return select(0.0, x_get(select(0u, at, is_inside)), is_inside);
}

fn finish(row: u32, column: u32, acc: array<Accumulator, 1>) {
  let entry = column / u.y_channel;
  let at = entry * u.y_entry + (own_group * u.m + row - entry) * u.y_channel + column;
  y_set(split_offset + at, acc[0]);
}
