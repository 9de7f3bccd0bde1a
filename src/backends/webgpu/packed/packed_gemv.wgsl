// GEMV with a packed weight, in one launch. A row group multiplies one quad of the weight by ROWS
// rows of x at a time. Its threads stride along K a chunk at a time, and then reduce their sums.
//
// Neighbouring threads have neighbouring quads, so they read the weight in whole sectors, and the
// same elements of x.

#include packed_matmul

alias Quad = vec4<f32>;
alias Sums = array<Quad, ROWS>;
alias Origins = array<u32, ROWS>;
alias Chunk = array<vec4<u32>, codes_BITS>;

fn plus(a: Quad, b: Quad) -> Quad { return a + b; }
#include row_group plus Quad

var<private> valid_m: u32;
const split_offset = 0u;

// Sixteen entries lie in sixteen banks, so no two reads conflict.
var<workgroup> entries: array<f32, 16>;
fn table_entry(code: u32) -> f32 { return entries[code]; }

// Adds the products of PIECE elements of a chunk, from `first` on, which share their scaling.
fn with_piece(earlier: Sums, origins: Origins, words: Chunk, row: u32, chunk: u32,
              first: u32) -> Sums {
  let scaling = scaling_of(row, chunk, first);
  var sums = earlier;
#if ROWS == 1
  // With one row, it is cheaper to scale the sum than each weight.
  var products = Quad();
  var total_x = 0.0;
#end
#if UNROLL == 1
  for (var j = first; j < first + PIECE; j += 4u) {
#else
  {
    let j = first;
#end
#for q UNROLL
    let j$q = j + 4 * $q;
    let values$q = values_of(words[first_vector(j$q)], words[last_vector(j$q)], j$q);
#for r ROWS
    let x$q_$r = left_from(origins[$r], 32u * chunk + j$q);
#end
#for i 4
#if ROWS == 1
    products = fma(values$q[$i], Quad(x$q_0[$i]), products);
    total_x += x$q_0[$i];
#else
    let weights$q_$i = scaled_values(values$q[$i], scaling);
#for r ROWS
    sums[$r] = fma(weights$q_$i, Quad(x$q_$r[$i]), sums[$r]);
#end
#end
#end
#end
  }
#if ROWS == 1
  sums[0] = fma(products, scaling.scale, sums[0]);
#if minimum_BITS
  sums[0] = fma(Quad(total_x), scaling.bias, sums[0]);
#end
#end
  return sums;
}

// This thread's share of the sums of a quad, for the batch's rows from `first` on.
fn partial_sums(row: u32, first: u32, member: u32) -> Sums {
  let origins = Origins(
#for r ROWS
      left_origin(min(first + $r, valid_m - 1u)),
#end
  );
  var sums = Sums();
  for (var chunk = member; 32u * chunk < u.k; chunk += u.row_group_size) {
    let words = Chunk(
#for w codes_BITS
        code_words(row, chunk, $w),
#end
    );
    sums = with_piece(sums, origins, words, row, chunk, 0u);
#if PIECE == 16
    if ((scale_SPAN % 32 == 0) | (32u * chunk + 16u < u.k)) {
      sums = with_piece(sums, origins, words, row, chunk, 16u);
    }
#end
  }
  return sums;
}

fn run(workgroup: u32, thread: u32) {
  // Workgroups that read the same weights are neighbours, so the cache serves all but one.
  let slice = workgroup % u.slices;
  let batch = workgroup / u.slices / u.strips;
  let quad = (workgroup / u.slices - batch * u.strips) * u.spacing + (thread & (u.spacing - 1u));
  let member = member_of(thread);
  valid_m = u.rows;
  begin(batch);
#if codes_ENCODING == TABLE
  if (thread < 16u) { entries[thread] = stored_entry(thread); }
  workgroupBarrier();
#end
  let row = stored_row(expert, min(4u * quad, u.stored_in_expert - 4u));
  for (var first = slice * ROWS; first < valid_m; first += u.slices * ROWS) {
    let sums = partial_sums(row, first, member);
    // Each of the first members finishes one row.
    var own = Quad();
#for r ROWS
    own = select(own, row_group_plus(sums[$r], thread), member == $r);
#end
    if ((member < ROWS) & (first + member < valid_m)) {
#if LANES == 4
      if (4u * quad < u.rows_in_expert) {
        finish(first + member, 4u * quad, array<Accumulator, LANES>(own.x, own.y, own.z, own.w));
      }
#else
      for (var column = 4u * quad; column < min(4u * quad + 4u, u.rows_in_expert); column++) {
        finish(first + member, column, array<Accumulator, LANES>(own[column % 4u]));
      }
#end
    }
  }
}
