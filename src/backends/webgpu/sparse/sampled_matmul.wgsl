// Sampled dense-dense matrix multiplication (SDDMM). A row group computes one entry.

#include numbers
#include row_group plus Accumulator

fn run(workgroup: u32, thread: u32) {
  let entry = row_group_of(workgroup, thread);
  let left = u32(rows_of_a_get(min(entry, u.entries - 1u))) * u.width;
  let right = u32(rows_of_b_get(min(entry, u.entries - 1u))) * u.width;
  var total = Accumulator();
  for (var i = member_of(thread); i < u.width; i += u.row_group_size) {
    total = plus(total, times(a_get(left + i), b_get(right + i)));
  }
  total = row_group_plus(total, thread);
  if ((entry < u.entries) & (member_of(thread) == 0u)) { dots_set(entry, total); }
}
