// A product that is thin or small. A team has ROWS by COLUMNS results, and its threads take turns
// at RUN depths each.

#include product
#include team combine

alias Run = array<Total, RUN>;

#for s left right
// One line's elements at RUN depths.
fn run_of_$s(line: u32, k: u32) -> Run {
#if RUN == 1
  return Run($s(line, k));
#elif $s_LIES == ALONG_DEPTH
  let four = $s_four(line, k);
  return Run(four.x, four.y, four.z, four.w);
#else
  return Run($s(line, k), $s(line, k + 1u), $s(line, k + 2u), $s(line, k + 3u));
#end
}
#end

fn right_elements(column: u32, k: u32) -> array<Run, COLUMNS> {
#if COLUMNS == 1
  return array<Run, 1>(run_of_right(column, k));
#else
  let four = right_four(column, k);
  return array<Run, 4>(Run(four.x), Run(four.y), Run(four.z), Run(four.w));
#end
}

fn run(group: u32, thread: u32) {
  let team = min(team_of(group, thread), u.teams - 1u);
  let across = u.columns / COLUMNS;
  let down = (u.rows - 1u) / ROWS + 1u;
  let column = team % across * COLUMNS;
  let row = team / across % down * ROWS;
  let depths = begin_part(team / (across * down));
  let exists = (team_of(group, thread) < u.teams) & (row < rows);
  let end = select(0u, depths.y, exists);

#for r ROWS
#for c COLUMNS
  var total$r_$c = identity();
#end
#end
  let stride = u.team * RUN;
  for (var k = depths.x + member_of(thread) * RUN; k < end; k += UNROLL * stride) {
#for j UNROLL
    let b$j = right_elements(column, min(k + $j * stride, end - RUN));
#for r ROWS
    let a$j_$r = run_of_left(min(row + $r, rows - 1u), min(k + $j * stride, end - RUN));
#end
#end
#for j UNROLL
#for r ROWS
#for c COLUMNS
    var sum$j_$r_$c = total$r_$c;
#for i RUN
    sum$j_$r_$c = with_term(sum$j_$r_$c, a$j_$r[$i], b$j[$c][$i]);
#end
    total$r_$c = select(total$r_$c, sum$j_$r_$c, k + $j * stride < end);
#end
#end
#end
  }

  var totals = array(
#for r ROWS
#for c COLUMNS
      total$r_$c,
#end
#end
  );
  for (var i = 0u; i < ROWS * COLUMNS; i++) {
    let total = team_combine(totals[i], thread);
    if (exists & (member_of(thread) == 0u) & (row + i / COLUMNS < rows)) {
      finish(row + i / COLUMNS, column + i % COLUMNS, array<Total, 1>(total));
    }
  }
}
