// The operands of a product with a packed weight, for `packed_gemv` or `gemm_tiled`. What a batch is
// depends on the ROUTING:
//
// - NONE: there is one matrix, and one batch.
// - BY_ROW: a batch is one row of x, which reads its own expert's id.
// - BY_EXPERT: a batch is an expert, with the rows in its list.

#include epilogue
#include packed_weights

var<private> expert: u32;

#if ROUTING == NONE
fn begin(batch: u32) {}
fn row_of(i: u32) -> u32 { return i; }
#elif ROUTING == BY_ROW
#include fault

var<private> own_row: u32;

fn begin(batch: u32) {
  own_row = batch;
  expert = checked_index(ids_get(batch), u.experts, u.experts);
  valid_m = u32(expert < u.experts);
}
fn row_of(i: u32) -> u32 { return own_row; }
#else
fn begin(batch: u32) {
  expert = batch;
  valid_m = lists_get(expert * (u.rows + 1u));
}
fn row_of(i: u32) -> u32 { return lists_get(expert * (u.rows + 1u) + 1u + i); }
#end

// The offset in x of the batch's `i`th row.
fn left_origin(i: u32) -> u32 {
#if ROUTING == NONE
  return i * u.token_stride;
#else
  let row = row_of(i);
  let token = row / u.slots;
  return token * u.token_stride + (row - token * u.slots) * u.slot_stride;
#end
}

fn left_from(origin: u32, k: u32) -> vec4<f32> {
#if HAS_PROLOGUE
  return four_of_row(k);
#else
  return left_floats(origin + k * select(u.left_step, 1u, LEFT_IS_CONTIGUOUS == 1));
#end
}

fn left_four(row: u32, k: u32) -> vec4<f32> { return left_from(left_origin(row), k); }

fn stored_entry(code: u32) -> f32 { return float_of(numbers_get(u.table_start + code)); }

#if IS_TILED
// The tiles may take all of the workgroup's memory.
fn table_entry(code: u32) -> f32 { return stored_entry(code); }

fn right_block(column: u32, k: u32) -> Block {
  let row = stored_row(expert, column);
  let chunk = k / 32u;
  let j = k % 32u;
  let first = code_words(row, chunk, first_vector(j));
  let values = values_of(first, code_words(row, chunk, last_vector(j)), j);
  let scaling = scaling_of(row, chunk, j);
  return Block(
#for i 4
      scaled_values(values[$i], scaling),
#end
  );
}
#end

fn finish(row: u32, column: u32, acc: array<Accumulator, LANES>) {
  run_epilogue(expert * u.rows + row_of(row), column, acc);
}
