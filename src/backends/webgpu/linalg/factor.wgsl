// Batched, unblocked factorizations, after LAPACK's: LU with partial pivoting (getf2), Cholesky,
// Householder QR (geqr2, org2r), triangular and banded solves, and one-sided Jacobi for the SVD.
//
// A launch runs steps `u.begin` to `u.end`; see `Factorization` for the operands.
// `u.matrix_threads` threads share a matrix, and each of these members has whole columns, so no sum
// is shared. All state between launches is in the operands.

#include element

var<private> entry: u32;
// A thread without a matrix gets a number past every column, so it only takes part in barriers.
var<private> member: u32;

fn offset_of(i: u32, j: u32) -> u32 {
  let origin = entry * u.rows * u.columns;
#if METHOD == solve_banded
  // A band's columns, each moved up by one, are those of the matrix.
  return origin + (u.rows - 1u - u.size) + i + j * (u.rows - 1u);
#elif METHOD == cholesky
  return origin + select(j + i * u.rows, i + j * u.rows, u.is_lower != 0u);
#else
  return origin + i + j * u.rows;
#end
}
fn a(i: u32, j: u32) -> Element { return first_get(offset_of(i, j)); }
fn set_a(i: u32, j: u32, value: Element) { first_set(offset_of(i, j), value); }

// Takes `multiple` times column k from column j, in some rows.
fn subtract_column(j: u32, k: u32, multiple: Element, begin: u32, end: u32) {
  for (var i = begin; i < end; i++) { set_a(i, j, a(i, j) - product(a(i, k), multiple)); }
}

// Gaussian elimination in the rows before `end` and the columns from `left` to `right`. Returns the
// row with the largest element, the first on a tie.
fn eliminate(k: u32, end: u32, left: u32, right: u32) -> u32 {
  let top = a(k, k);
  var pivot = top;
  var row = k;
  for (var i = k + 1u; i < end; i++) {
    let candidate = a(i, k);
    if (size_of(candidate) > size_of(pivot)) {
      pivot = candidate;
      row = i;
    }
  }
  storageBarrier();
  for (var i = k + member; i < end && magnitude(size_of(pivot)) != 0u; i += u.matrix_threads) {
    set_a(i, k, select(quotient(select(a(i, k), top, i == row), pivot), pivot, i == k));
  }
  storageBarrier();
  for (var j = left + member; j < right; j += u.matrix_threads) {
    if (j == k) { continue; }
    let above = a(row, j);
    set_a(row, j, a(k, j));
    set_a(k, j, above);
    if (j > k) { subtract_column(j, k, above, k + 1u, end); }
  }
  return row;
}

// Multiplies the columns after k by I - scale v vᴴ, where v is 1 at k and column k below that.
fn apply_reflection(k: u32, scale: Element) {
  for (var j = k + 1u + member; j < u.columns; j += u.matrix_threads) {
    var along = a(k, j);
    for (var i = k + 1u; i < u.rows; i++) { along += product(conjugate(a(i, k)), a(i, j)); }
    along = product(scale, along);
    set_a(k, j, a(k, j) - along);
    subtract_column(j, k, along, k + 1u, u.rows);
  }
}

#if METHOD == lu
fn advance(k: u32) {
  let row = eliminate(k, u.rows, 0u, u.columns);
  if (member == 0u) { second_set(entry * u.steps + k, i32(row) + 1); }
}

#elif METHOD == permutation
// Follows each row back through one exchange.
fn advance(done: u32) {
  let k = u.steps - 1u - done;
  let other = u32(clamp(second_get(entry * u.steps + k) - 1, 0, i32(u.size) - 1));
  for (var i = member; i < u.size; i += u.matrix_threads) {
    let row = select(first_get(entry * u.size + i).x, i, done == 0u);
    first_set(entry * u.size + i, vec2(select(select(row, k, row == other), other, row == k), 0u));
  }
}

#elif METHOD == cholesky
fn advance(k: u32) {
  let root = sqrt_float32(real_part(a(k, k)));
  storageBarrier();
  for (var i = k + member; i < u.rows; i += u.matrix_threads) {
    set_a(i, k, select(over_real(a(i, k), root), from_real(root), i == k));
  }
  storageBarrier();
  for (var j = k + 1u + member; j < u.rows; j += u.matrix_threads) {
    subtract_column(j, k, conjugate(a(j, k)), j, u.rows);
  }
}

#elif METHOD == reflect
fn advance(k: u32) {
  var largest = 0u;
  for (var i = k; i < u.rows; i++) { largest = max(largest, magnitude(size_of(a(i, k)))); }
  let exponent = clamp(i32(largest >> 23u) - 127, -126, 126);
  let shrink = opaque(power_of_two(-exponent));
  var below = 0.0;
  for (var i = k + 1u; i < u.rows; i++) { below += squared(held(a(i, k) * shrink)); }
  let top = held(a(k, k) * shrink);
  let is_done = (magnitude(below) | magnitude(imaginary_part(top))) == 0u;
  let extent = opaque(-copysign_float32(sqrt_float32(squared(top) + below), real_part(top)));
  let scale = select(over_real(from_real(extent) - top, extent), Element(), is_done);
  if (member == 0u) { second_set(entry * u.steps + k, scale); }
  storageBarrier();
  for (var i = k + member; i < u.rows && !is_done; i += u.matrix_threads) {
    let stored = quotient(held(a(i, k) * shrink), top - from_real(extent));
    set_a(i, k, select(stored, from_real(extent * power_of_two(exponent)), i == k));
  }
  storageBarrier();
  if (!is_done) { apply_reflection(k, conjugate(scale)); }
}

#elif METHOD == expand
fn advance(done: u32) {
  let k = u.columns - 1u - done;
  var scale = Element();
  if (k < u.second_size) {
    scale = second_get(entry * u.second_size + k);
    apply_reflection(k, scale);
  }
  storageBarrier();
  for (var i = member; i < u.rows; i += u.matrix_threads) {
    let below = select(Element(), -product(scale, a(i, k)), (i > k) & (k < u.second_size));
    set_a(i, k, select(below, from_real(1.0) - scale, i == k));
  }
}

#elif METHOD == solve_triangular
fn triangle_at(i: u32, j: u32) -> Element {
  let n = u.columns;
  return second_get(entry * u.second_step + select(i + j * n, j + i * n, u.is_transposed != 0u));
}

// `a` is the transpose of the right-hand sides.
fn advance(done: u32) {
  let is_lower = u.is_lower != u.is_transposed;
  let k = select(u.columns - 1u - done, done, is_lower);
  let known = select(k + 1u, 0u, is_lower);
  for (var side = member; side < u.rows; side += u.matrix_threads) {
    var rest = a(side, k);
    for (var j = known; j < known + done; j++) { rest -= product(triangle_at(k, j), a(side, j)); }
    set_a(side, k, select(quotient(rest, triangle_at(k, k)), rest, u.has_unit_diagonal != 0u));
  }
}

#elif METHOD == solve_banded
// The first half of the steps eliminates, and the second substitutes.
fn advance(done: u32) {
  let n = u.columns;
  let reach = u.rows - 1u - u.size;
  let is_forward = done < n;
  let k = select(2u * n - 1u - done, done, is_forward);
  let begin = select(k - min(k, reach), k + 1u, is_forward);
  let end = select(k, min(n, k + 1u + u.size), is_forward);
  var row = k;
  if (is_forward) { row = eliminate(k, end, k, min(n, k + 1u + reach)); }
  for (var side = member; side < u.second_size; side += u.matrix_threads) {
    let b = (entry * u.second_size + side) * n;
    let solved = select(quotient(second_get(b + k), a(k, k)), second_get(b + row), is_forward);
    second_set(b + row, second_get(b + k));
    second_set(b + k, solved);
    for (var i = begin; i < end; i++) {
      second_set(b + i, second_get(b + i) - product(a(i, k), solved));
    }
  }
}

#else
// Makes two columns orthogonal in their first `u.size` rows, unless they are already.
fn rotate(p: u32, q: u32) -> bool {
  const EPSILON = 0x1p-23f;
  var pp = 0.0;
  var qq = 0.0;
  var pq = Element();
  for (var i = 0u; i < u.size; i++) {
    let x = a(i, p);
    let y = a(i, q);
    pp += squared(x);
    qq += squared(y);
    pq += product(x, conjugate(y));
  }
  let overlap = modulus(pq);
  let tolerance = max(2.0, 0.5 * sqrt(f32(u.size))) * EPSILON;
  let is_negligible = min(pp, qq) < EPSILON * EPSILON * EPSILON;
  if (is_negligible | (overlap <= tolerance * sqrt(pp) * opaque(sqrt(qq)))) { return false; }
  let cot = divide_float32(qq - pp, 2.0 * overlap);
  let steepness = abs(cot) + hypot_float32(1.0, cot);
  let tangent = copysign_float32(divide_float32(1.0, steepness), cot);
  let cosine = divide_float32(1.0, sqrt_float32(1.0 + tangent * tangent));
  let sine = over_real(pq, overlap) * (cosine * tangent);
  // 1 - cosine, since a cosine that rounds to 1 would lengthen both columns.
  let versine = divide_float32(squared(sine), 1.0 + cosine);
  for (var i = 0u; i < u.rows; i++) {
    let x = a(i, p);
    let y = a(i, q);
    set_a(i, p, x - held(product(sine, y) + x * versine));
    set_a(i, q, y + held(product(conjugate(sine), x) - y * versine));
  }
  return true;
}

// A round of one-sided Jacobi, in which columns meet as in a round-robin tournament. Until the last
// step, the status counts the rounds up to the latest that rotated.
fn advance(done: u32) {
  let rounds = (u.columns - 1u) | 1u;
  let has_converged = (done > 0u) & (done >= u32(second_get(entry)) + rounds);
  let is_last = done + 1u == u.steps;
  storageBarrier();
  if ((member == 0u) & (is_last | (done == 0u))) { second_set(entry, i32(!has_converged)); }
  let turn = done % rounds;
  for (var pair = member; 2u * pair < rounds && !has_converged && !is_last;
       pair += u.matrix_threads) {
    let p = select((turn + pair) % rounds, rounds, pair == 0u);
    if (p >= u.columns) { continue; }
    if (rotate(p, (turn + rounds - pair) % rounds)) { second_set(entry, i32(done) + 1); }
  }
}
#end

fn run(workgroup: u32, thread: u32) {
  let own = (workgroup * THREADS + thread) / u.matrix_threads;
  entry = min(own, u.count - 1u);
  member = select(1u << 30u, thread % u.matrix_threads, own < u.count);
  for (var done = u.begin; done < u.end; done++) {
    advance(done);
    storageBarrier();
  }
}
