// What `tiles` and `dots` share. They multiply the operands of a *problem*, which defines:
//
// - `begin(batch)`, which finds one pair of matrices, and may lessen `rows` or `depth`;
// - `left(row, k)` and `right(column, k)`, which give an element;
// - `left_four` and `right_four`, which give four that lie as `left_LIES` and `right_LIES` say;
// - `finish(row, column, totals)`, which takes LANES neighbouring results, and stores them
//   `part_offset` further on if the depth is divided into parts.

var<private> rows: u32;
var<private> depth: u32;
var<private> part_offset: u32;

fn left_count() -> u32 { return rows; }
fn right_count() -> u32 { return u.columns; }

// Gives the first and the end of the depths of a batch's part.
fn begin_part(batch_and_part: u32) -> vec2<u32> {
  let batch = batch_and_part / u.parts;
  let part = batch_and_part - batch * u.parts;
  rows = u.rows;
  depth = u.depth;
  part_offset = part * u.results;
  begin(batch);
  return min(vec2(part, part + 1u) * u.part_depth, vec2(depth));
}

fn with_term(total: Total, a: Total, b: Total) -> Total {
#if FUSES
  return fma(a, b, total);
#else
  return combine(total, product(a, b));
#end
}
