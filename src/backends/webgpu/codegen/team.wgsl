// Teams of `u.team` threads whose numbers are `u.spacing` apart. Both are powers of two. $A is the
// function that combines their values.

var<workgroup> exchange: array<Total, 2 * THREADS>;
// Rounds take turns at the halves of `exchange`, so that one barrier is enough for each.
var<private> half_in_use: u32;

fn member_of(thread: u32) -> u32 { return (thread / u.spacing) & (u.team - 1u); }

// Teams are numbered through all groups.
fn team_of(group: u32, thread: u32) -> u32 {
  let earlier = (group * THREADS + (thread & ~(u.spacing * u.team - 1u))) / u.team;
  return earlier + (thread & (u.spacing - 1u));
}

// Gives every member the same total. The whole group must call it.
fn team_$A(own: Total, thread: u32) -> Total {
  var total = own;
  let span = u.spacing * u.team;
  for (var apart = u.spacing; apart < span; apart *= 4u) {
    half_in_use ^= THREADS;
    exchange[half_in_use + thread] = total;
    workgroupBarrier();
    let first = half_in_use + (thread & ~((3u * apart) & (span - 1u)));
    total = $A(exchange[first], exchange[first + apart]);
    if (2u * apart < span) {
      total = $A(total, $A(exchange[first + 2u * apart], exchange[first + 3u * apart]));
    }
  }
  return total;
}
