// Running totals. A team takes a tile of a row, and each thread VECTORS neighbouring vectors of it.
// With several tiles in a row, a first launch only totals them, and the last begins each tile with
// the running total of those.

#include prefix

fn run(group: u32, thread: u32) {
  let tile = (group * THREADS + thread) / u.team;
  let row = tile / u.tiles;
  let member = thread & (u.team - 1u);
  let first = ((tile - row * u.tiles) * u.team + member) * VECTORS * LANES;
  let length = select(0u, u.length, row < u.rows);
  let origin = min(row, u.rows - 1u) * u.length;

  var total = identity();
#for v VECTORS
  var x$v = x_load(origin + min(first + $v * LANES, u.length - 1u));
#end
#for v VECTORS
#for i LANES
  total = select(total, combine(total, x$v[$i]), first + $v * LANES + $i < length);
  x$v[$i] = total;
#end
#end
  let prefix = team_prefix(total, u.team, thread);

#if STAGE == TOTAL_TILES
  if ((member == 0u) & (row < u.rows)) { y_set(tile, prefix.whole); }
#else
  var before = prefix.before;
#if STAGE == CONTINUE_TILES
  if (tile > row * u.tiles) { before = combine(carried_get(tile - 1u), before); }
#end
#for v VECTORS
#for i LANES
  x$v[$i] = combine(before, x$v[$i]);
#end
  if (first + $v * LANES < length) { y_store(origin + first + $v * LANES, x$v); }
#end
#end
}
