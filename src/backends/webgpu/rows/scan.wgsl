// Inclusive prefix scan, by reduce-then-scan. A row group takes a tile of a row, and each thread
// VECTORS neighbouring vectors of it. If a row has several tiles, a first launch only reduces each,
// the host has those totals scanned, and the last launch starts each tile from the total before it.

#include prefix

fn run(workgroup: u32, thread: u32) {
  let tile = (workgroup * THREADS + thread) / u.row_group_size;
  let row = tile / u.tiles;
  let member = thread & (u.row_group_size - 1u);
  let first = ((tile - row * u.tiles) * u.row_group_size + member) * VECTORS * LANES;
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
  let prefix = row_group_scan(total, u.row_group_size, thread);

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
