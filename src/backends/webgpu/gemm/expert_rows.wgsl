// Routing for a mixture of experts, by stream compaction. Each workgroup lists, in order, the rows
// that chose one expert. A list is its length followed by the rows.

#include fault
#include prefix

fn run(workgroup: u32, thread: u32) {
  let list = workgroup * (u.count + 1u);
  var listed = 0u;
  for (var first = 0u; first < u.count; first += THREADS) {
    let row = first + thread;
    let expert = checked_index(ids_get(min(row, u.count - 1u)), u.experts, u.experts);
    let is_own = (row < u.count) & (expert == workgroup);
    let prefix = row_group_scan(u32(is_own), THREADS, thread);
    if (is_own) { lists_set(list + 1u + listed + prefix.before, row); }
    listed += prefix.whole;
    workgroupBarrier();
  }
  if (thread == 0u) { lists_set(list, listed); }
}
