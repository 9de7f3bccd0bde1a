// Tree reduction (all-reduce) in workgroup memory, by the function $A of the type $B.
//
// A *row group* is the threads of a workgroup that share one row, or one result of a reduction. It
// has `u.row_group_size` *members*, whose thread numbers are `u.spacing` apart. Both are powers of
// two.

var<workgroup> exchange: array<$B, 2 * THREADS>;
// `exchange` is double-buffered, so that each round needs only one barrier.
var<private> half_in_use: u32;

fn member_of(thread: u32) -> u32 { return (thread / u.spacing) & (u.row_group_size - 1u); }

// Row groups are numbered through all workgroups.
fn row_group_of(workgroup: u32, thread: u32) -> u32 {
  let span = u.spacing * u.row_group_size;
  let earlier = (workgroup * THREADS + (thread & ~(span - 1u))) / u.row_group_size;
  return earlier + (thread & (u.spacing - 1u));
}

// Gives every member the same total. The whole workgroup must call it.
fn row_group_$A(own: $B, thread: u32) -> $B {
  var total = own;
  let span = u.spacing * u.row_group_size;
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
