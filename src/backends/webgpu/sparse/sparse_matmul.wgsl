// Merge-path SpMV and SpMM on CSR (Merrill and Garland, 2016); `SparseMatmul` explains the terms. A
// stretch of the path has SPAN tiles, which are STEPS steps.
//
// In the stage BY_WORKGROUP, for a vector, a workgroup stores a stretch's terms and then a thread
// sums each row. In BY_THREAD, a thread walks a stretch for one column. ADD_CARRIES follows either,
// and fixes up the rows that span stretches.

#include numbers

fn first_row(stretch: u32) -> u32 { return u32(tile_rows_get(min(stretch * SPAN, u.tiles))); }
fn start_of(row: u32) -> u32 { return u32(starts_get(row)); }

#if STAGE == ADD_CARRIES
// The first row that ends in a stretch may have begun in earlier ones.
fn run_column(stretch: u32, column: u32) {
  let row = first_row(stretch);
  if (row == first_row(stretch + 1u)) { return; }
  var total = y_get(row * u.width + column);
  for (var earlier = (start_of(row) + row) / STEPS; earlier < stretch; earlier++) {
    total = plus(total, carries_get(earlier * u.width + column));
  }
  y_set(row * u.width + column, total);
}
#else
fn first_entry(stretch: u32) -> u32 { return min(stretch * STEPS, u.steps) - first_row(stretch); }

fn term(entry: u32, column: u32) -> Accumulator {
#if HAS_ORDER
  let value = values_get(u32(order_get(entry)));
#else
  let value = values_get(entry);
#end
  return times(value, x_get(u32(indices_get(entry)) * u.width + column));
}
#end

#if STAGE == BY_WORKGROUP
// A long row is summed in runs of this many terms.
const RUN = 16u;

var<workgroup> terms: array<Accumulator, STEPS>;
var<workgroup> runs: array<Accumulator, STEPS / 16>;

fn sum_of(begin: u32, end: u32) -> Accumulator {
  var total = Accumulator();
  for (var at = begin; at < end;) {
    let is_run = (at % RUN == 0u) & (at + RUN <= end);
    total = plus(total, select(terms[at], runs[at / RUN], is_run));
    at += select(1u, RUN, is_run);
  }
  return total;
}

fn run(stretch: u32, thread: u32) {
  let first = first_entry(stretch);
  let count = first_entry(stretch + 1u) - first;
  for (var i = thread; i < count; i += THREADS) { terms[i] = term(first + i, 0u); }
  workgroupBarrier();
  if (thread < count / RUN) {
    var total = Accumulator();
    // Threads start at different terms, and so in different banks.
    for (var i = 0u; i < RUN; i++) {
      total = plus(total, terms[thread * RUN + (i + thread) % RUN]);
    }
    runs[thread] = total;
  }
  workgroupBarrier();
  let last_row = first_row(stretch + 1u);
  for (var row = first_row(stretch) + thread; row <= last_row; row += THREADS) {
    let begin = max(start_of(row), first) - first;
    if (row < last_row) {
      y_set(row, sum_of(begin, start_of(row + 1u) - first));
    } else {
      carries_set(stretch, sum_of(begin, count));
    }
  }
}
#else
#if STAGE == BY_THREAD
fn sum_of(begin: u32, end: u32, column: u32) -> Accumulator {
  var total = Accumulator();
  for (var entry = begin; entry < end; entry++) { total = plus(total, term(entry, column)); }
  return total;
}

fn run_column(stretch: u32, column: u32) {
  let last_row = first_row(stretch + 1u);
  var begin = first_entry(stretch);
  for (var row = first_row(stretch); row < last_row; row++) {
    let end = start_of(row + 1u);
    y_set(row * u.width + column, sum_of(begin, end, column));
    begin = end;
  }
  carries_set(stretch * u.width + column, sum_of(begin, first_entry(stretch + 1u), column));
}
#end

fn run(workgroup: u32, thread: u32) {
  let at = workgroup * THREADS + thread;
  if (at < u.carry_count) { run_column(at / u.width, at % u.width); }
}
#end
