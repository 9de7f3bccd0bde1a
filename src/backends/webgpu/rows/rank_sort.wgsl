// Rank sort (enumeration sort), for short rows. Each element finds its position by counting the
// elements that belong before it.

#include sort_key Element

fn run(workgroup: u32, thread: u32) {
  let at = workgroup * THREADS + thread;
  if (at >= u.count) { return; }
  let origin = at / u.length * u.length;
  let element = x_get(at);
  let key = key_of(element);
  var destination = origin;
  for (var other = origin; other < origin + u.length; other++) {
    let other_key = key_of(x_get(other));
    destination += u32(select(is_below(other_key, key), other < at, all(other_key == key)));
  }
#if WITH_POSITIONS
  y_set(destination, int64(at - origin, 0u));
#else
  y_set(destination, element);
#end
}
