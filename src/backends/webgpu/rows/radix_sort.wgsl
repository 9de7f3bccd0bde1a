// One stable pass of an LSD radix sort over a digit of 4 bits, with a workgroup for each tile of a
// row. The first launch makes each tile's histogram. The second, which MOVES, gets the prefix sums
// of the histograms, by digit and then by tile. It ranks the tile in workgroup memory before it
// scatters, so that the writes are coalesced.

#include sort_key Element
#include prefix

const TILE = THREADS * ITEMS;
// Each thread has a 16-bit counter for each digit. Digits from 8 on use the high halves of the
// words.
var<workgroup> counters: array<u32, 8 * THREADS>;
// For each digit, what to add to a position in the sorted tile to get the position in the row.
var<workgroup> moves: array<u32, 16>;

fn digit_of(x: Element) -> u32 {
  let key = key_of(x);
  return (select(key.x, key.y, u.shift >= 32u) >> (u.shift & 31u)) & 15u;
}

// Adds 1 to a thread's counter, and gives what it was.
fn count(digit: u32, thread: u32) -> u32 {
  let at = (digit & 7u) * THREADS + thread;
  let half = (digit & 8u) * 2u;
  let old = counters[at];
  counters[at] = old + (1u << half);
  return (old >> half) & 0xFFFFu;
}

// Makes each counter the sum of those before it, by digit and then by thread.
fn sum_counters(thread: u32) {
  workgroupBarrier();
  var own = 0u;
#for i 8
  let before$i = own;
  own += counters[8u * thread + $i];
#end
  let prefix = row_group_scan(own, THREADS, thread);
#for i 8
  counters[8u * thread + $i] = before$i + prefix.before + (prefix.whole << 16u);
#end
  workgroupBarrier();
}

fn end_of_digit(digit: u32, size: u32) -> u32 {
  let next = digit + 1u;
  return select((counters[(next & 7u) * THREADS] >> ((next & 8u) * 2u)) & 0xFFFFu, size,
      next == 16u);
}

fn run(workgroup: u32, thread: u32) {
  let row = workgroup / u.tiles;
  let tile = workgroup - row * u.tiles;
  let size = min(u.length - tile * TILE, TILE);
  let origin = row * u.length + tile * TILE;
  let first = thread * ITEMS;

#for i 8
  counters[$i * THREADS + thread] = 0u;
#end
#for v VECTORS
  let x$v = x_load(origin + min(first + 4 * $v, size - 1u));
#end
  // Elements past the end of the row get the largest digit, so that they stay at the end.
#for v VECTORS
#for i 4
  let digit$v_$i = select(15u, digit_of(x$v[$i]), first + 4 * $v + $i < size);
  _ = count(digit$v_$i, thread);
#end
#end
  sum_counters(thread);

  let bin = (row * 16u + thread) * u.tiles + tile;
#if MOVES
  if (thread < 16u) { moves[thread] = histogram_get(bin) - end_of_digit(thread, size); }
  workgroupBarrier();
#for v VECTORS
#for i 4
  scratch[count(digit$v_$i, thread)] = first + 4 * $v + $i;
#end
#end
  workgroupBarrier();
  for (var slot = thread; slot < size; slot += 4 * THREADS) {
#for j 4
    let source$j = scratch[min(slot + $j * THREADS, size - 1u)];
    let element$j = elements_get(origin + source$j);
#if WITH_POSITIONS
    let position$j = select(positions_get(origin + source$j), tile * TILE + source$j,
        u.shift == 0u);
#end
#end
#for j 4
    if (slot + $j * THREADS < size) {
      let to = row * u.length + moves[digit_of(element$j)] + slot + $j * THREADS;
#if MOVES_ELEMENTS == 0
      y_set(to, int64(position$j, 0u));
#elif WITH_POSITIONS
      y_set(to, element$j);
      moved_positions_set(to, position$j);
#else
      y_set(to, element$j);
#end
    }
#end
  }
#else
  if (thread < 16u) {
    histogram_set(bin, end_of_digit(thread, size) -
        select(end_of_digit(thread - 1u, size), 0u, thread == 0u));
  }
#end
}
