// The problem of a batched product, whose sums are the first input of a program. The loop `steps`
// is over the rows of all results, and `batches` over the matrices of a, b and their scales.

#include epilogue

var<private> origins: batches_Offsets;
var<private> earlier_rows: u32;

fn begin(batch: u32) {
  origins = batches_offsets(batch);
  earlier_rows = batch * u.rows;
}

fn a_at(row: u32, k: u32) -> u32 { return origins[0] + row * u.a_line + k * u.a_depth; }
fn b_at(column: u32, k: u32) -> u32 { return origins[1] + column * u.b_line + k * u.b_depth; }

#if FORM == BLOCK_SCALED
fn a_scale(row: u32, k: u32) -> f32 {
  return a_scales_get(origins[2] + row * u.a_scales_line + k / SCALE_BLOCK * u.a_scales_depth);
}

fn b_scale(column: u32, k: u32) -> f32 {
  let at = column / SCALE_BLOCK * u.b_scales_line + k / SCALE_BLOCK * u.b_scales_depth;
  return b_scales_get(origins[3] + at);
}

fn left(row: u32, k: u32) -> f32 { return a_get(a_at(row, k)) * a_scale(row, k); }
fn left_four(row: u32, k: u32) -> vec4<f32> { return a_load(a_at(row, k)) * a_scale(row, k); }
fn right(column: u32, k: u32) -> f32 { return b_get(b_at(column, k)) * b_scale(column, k); }
fn right_four(column: u32, k: u32) -> vec4<f32> {
  return b_load(b_at(column, k)) * b_scale(column, k);
}
#else
fn left(row: u32, k: u32) -> Total { return a_get(a_at(row, k)); }
fn left_four(row: u32, k: u32) -> vec4<Total> { return a_load(a_at(row, k)); }
#end

#if FORM == DENSE
fn right(column: u32, k: u32) -> Total { return b_get(b_at(column, k)); }
fn right_four(column: u32, k: u32) -> vec4<Total> { return b_load(b_at(column, k)); }
#elif FORM == SPARSE
fn right(column: u32, k: u32) -> Total { return right_four(column, k & ~3u)[k & 3u]; }

fn right_four(column: u32, k: u32) -> vec4<Total> {
  let kept = (metadata_get(column * u.metadata_line + k / 32u) >> (k % 32u)) & 15u;
  let first = vec4(b_get(b_at(column, k / 2u)));
  let second = vec4(b_get(b_at(column, k / 2u + 1u)));
  let is_kept = (vec4(kept) & vec4(1u, 2u, 4u, 8u)) != vec4(0u);
  let follows = (vec4(kept) & vec4(0u, 1u, 3u, 7u)) != vec4(0u);
  return select(vec4<Total>(), select(first, second, follows), is_kept);
}
#end

fn finish(row: u32, column: u32, totals: array<Total, LANES>) {
  run_epilogue(earlier_rows + row, column, totals);
}
