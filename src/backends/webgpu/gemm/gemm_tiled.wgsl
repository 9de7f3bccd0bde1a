// Register-blocked GEMM with tiles in workgroup memory and software prefetching, the classic SIMT
// scheme that CUTLASS describes. A workgroup computes a square tile, and each thread BLOCKS by
// BLOCKS blocks of 4 by 4 accumulators.
//
// The operands pass through two panels of TILE_K steps along K. Each thread fetches a 4 by 4 block
// of the next panels into registers while the current ones are multiplied.

#include gemm

alias Four = vec4<Accumulator>;
alias Block = array<Four, 4>;

const SIDE = 64 * BLOCKS;
const FOURS = SIDE / 4;
// The left panel and then the right one, each indexed by K and then by M or N.
var<workgroup> panels: array<Four, 2 * TILE_K * FOURS>;

#for s left right
// Past the operand's ends this repeats its last elements, so that no load needs a branch.
fn fetch_$s(mn: u32, k: u32) -> Block {
  let last = $s_count() - 1u;
#if $s_LAYOUT == BLOCKED
  return $s_block(min(mn, last & ~3u), min(k, valid_k - 4u));
#else
  return Block(
#for j 4
#if $s_LAYOUT == K_MAJOR
      $s_four(min(mn + $j, last), min(k, valid_k - 4u)),
#elif $s_LAYOUT == MN_MAJOR
      $s_four(min(mn, last - 3u), min(k + $j, valid_k - 1u)),
#else
      Four(
#for i 4
          $s(min(mn + $i, last), min(k + $j, valid_k - 1u)),
#end
      ),
#end
#end
  );
#end
}

fn put_$s(block: Block, at: u32, k: u32, end: u32) {
#for j 4
#if $s_LAYOUT == K_MAJOR
  let four$j = Four(block[0][$j], block[1][$j], block[2][$j], block[3][$j]);
#else
  let four$j = block[$j];
#end
  // Past the end of K, a sum gets zeros. A minimum or maximum keeps the repeated term, which cannot
  // change it.
  panels[at + $j * FOURS] = select(four$j, Four(), (ADDS == 1) & (k + $j >= end));
#end
}
#end

fn with_terms(acc: Four, a: Accumulator, b: Four) -> Four {
  return Four(with_term(acc.x, a, b.x), with_term(acc.y, a, b.y), with_term(acc.z, a, b.z),
              with_term(acc.w, a, b.w));
}

fn run(workgroup: u32, thread: u32) {
  let across = (u.n - 1u) / SIDE + 1u;
  let down = (u.m - 1u) / SIDE + 1u;
  let first_column = workgroup % across * SIDE;
  let first_row = workgroup / across % down * SIDE;
  let k_range = begin_split(workgroup / (across * down));
  if (first_row >= valid_m) { return; }

  // Eight neighbouring threads write one run of a panel, and a warp reads whole sectors of memory.
  let is_right = thread >= THREADS / 2;
  let own_k = (thread / 8u) % (TILE_K / 4) * 4u;
  let own_four = thread % 8u + thread % (THREADS / 2) / (2 * TILE_K) * 8u;
  let mn = select(first_row, first_column, is_right) + 4u * own_four;
  let slot = (select(0u, TILE_K, is_right) + own_k) * FOURS + own_four;
  // A warp's results are 4 blocks by 8.
  let y = thread / 64u * 4u + thread / 8u % 4u;
  let x = thread / 32u % 2u * 8u + thread % 8u;

#for r ROWS_IN_THREAD
#for c BLOCKS
  var acc$r_$c = Four(identity());
#end
#end
  var block = Block();
  // The first round only fetches.
  for (var next = k_range.x; next < k_range.y + TILE_K; next += TILE_K) {
    if (next < k_range.y) {
      if (is_right) {
        block = fetch_right(mn, next + own_k);
      } else {
        block = fetch_left(mn, next + own_k);
      }
    }
    if (next > k_range.x) {
#if UNROLL == TILE_K
      {
        let k = 0u;
#else
      for (var k = 0u; k < TILE_K; k += UNROLL) {
#end
#for j UNROLL
#for c BLOCKS
        let a$j_$c = panels[(k + $j) * FOURS + 16 * $c + y];
        let b$j_$c = panels[(TILE_K + k + $j) * FOURS + 16 * $c + x];
#end
#for r ROWS_IN_THREAD
#for c BLOCKS
#if $r < 4
        acc$r_$c = with_terms(acc$r_$c, a$j_0[$r], b$j_$c);
#else
        acc$r_$c = with_terms(acc$r_$c, a$j_1[$r - 4], b$j_$c);
#end
#end
#end
#end
      }
    }
    workgroupBarrier();
    if (is_right) {
      put_right(block, slot, next + own_k, k_range.y);
    } else {
      put_left(block, slot, next + own_k, k_range.y);
    }
    workgroupBarrier();
  }

  // Storing in a loop keeps the shader short, but needs the accumulators in an array.
  var results = array(
#for r ROWS_IN_THREAD
#for c BLOCKS
      acc$r_$c,
#end
#end
  );
  for (var i = 0u; i < 16 * BLOCKS * BLOCKS; i += LANES) {
    let r = i / (4 * BLOCKS);
    let row = first_row + r / 4u * 64u + 4u * y + r % 4u;
    let column = first_column + i / 4u % BLOCKS * 64u + 4u * x + i % 4u;
    let four = results[i / 4u];
    if ((row < valid_m) & (column < u.n)) {
#if LANES == 4
      finish(row, column, array<Accumulator, LANES>(four.x, four.y, four.z, four.w));
#else
      finish(row, column, array<Accumulator, LANES>(four[i % 4u]));
#end
    }
  }
}
