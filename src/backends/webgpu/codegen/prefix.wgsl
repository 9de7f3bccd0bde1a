// The Hillis-Steele (Kogge-Stone) scan in double-buffered workgroup memory, by `combine`.

// A kernel may use this for other things between barriers.
var<workgroup> scratch: array<Accumulator, SCRATCH>;

struct Prefix {
  // The exclusive prefix: the total of the earlier threads of the row group.
  before: Accumulator,
  whole: Accumulator,
}

// A row group is a power of two of neighbouring threads. The whole workgroup must call this.
fn row_group_scan(own: Accumulator, row_group_size: u32, thread: u32) -> Prefix {
  let member = thread & (row_group_size - 1u);
  var total = own;
  var half = 0u;
  scratch[thread] = total;
  for (var apart = 1u; apart < row_group_size; apart *= 2u) {
    workgroupBarrier();
    if (member >= apart) { total = combine(scratch[half + thread - apart], total); }
    half ^= THREADS;
    scratch[half + thread] = total;
  }
  workgroupBarrier();
  let before = select(identity(), scratch[half + max(thread, 1u) - 1u], member > 0u);
  return Prefix(before, scratch[half + (thread | (row_group_size - 1u))]);
}
