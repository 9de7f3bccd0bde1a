// Level-scheduled sparse triangular solve (SpTRSV): one stage of a `SolveSchedule`. A workgroup
// takes its steps in turn, for one column of b, with a row group for each row.

#include numbers

var<workgroup> sums: array<Accumulator, THREADS>;

fn run(workgroup: u32, thread: u32) {
  let column = workgroup % u.width;
  let first = u.first_step + workgroup / u.width * u.steps_in_workgroup;
  for (var step = first; step < first + u.steps_in_workgroup; step++) {
    let row_group_size = u32(steps_get(2u * step + 1u));
    let member = thread & (row_group_size - 1u);
    let position = u32(steps_get(2u * step)) + thread / row_group_size;
    let has_row = position < u32(steps_get(2u * step + 2u));
    var row = 0u;
    var sum = Accumulator();
    if (has_row) {
      row = u32(order_get(position));
      let end = starts_get(row + 1u).x;
      for (var at = starts_get(row).x + member; at < end; at += row_group_size) {
        sum += times(values_get(at), x_get(u32(columns_get(at)) * u.width + column));
      }
    }
    for (var apart = row_group_size / 2u; apart > 0u; apart /= 2u) {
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
