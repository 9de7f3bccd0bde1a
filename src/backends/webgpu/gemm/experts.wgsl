// Grouped GEMM for a mixture of experts (MoE), gathering rows as they are loaded. A batch is an
// expert. The rows in its list are the M axis or, for the weight's GRADIENT, the K axis.

var<private> expert: u32;

fn listed(i: u32) -> u32 { return lists_get(expert * (u.count + 1u) + 1u + i); }

fn begin(batch: u32) {
  expert = batch;
#if GRADIENT
  valid_k = lists_get(expert * (u.count + 1u));
#else
  valid_m = lists_get(expert * (u.count + 1u));
#end
}

// The offset of an element of the expert's `i`th row, in an operand of [tokens, choices, size].
#for t a b
fn $t_listed_at(i: u32, element: u32) -> u32 {
  let row = listed(i);
  let token = row / u.choices;
  return token * u.$t_first + (row - token * u.choices) * u.$t_second + element * u.$t_step;
}
#end

#if GRADIENT
fn a_at(row: u32, k: u32) -> u32 { return a_listed_at(k, row); }
fn b_at(column: u32, k: u32) -> u32 { return b_listed_at(k, column); }

fn finish(row: u32, column: u32, acc: array<Accumulator, 1>) {
  y_set(split_offset + (expert * u.m + row) * u.n + column, acc[0]);
}
#else
fn a_at(row: u32, k: u32) -> u32 { return a_listed_at(row, k); }
fn b_at(column: u32, k: u32) -> u32 {
  return expert * u.b_first + column * u.b_second + k * u.b_step;
}

#include epilogue

fn finish(row: u32, column: u32, acc: array<Accumulator, LANES>) {
  run_epilogue(expert * u.count + listed(row), column, acc);
}
#end

fn left(row: u32, k: u32) -> f32 { return a_get(a_at(row, k)); }
fn left_four(row: u32, k: u32) -> vec4<f32> { return a_load(a_at(row, k)); }
fn right(column: u32, k: u32) -> f32 { return b_get(b_at(column, k)); }
fn right_four(column: u32, k: u32) -> vec4<f32> { return b_load(b_at(column, k)); }
