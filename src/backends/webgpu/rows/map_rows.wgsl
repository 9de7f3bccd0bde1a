// The fused row kernel, for softmax, normalizations and the like. A row group runs a row program on
// one row, making one pass over the row for each level of nested reductions.
//
// The generator defines `begin`, `compute` and `share` for each pass, `store_row`, and for each
// output the pass that stores it (`Y_STORED`) or adds it to a column's sum (`Y_SUMMED`).
//
// Threads past the last row or column work on a valid one and discard the results, so all of them
// reach every barrier.
//
// If IS_PROLOGUE, every workgroup runs the only row and keeps an output (see `prologue.wgsl`), and
// the first one stores the outputs.

#include row_group add_float32 Accumulator
#include row_group maximum_float32 Accumulator

// The first column of a thread's `v`th vector.
fn column_of(start: u32, v: u32, thread: u32) -> u32 {
  return start + (v * u.row_group_size + member_of(thread)) * LANES;
}

#for k INPUTS
fn load$k(offsets: rows_Offsets, column: u32) -> x$k_Vector {
  return x$k_load(offsets[$k] + min(column, u.width - LANES) * u.x$k_step);
}
#end

// A row group has a row of partial sums for each column sum. These stay in registers if it holds
// whole rows, and otherwise in memory.
#for k OUTPUTS
var<private> sums$k: array<y$k_Vector, VECTORS>;
#end

fn run_row(row: u32, row_group: u32, thread: u32, stores: bool) {
  let exists = row < u.rows;
  let offsets = rows_offsets(min(row, u.rows - 1u));
#for k INPUTS
#if IS_HELD$k
#for v VECTORS
  let held$k_$v = load$k(offsets, column_of(0u, $v, thread));
#end
#end
#end

#for p PASSES
  begin$p(offsets);
#if HOLDS_ROW
  {
    let start = 0u;
#else
  for (var start = 0u; start < u.width; start += u.row_group_size * VECTORS * LANES) {
#end
#for v VECTORS
    let column$v = column_of(start, $v, thread);
#for k INPUTS
#if IS_HELD$k
    let x$k_$v = held$k_$v;
#else
    let x$k_$v = load$k(offsets, column$v);
#end
#end
#for i LANES
    let outputs$v_$i = compute$p(Inputs(
#for k INPUTS
        x$k_$v[$i],
#end
        column$v + $i), column$v < u.width);
#end
#end

    // Stores come last, since no load could move up past one.
#for v VECTORS
    if (exists & (column$v < u.width)) {
#for k OUTPUTS
#if Y_STORED$k == $p
      let y$k_$v = y$k_Vector(
#for i LANES
          outputs$v_$i.y$k,
#end
      );
      if (stores) { y$k_store(offsets[INPUTS + $k] + column$v, y$k_$v); }
#if IS_PROLOGUE
#if KEPT_OUTPUT == $k
      keep_in_row(column$v, vec4(
#for i LANES
          y$k_rounded(y$k_$v[$i]),
#end
      ));
#end
#end
#elif Y_SUMMED$k == $p
#if HOLDS_ROW == 0
      sums$k[$v] = y$k_Vector();
      if (row != row_group) { sums$k[$v] = y$k_load(row_group * u.width + column$v); }
#end
#for i LANES
      sums$k[$v][$i] += outputs$v_$i.y$k;
#end
#if HOLDS_ROW == 0
      y$k_store(row_group * u.width + column$v, sums$k[$v]);
#end
#end
#end
    }
#end
  }
  share$p(thread);
#end
  if (exists & stores & (member_of(thread) == 0u)) { store_row(offsets); }
}

fn run(workgroup: u32, thread: u32) {
  let row_group = row_group_of(workgroup, thread);
#if SUMS_COLUMNS
  // The workgroups are persistent: they take row after row, so that there are few partial sums.
  for (var passed = 0u; row_group_of(workgroup, 0u) + passed < u.rows; passed += u.row_groups) {
    run_row(passed + row_group, row_group, thread, true);
  }
#elif IS_PROLOGUE
  run_row(row_group_of(0u, thread), 0u, thread, workgroup == 0u);
#else
  run_row(row_group, row_group, thread, true);
#end
#if HOLDS_ROW
#for k OUTPUTS
#if Y_SUMMED$k != PASSES
#for v VECTORS
  if ((row_group < u.rows) & (column_of(0u, $v, thread) < u.width)) {
    y$k_store(row_group * u.width + column_of(0u, $v, thread), sums$k[$v]);
  }
#end
#end
#end
#end
}
