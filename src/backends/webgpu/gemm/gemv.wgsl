// GEMV, and GEMMs that are thin or small, as plain dot products. A row group computes ROWS by
// COLUMNS results. Its threads stride along K, RUN elements at a time, and then reduce their
// accumulators.

#include gemm

#if COLUMNS == 1
alias Results = Accumulator;
fn combine_results(a: Results, b: Results) -> Results { return combine(a, b); }
#else
alias Results = vec4<Accumulator>;
fn combine_results(a: Results, b: Results) -> Results {
  return Results(combine(a.x, b.x), combine(a.y, b.y), combine(a.z, b.z), combine(a.w, b.w));
}
#end
#include row_group combine_results Results

alias Run = array<Accumulator, RUN>;

#for s left right
// RUN neighbouring elements along K.
fn run_of_$s(mn: u32, k: u32) -> Run {
#if RUN == 1
  return Run($s(mn, k));
#elif $s_LAYOUT == K_MAJOR
  let four = $s_four(mn, k);
  return Run(four.x, four.y, four.z, four.w);
#else
  return Run($s(mn, k), $s(mn, k + 1u), $s(mn, k + 2u), $s(mn, k + 3u));
#end
}
#end

fn right_elements(column: u32, k: u32) -> array<Run, COLUMNS> {
#if COLUMNS == 1
  return array<Run, 1>(run_of_right(column, k));
#elif RUN == 4
  return array<Run, 4>(
#for c 4
      run_of_right(column + $c, k),
#end
  );
#else
  let four = right_four(column, k);
  return array<Run, 4>(Run(four.x), Run(four.y), Run(four.z), Run(four.w));
#end
}

fn run(workgroup: u32, thread: u32) {
  let row_group = min(row_group_of(workgroup, thread), u.row_groups - 1u);
  let across = u.n / COLUMNS;
  let down = (u.m - 1u) / ROWS + 1u;
  let column = row_group % across * COLUMNS;
  let row = row_group / across % down * ROWS;
  let k_range = begin_split(row_group / (across * down));
  let exists = (row_group_of(workgroup, thread) < u.row_groups) & (row < valid_m);
  let end = select(0u, k_range.y, exists);

#for r ROWS
#for c COLUMNS
  var acc$r_$c = identity();
#end
#end
  let stride = u.row_group_size * RUN;
  for (var k = k_range.x + member_of(thread) * RUN; k < end; k += UNROLL * stride) {
#for j UNROLL
    let b$j = right_elements(column, min(k + $j * stride, end - RUN));
#for r ROWS
    let a$j_$r = run_of_left(min(row + $r, valid_m - 1u), min(k + $j * stride, end - RUN));
#end
#end
#for j UNROLL
#for r ROWS
#for c COLUMNS
    var sum$j_$r_$c = acc$r_$c;
#for i RUN
    sum$j_$r_$c = with_term(sum$j_$r_$c, a$j_$r[$i], b$j[$c][$i]);
#end
    acc$r_$c = select(acc$r_$c, sum$j_$r_$c, k + $j * stride < end);
#end
#end
#end
  }

  let member = member_of(thread);
  var accumulators = array(
#for r ROWS
      Results(
#for c COLUMNS
          acc$r_$c,
#end
      ),
#end
  );
  for (var r = 0u; r < ROWS; r++) {
    let results = row_group_combine_results(accumulators[r], thread);
    let columns = select(0u, COLUMNS, exists & (row + r < valid_m));
    for (var c = member; c < columns; c += u.row_group_size) {
#if COLUMNS == 1
      finish(row + r, column, array<Accumulator, 1>(results));
#else
      finish(row + r, column + c, array<Accumulator, 1>(results[c]));
#end
    }
  }
}
