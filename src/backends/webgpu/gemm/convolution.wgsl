// The problem of a convolution. A batch is a group, a row an output channel, a column a place of an
// entry of x, and a depth a tap of an input channel.

var<private> own_group: u32;

fn begin(batch: u32) { own_group = batch; }

// The table has these, each as the value for the axis before space and those for space.
#for v taps places sizes strides dilations paddings x_strides weight_strides
fn $v() -> vec4<u32> { return u.table[u.$v]; }
#end

fn coordinates(position: u32, space: vec4<u32>) -> vec4<u32> {
  let line = position / space.w;
  let plane = line / space.z;
  let whole = plane / space.y;
  return vec4(whole, plane, line, position) - vec4(0u, whole, plane, line) * space;
}

fn left(row: u32, k: u32) -> f32 {
  let at = own_group * u.weight_group + row * u.weight_line;
  return weight_get(at + dot(coordinates(k, taps()), weight_strides()));
}

fn right(column: u32, k: u32) -> f32 {
  let place = coordinates(column, places());
  let tap = coordinates(k, taps());
  let reached = (place * strides() + tap * dilations() - paddings()).yzw;
  let is_inside = all(reached < sizes().yzw);
  let at = own_group * u.x_group + place.x * u.x_entry + dot(vec4(tap.x, reached), x_strides());
  return select(0.0, x_get(select(0u, at, is_inside)), is_inside);
}

fn finish(row: u32, column: u32, totals: array<Total, 1>) {
  let entry = column / u.y_channel;
  let at = entry * u.y_entry + (own_group * u.rows + row - entry) * u.y_channel + column;
  y_set(part_offset + at, totals[0]);
}
