// What `gemm_tiled` and `gemv` share. Both get their operands from another file, such as `matmul`
// or `convolution`, which defines:
//
// - `begin(batch)`, which finds one pair of matrices, and may lower `valid_m` or `valid_k`;
// - `left(row, k)` and `right(column, k)`, which load an element;
// - `left_four` and `right_four`, which load four neighbours along the axis that `left_LAYOUT` and
//   `right_LAYOUT` name, or for a BLOCKED layout `right_block`, which loads four columns at four k;
// - `finish(row, column, acc)`, which stores LANES neighbouring results. Under split-K, each split
//   stores them `split_offset` further on.

var<private> valid_m: u32;
var<private> valid_k: u32;
var<private> split_offset: u32;

fn left_count() -> u32 { return valid_m; }
fn right_count() -> u32 { return u.n; }

// Begins one split of one batch, and returns its range of K.
fn begin_split(batch_and_split: u32) -> vec2<u32> {
  let batch = batch_and_split / u.splits;
  let split = batch_and_split - batch * u.splits;
  valid_m = u.m;
  valid_k = u.k;
  split_offset = split * u.results;
  begin(batch);
  return min(vec2(split, split + 1u) * u.k_per_split, vec2(valid_k));
}

fn with_term(acc: Accumulator, a: Accumulator, b: Accumulator) -> Accumulator {
#if FUSES
  return fma(a, b, acc);
#else
  return combine(acc, product(a, b));
#end
}
