// A product in square tiles, a group for each. A thread has BLOCKS by BLOCKS blocks of 4 by 4
// results.
//
// The operands pass through two panels in shared memory. Each thread fetches a block of 4 lines by
// 4 depths for one of them, while the panels before are multiplied.

#include product

alias Four = vec4<Total>;
alias Block = array<Four, 4>;

const SIDE = 64 * BLOCKS;
const FOURS = SIDE / 4;
// The left panel and then the right, each by depth and then by line.
var<workgroup> panels: array<Four, 2 * PANEL_DEPTH * FOURS>;

#for s left right
// Past the ends it repeats the last line or depth.
fn fetch_$s(line: u32, k: u32) -> Block {
  let last = $s_count() - 1u;
  return Block(
#for j 4
#if $s_LIES == ALONG_DEPTH
      $s_four(min(line + $j, last), min(k, depth - 4u)),
#elif $s_LIES == ACROSS_DEPTH
      $s_four(min(line, last - 3u), min(k + $j, depth - 1u)),
#else
      Four(
#for i 4
          $s(min(line + $i, last), min(k + $j, depth - 1u)),
#end
      ),
#end
#end
  );
}

fn put_$s(block: Block, at: u32, k: u32, end: u32) {
#for j 4
#if $s_LIES == ALONG_DEPTH
  let four$j = Four(block[0][$j], block[1][$j], block[2][$j], block[3][$j]);
#else
  let four$j = block[$j];
#end
  // A repeated term changes no minimum or maximum, and a zero no sum.
  panels[at + $j * FOURS] = select(four$j, Four(), (ADDS == 1) & (k + $j >= end));
#end
}
#end

fn with_terms(totals: Four, a: Total, b: Four) -> Four {
  return Four(with_term(totals.x, a, b.x), with_term(totals.y, a, b.y), with_term(totals.z, a, b.z),
              with_term(totals.w, a, b.w));
}

fn run(group: u32, thread: u32) {
  let across = (u.columns - 1u) / SIDE + 1u;
  let down = (u.rows - 1u) / SIDE + 1u;
  let first_column = group % across * SIDE;
  let first_row = group / across % down * SIDE;
  let depths = begin_part(group / (across * down));
  if (first_row >= rows) { return; }

  // Eight neighbouring threads write one run of a panel, and a warp reads whole sectors of memory.
  let is_right = thread >= THREADS / 2;
  let own_depth = (thread / 8u) % (PANEL_DEPTH / 4) * 4u;
  let own_four = thread % 8u + thread % (THREADS / 2) / (2 * PANEL_DEPTH) * 8u;
  let line = select(first_row, first_column, is_right) + 4u * own_four;
  let slot = (select(0u, PANEL_DEPTH, is_right) + own_depth) * FOURS + own_four;
  // A warp's results are 4 blocks by 8.
  let y = thread / 64u * 4u + thread / 8u % 4u;
  let x = thread / 32u % 2u * 8u + thread % 8u;

#for r ROWS_IN_THREAD
#for c BLOCKS
  var totals$r_$c = Four(identity());
#end
#end
  var block = Block();
  // The first round only fetches.
  for (var next = depths.x; next < depths.y + PANEL_DEPTH; next += PANEL_DEPTH) {
    if (next < depths.y) {
      if (is_right) {
        block = fetch_right(line, next + own_depth);
      } else {
        block = fetch_left(line, next + own_depth);
      }
    }
    if (next > depths.x) {
#if UNROLL == PANEL_DEPTH
      {
        let k = 0u;
#else
      for (var k = 0u; k < PANEL_DEPTH; k += UNROLL) {
#end
#for j UNROLL
#for c BLOCKS
        let a$j_$c = panels[(k + $j) * FOURS + 16 * $c + y];
        let b$j_$c = panels[(PANEL_DEPTH + k + $j) * FOURS + 16 * $c + x];
#end
#for r ROWS_IN_THREAD
#for c BLOCKS
#if $r < 4
        totals$r_$c = with_terms(totals$r_$c, a$j_0[$r], b$j_$c);
#else
        totals$r_$c = with_terms(totals$r_$c, a$j_1[$r - 4], b$j_$c);
#end
#end
#end
#end
      }
    }
    workgroupBarrier();
    if (is_right) {
      put_right(block, slot, next + own_depth, depths.y);
    } else {
      put_left(block, slot, next + own_depth, depths.y);
    }
    workgroupBarrier();
  }

  // A loop keeps the shader short, but needs the totals in memory.
  var results = array(
#for r ROWS_IN_THREAD
#for c BLOCKS
      totals$r_$c,
#end
#end
  );
  for (var i = 0u; i < 16 * BLOCKS * BLOCKS; i += LANES) {
    let r = i / (4 * BLOCKS);
    let row = first_row + r / 4u * 64u + 4u * y + r % 4u;
    let column = first_column + i / 4u % BLOCKS * 64u + 4u * x + i % 4u;
    let four = results[i / 4u];
    if ((row < rows) & (column < u.columns)) {
#if LANES == 4
      finish(row, column, array<Total, LANES>(four.x, four.y, four.z, four.w));
#else
      finish(row, column, array<Total, LANES>(four[i % 4u]));
#end
    }
  }
}
