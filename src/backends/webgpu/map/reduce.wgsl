// Combines a program's one output over the loop `steps`, a team for each step of the loop `kept`.
// A thread's lanes run over `steps` if TOTALS is 1, and else over `kept`. Each of several parts of
// `steps` has its own groups and its own results.

#include program
#include team combine

fn terms_at(origin: steps_Offsets, step: u32) -> array<Total, LANES> {
  var offsets = steps_offsets(step);
#for k OPERANDS
  offsets[$k] += origin[$k];
#end
  let inputs = load_inputs(offsets);
  return array<Total, LANES>(
#for i LANES
      compute(inputs[$i]).y0,
#end
  );
}

fn run(group: u32, thread: u32) {
  let part = group / u.groups_in_part;
  let position = team_of(group - part * u.groups_in_part, thread);
  let origin = kept_offsets(min(position, u.results - 1u));
  let first = part * u.part_length;
  let count = select(0u, min(u.part_length, u.steps - first), position < u.results);
#for i LANES
  var total$i = identity();
#end
  for (var at = member_of(thread); at < count; at += UNROLL * u.team) {
    // Past the end it reads a valid position again, which keeps the loads free of branches.
#for j UNROLL
    let terms$j = terms_at(origin, first + min(at + $j * u.team, count - 1u));
#end
    // The unrolled terms meet each other first, which shortens the chain of roundings.
#for i LANES
    var sum$i = terms0[$i];
#for j UNROLL
#if $j != 0
    sum$i = select(sum$i, combine(sum$i, terms$j[$i]), at + $j * u.team < count);
#end
#end
    total$i = combine(total$i, sum$i);
#end
  }
#if TOTALS != LANES
  total0 = combine(combine(total0, total1), combine(total2, total3));
#end
#for i TOTALS
  total$i = team_combine(total$i, thread);
#end
  if ((position < u.results) & (member_of(thread) == 0u)) {
#for i TOTALS
    y_set(part * u.results_in_part + origin[INPUTS] + $i * u.y_step, total$i);
#end
  }
}
