// Lists the rows that chose each expert, in their order. A group takes an expert, whose list is its
// length and then the rows.

#include fault
#include prefix

fn run(group: u32, thread: u32) {
  let list = group * (u.count + 1u);
  var listed = 0u;
  for (var first = 0u; first < u.count; first += THREADS) {
    let row = first + thread;
    let expert = checked_index(ids_get(min(row, u.count - 1u)), u.groups, u.groups);
    let is_own = (row < u.count) & (expert == group);
    let prefix = team_prefix(u32(is_own), THREADS, thread);
    if (is_own) { lists_set(list + 1u + listed + prefix.before, row); }
    listed += prefix.whole;
    workgroupBarrier();
  }
  if (thread == 0u) { lists_set(list, listed); }
}
