// Stream compaction by a prefix sum. A workgroup counts the set flags of a tile or, if LOCATES,
// writes their coordinates. A thread takes 16 flags.

#include prefix

// Packs 16 flags into a bit each.
fn flags_from(first: u32) -> u32 {
  var bits = 0u;
#for v 4
  if (first + 4 * $v < u.count) {
    let flags = x_load(first + 4 * $v) << vec4(0u, 1u, 2u, 3u);
    bits |= (flags.x | flags.y | flags.z | flags.w) << (4 * $v);
  }
#end
  return bits & ((1u << min(u.count - min(first, u.count), 16u)) - 1u);
}

fn run(workgroup: u32, thread: u32) {
  let first = (workgroup * THREADS + thread) * 16u;
  var bits = flags_from(first);
  let prefix = row_group_scan(countOneBits(bits), THREADS, thread);
#if LOCATES
  // The positions are first listed in workgroup memory, so that the writes are coalesced.
  workgroupBarrier();
  for (var slot = prefix.before; bits != 0u; slot++) {
    scratch[slot] = first + firstTrailingBit(bits);
    bits &= bits - 1u;
  }
  workgroupBarrier();
  let origin = (ends_get(workgroup).x - prefix.whole) * u.rank;
  for (var at = thread; at < prefix.whole * u.rank; at += THREADS) {
    let slot = at / u.rank;
    let axis = u.table[u.axes + at - slot * u.rank];
    y_set(origin + at, int64(scratch[slot] / axis.x % axis.y, 0u));
  }
#else
  if (thread == 0u) { y_set(workgroup, int64(prefix.whole, 0u)); }
#end
}
