// `SampledMatmul`. A team shares an entry.

#include numbers
#include team plus

fn run(group: u32, thread: u32) {
  let entry = team_of(group, thread);
  let left = u32(rows_of_a_get(min(entry, u.entries - 1u))) * u.width;
  let right = u32(rows_of_b_get(min(entry, u.entries - 1u))) * u.width;
  var total = Total();
  for (var i = member_of(thread); i < u.width; i += u.team) {
    total = plus(total, times(a_get(left + i), b_get(right + i)));
  }
  total = team_plus(total, thread);
  if ((entry < u.entries) & (member_of(thread) == 0u)) { dots_set(entry, total); }
}
