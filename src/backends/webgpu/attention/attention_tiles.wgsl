// The two products of attention and of its gradients.
//
// A group *owns* some lines, which are queries or keys, and meets the *others* 64 at a time. A
// thread has QUADS quads of the own lines. For them it has 4 of the others, 16 apart, and 4 of each
// 64 columns of the result. `own_four` and `other_four` give the operands, with zeros past their
// ends.

const OWN = THREADS / 4 * QUADS;
// For each of the thread's others, a number for each of its own lines.
alias Scores = array<array<vec4<f32>, QUADS>, 4>;

// First 32 columns of the own lines and of the others. Then the weights, by other line, and some of
// the others' lines. Rows are padded, so that neighbouring threads use different banks.
const LINE = 9;
const WEIGHTS = OWN / 4 + 1;
var<workgroup> stage: array<vec4<f32>, max((OWN + 64) * LINE, 64 * WEIGHTS + 512)>;

var<private> result: array<array<vec4<f32>, BANDS>, 4 * QUADS>;

fn dot_added(sum: f32, a: vec4<f32>, b: vec4<f32>) -> f32 {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

// The dot products of the lines of two operands, of which $A is the group's own.
fn dots_of_$A(first_own: u32, first_other: u32, thread: u32) -> Scores {
  var dots = Scores();
  let line = thread / 8u;
  for (var first = 0u; first < u.$A_size; first += 32u) {
    let column = first + thread % 8u * 4u;
#for i OWN_LOADS
    let own$i = $A_four(first_own + line + $i * (THREADS / 8), column);
#end
#for i OTHER_LOADS
    let other$i = $B_four(first_other + line + $i * (THREADS / 8), column);
#end
    workgroupBarrier();
#for i OWN_LOADS
    stage[(line + $i * (THREADS / 8)) * LINE + thread % 8u] = own$i;
#end
#for i OTHER_LOADS
    stage[(OWN + line + $i * (THREADS / 8)) * LINE + thread % 8u] = other$i;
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
      let b$j_$c = stage[(OWN + thread % 16u + 16 * $c) * LINE + d + $j];
#end
#for h QUADS
#for r 4
      let a$j_$h_$r = stage[(thread / 16u * 4 * QUADS + 4 * $h + $r) * LINE + d + $j];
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

// Where a thread puts a quad of numbers for the `c`th of its others.
fn weight_slot(c: u32, h: u32, thread: u32) -> u32 {
  return (thread % 16u + 16u * c) * WEIGHTS + thread / 16u * QUADS + h;
}

// Adds the weighted lines of $B to the result.
fn add_weighted_$B(weights: Scores, first_other: u32, thread: u32) {
  const FOURS = 16 * BANDS;
  const LINES = 512 / FOURS;
  for (var first = 0u; first < 64u; first += LINES) {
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
#for i OTHER_LOADS
    stage[64 * WEIGHTS + at$i] = other$i;
#end
    workgroupBarrier();
    for (var line = 0u; line < LINES; line += UNROLL) {
#for j UNROLL
#for b BANDS
      let values$j_$b = stage[64 * WEIGHTS + (line + $j) * FOURS + 16 * $b + thread % 16u];
#end
#for h QUADS
      let w$j_$h = stage[(first + line + $j) * WEIGHTS + thread / 16u * QUADS + $h];
#for r 4
#for b BANDS
      result[4 * $h + $r][$b] = fma(vec4(w$j_$h[$r]), values$j_$b, result[4 * $h + $r][$b]);
#end
#end
#end
#end
    }
  }
}

// For each own line, the largest or the sum of what its 16 threads have.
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
    let part$j_$h = stage[(first + $j) * WEIGHTS + thread / 16u * QUADS + $h];
    totals[$h] = select($f(totals[$h], part$j_$h), part$j_$h, first + $j == 0u);
#end
#end
  }
  return totals;
}
#end

fn plus(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> { return a + b; }
