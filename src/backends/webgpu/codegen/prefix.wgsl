// Running totals over the threads of a group, by `combine`.

// It is free for other uses between barriers.
var<workgroup> scratch: array<Total, SCRATCH>;

struct Prefix {
  // Of the earlier members.
  before: Total,
  whole: Total,
}

// A team is a power of two of neighbouring threads. The whole group must call this.
fn team_prefix(own: Total, team: u32, thread: u32) -> Prefix {
  let member = thread & (team - 1u);
  var total = own;
  var half = 0u;
  scratch[thread] = total;
  for (var apart = 1u; apart < team; apart *= 2u) {
    workgroupBarrier();
    if (member >= apart) { total = combine(scratch[half + thread - apart], total); }
    half ^= THREADS;
    scratch[half + thread] = total;
  }
  workgroupBarrier();
  let before = select(identity(), scratch[half + max(thread, 1u) - 1u], member > 0u);
  return Prefix(before, scratch[half + (thread | (team - 1u))]);
}
