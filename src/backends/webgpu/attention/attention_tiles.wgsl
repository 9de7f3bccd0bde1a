// The two tiled GEMMs of FlashAttention, Q Kᵀ and P V, which its backward pass uses with other
// operands.
//
// A workgroup *owns* some rows, of Q or of K, and meets the rows of the *other* operand 64 at a
// time. A thread has 4 * QUADS of the own rows. For those it has 4 of the other rows, 16 apart, and
// 4 of every 64 columns of the result. `$A_four` and `$B_four` load four elements of the operands,
// with zeros past their ends.

const OWN = THREADS / 4 * QUADS;
// A thread's scores, indexed by other row and then by own row.
alias Scores = array<array<vec4<f32>, QUADS>, 4>;

// Workgroup memory is used twice. For the scores it holds 32 columns of the own and the other rows.
// For P V it holds the weights, by other row, and then some of the other rows. Rows are padded to
// avoid bank conflicts.
const PITCH = 9;
const WEIGHTS = OWN / 4 + 1;
var<workgroup> stage: array<vec4<f32>, max((OWN + 64) * PITCH, 64 * WEIGHTS + 512)>;

var<private> acc: array<array<vec4<f32>, BANDS>, 4 * QUADS>;

// The weight of a hidden pair is -0. It would not hide a NaN, so once a workgroup has met an element
// that is not finite, it takes a slower loop that leaves such pairs out.
const HIDDEN = SIGN;
var<workgroup> met_non_finite: atomic<u32>;

fn has_non_finite(x: vec4<f32>) -> bool {
  return any((bitcast<vec4<u32>>(x) & vec4(INFINITE)) == vec4(INFINITE));
}

fn dot_added(sum: f32, a: vec4<f32>, b: vec4<f32>) -> f32 {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

// The dot products of the workgroup's own rows of $A with 64 rows of $B.
fn dots_of_$A(first_own: u32, first_other: u32, thread: u32) -> Scores {
  var dots = Scores();
  let row = thread / 8u;
  for (var first = 0u; first < u.$A_size; first += 32u) {
    let column = first + thread % 8u * 4u;
#for i OWN_LOADS
    let own$i = $A_four(first_own + row + $i * (THREADS / 8), column);
#end
#for i OTHER_LOADS
    let other$i = $B_four(first_other + row + $i * (THREADS / 8), column);
#end
    workgroupBarrier();
#for i OWN_LOADS
    stage[(row + $i * (THREADS / 8)) * PITCH + thread % 8u] = own$i;
#end
#for i OTHER_LOADS
    stage[(OWN + row + $i * (THREADS / 8)) * PITCH + thread % 8u] = other$i;
#end
    workgroupBarrier();
#if UNROLL == 8
    {
      let d = 0u;
#else
    for (var d = 0u; d < 8u; d += UNROLL) {
#end
#for j UNROLL
#for c 4
      let b$j_$c = stage[(OWN + thread % 16u + 16 * $c) * PITCH + d + $j];
#end
#for h QUADS
#for r 4
      let a$j_$h_$r = stage[(thread / 16u * 4 * QUADS + 4 * $h + $r) * PITCH + d + $j];
#for c 4
      dots[$c][$h][$r] = dot_added(dots[$c][$h][$r], a$j_$h_$r, b$j_$c);
#end
#end
#end
#end
    }
  }
  return dots;
}

// Where in `stage` a thread puts four weights for the `c`th of its other rows.
fn weight_slot(c: u32, h: u32, thread: u32) -> u32 {
  return (thread % 16u + 16u * c) * WEIGHTS + thread / 16u * QUADS + h;
}

// `stage` holds ROWS of the other rows at once, each of FOURS vectors.
const FOURS = 16 * BANDS;
const ROWS = 512 / FOURS;

// Adds the staged rows, which start at `first`, to the accumulators.
fn add_staged(first: u32, thread: u32) {
  for (var row = 0u; row < ROWS; row += STAGED_UNROLL) {
#for j STAGED_UNROLL
#for b BANDS
    let values$j_$b = stage[64 * WEIGHTS + (row + $j) * FOURS + 16 * $b + thread % 16u];
#end
#for h QUADS
    let w$j_$h = stage[(first + row + $j) * WEIGHTS + thread / 16u * QUADS + $h];
#for r 4
#for b BANDS
    acc[4 * $h + $r][$b] = fma(vec4(w$j_$h[$r]), values$j_$b, acc[4 * $h + $r][$b]);
#end
#end
#end
#end
  }
}

// The same without the hidden pairs.
fn add_visible(first: u32, thread: u32) {
  for (var row = 0u; row < ROWS; row++) {
#for b BANDS
    let values$b = stage[64 * WEIGHTS + row * FOURS + 16 * $b + thread % 16u];
#end
#for h QUADS
    let w$h = stage[(first + row) * WEIGHTS + thread / 16u * QUADS + $h];
#for r 4
#for b BANDS
    acc[4 * $h + $r][$b] = select(fma(vec4(w$h[$r]), values$b, acc[4 * $h + $r][$b]),
        acc[4 * $h + $r][$b], bits_of(w$h[$r]) == HIDDEN);
#end
#end
#end
  }
}

// Adds the weighted rows of $B to the accumulators.
fn add_weighted_$B(weights: Scores, first_other: u32, thread: u32) {
  for (var first = 0u; first < 64u; first += ROWS) {
#for i OTHER_LOADS
    let at$i = $i * THREADS + thread;
    let other$i = $B_four(first_other + first + at$i / FOURS, at$i % FOURS * 4u);
#end
    workgroupBarrier();
    if (first == 0u) {
#for c 4
#for h QUADS
      stage[weight_slot($c, $h, thread)] = weights[$c][$h];
#end
#end
    }
    var is_finite_so_far = true;
#for i OTHER_LOADS
    stage[64 * WEIGHTS + at$i] = other$i;
    is_finite_so_far &= !has_non_finite(other$i);
#end
    if (!is_finite_so_far) { atomicStore(&met_non_finite, 1u); }
    workgroupBarrier();
    if (atomicLoad(&met_non_finite) != 0u) {
      add_visible(first, thread);
    } else {
      add_staged(first, thread);
    }
  }
}

// For each own row, the maximum or the sum over the 16 threads that share that row.
#for f max plus
fn $f_over_threads(own: array<vec4<f32>, QUADS>, thread: u32) -> array<vec4<f32>, QUADS> {
  workgroupBarrier();
#for h QUADS
  stage[weight_slot(0u, $h, thread)] = own[$h];
#end
  workgroupBarrier();
  var totals = own;
  for (var first = 0u; first < 16u; first += UNROLL) {
#for j UNROLL
#for h QUADS
    let partial$j_$h = stage[(first + $j) * WEIGHTS + thread / 16u * QUADS + $h];
    totals[$h] = select($f(totals[$h], partial$j_$h), partial$j_$h, first + $j == 0u);
#end
#end
  }
  return totals;
}
#end

fn plus(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> { return a + b; }
