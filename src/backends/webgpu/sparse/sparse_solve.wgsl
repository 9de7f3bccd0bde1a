// One stage of a `SolveSchedule`. A group takes its steps in turn, for one column of b, with a team
// of threads for each row.

#include numbers

var<workgroup> sums: array<Total, THREADS>;

fn run(group: u32, thread: u32) {
  let column = group % u.width;
  let first = u.first_step + group / u.width * u.steps_in_group;
  for (var step = first; step < first + u.steps_in_group; step++) {
    let team = u32(steps_get(2u * step + 1u));
    let member = thread & (team - 1u);
    let position = u32(steps_get(2u * step)) + thread / team;
    let has_row = position < u32(steps_get(2u * step + 2u));
    var row = 0u;
    var sum = Total();
    if (has_row) {
      row = u32(order_get(position));
      let end = starts_get(row + 1u).x;
      for (var at = starts_get(row).x + member; at < end; at += team) {
        sum += times(values_get(at), x_get(u32(columns_get(at)) * u.width + column));
      }
    }
    for (var apart = team / 2u; apart > 0u; apart /= 2u) {
      if (member >= apart && member < 2u * apart) { sums[thread] = sum; }
      workgroupBarrier();
      if (member < apart) { sum += sums[thread + apart]; }
    }
    let at = row * u.width + column;
    if (has_row && member == 0u) { x_set(at, b_get(at) - sum); }
    storageBarrier();
    workgroupBarrier();
  }
}
