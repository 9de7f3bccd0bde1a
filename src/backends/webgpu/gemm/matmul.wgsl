// Batched GEMM with a fused epilogue, for dense, block-scaled or 2:4 sparse operands. The loop
// `steps` runs over the rows of all results, and `batches` over the matrices of a, b and their
// scales.

#include epilogue

var<private> origins: batches_Offsets;
var<private> earlier_rows: u32;

fn begin(batch: u32) {
  origins = batches_offsets(batch);
  earlier_rows = batch * u.m;
}

fn a_at(row: u32, k: u32) -> u32 { return origins[0] + row * u.a_stride_m + k * u.a_stride_k; }
fn b_at(column: u32, k: u32) -> u32 {
  return origins[1] + column * u.b_stride_n + k * u.b_stride_k;
}

#if FORM == BLOCK_SCALED
fn a_scale(row: u32, k: u32) -> f32 {
  let at = row * u.a_scales_stride_m + k / SCALE_BLOCK * u.a_scales_stride_k;
  return a_scales_get(origins[2] + at);
}

fn b_scale(column: u32, k: u32) -> f32 {
  let at = column / SCALE_BLOCK * u.b_scales_stride_n + k / SCALE_BLOCK * u.b_scales_stride_k;
  return b_scales_get(origins[3] + at);
}

fn left(row: u32, k: u32) -> f32 { return a_get(a_at(row, k)) * a_scale(row, k); }
fn left_four(row: u32, k: u32) -> vec4<f32> { return a_load(a_at(row, k)) * a_scale(row, k); }
fn right(column: u32, k: u32) -> f32 { return b_get(b_at(column, k)) * b_scale(column, k); }
fn right_four(column: u32, k: u32) -> vec4<f32> {
  return b_load(b_at(column, k)) * b_scale(column, k);
}
#elif HAS_PROLOGUE
fn left(row: u32, k: u32) -> f32 { return four_of_row(k)[k % 4u]; }
fn left_four(row: u32, k: u32) -> vec4<f32> { return four_of_row(k); }
#else
fn left(row: u32, k: u32) -> Accumulator { return a_get(a_at(row, k)); }
fn left_four(row: u32, k: u32) -> vec4<Accumulator> { return a_load(a_at(row, k)); }
#end

#if FORM == DENSE
fn right(column: u32, k: u32) -> Accumulator { return b_get(b_at(column, k)); }
fn right_four(column: u32, k: u32) -> vec4<Accumulator> { return b_load(b_at(column, k)); }
#elif FORM == SPARSE
fn right(column: u32, k: u32) -> Accumulator { return right_four(column, k & ~3u)[k & 3u]; }

fn right_four(column: u32, k: u32) -> vec4<Accumulator> {
  let kept = (metadata_get(column * u.metadata_stride_n + k / 32u) >> (k % 32u)) & 15u;
  let first = vec4(b_get(b_at(column, k / 2u)));
  let second = vec4(b_get(b_at(column, k / 2u + 1u)));
  let is_kept = (vec4(kept) & vec4(1u, 2u, 4u, 8u)) != vec4(0u);
  let follows = (vec4(kept) & vec4(0u, 1u, 3u, 7u)) != vec4(0u);
  return select(vec4<Accumulator>(), select(first, second, follows), is_kept);
}
#end

fn finish(row: u32, column: u32, acc: array<Accumulator, LANES>) {
  run_epilogue(earlier_rows + row, column, acc);
}
