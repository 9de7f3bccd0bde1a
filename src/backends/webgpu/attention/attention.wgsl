// FlashAttention-2 (Dao, 2023): tiled attention with an online softmax, or one of dQ, dK and dV, as
// RESULT says. The forward pass can split the keys among workgroups, as Flash-Decoding does; each
// split then writes its own output and softmax statistics, to be merged afterwards.
//
// For grouped-query attention (GQA), a row of Q is a *pair* of a query and one of the heads that
// share a K/V head, with the head changing fastest. Those heads therefore read their keys only
// once. Rows are counted from the start of their sequence.

#if OWNS_QUERIES
#include attention_tiles q k
#include attention_tiles dy v
#else
#include attention_tiles k q
#include attention_tiles v dy
#end

#if CHECKS_LENGTHS
#include fault
#end

// A batch entry or a packed sequence, with one head of k and v.
struct Sequence {
  batch: u32,
  head: u32,
  first_query: u32,
  queries: u32,
  first_key: u32,
  keys: u32,
  // The number of keys, including the padding after the valid ones.
  key_slots: u32,
}
var<private> sequence: Sequence;

fn clamped(x: int64, low: u32, high: u32) -> u32 {
  return select(clamp(select(high, x.x, x.y == 0u), low, high), low, is_negative(x));
}

fn pair_count() -> u32 { return sequence.queries * u.gqa_ratio; }

// The number of a packed sequence's first tile. Every sequence gets one tile more than its rows
// fill, so this can be computed from its start alone.
fn first_tile_of(number: u32) -> u32 {
#if OWNS_QUERIES
  return clamped(query_starts_get(number), 0u, u.queries) * u.gqa_ratio / OWN + number;
#else
  return clamped(key_starts_get(number), 0u, u.keys) / OWN + number;
#end
}

// Finds a tile's sequence, by binary search if they are packed, and returns the tile's first row.
fn find_sequence(tile: u32, batch: u32, head: u32) -> u32 {
  if (u.packed_sequences == 0u) {
    var keys = u.keys;
    if (u.has_lengths != 0u) { keys = clamped(key_starts_get(batch), 0u, u.keys); }
#if CHECKS_LENGTHS
    if (any(key_starts_get(batch) != int64(keys, 0u))) {
      _ = checked_index(key_starts_get(batch), u.keys, 0u);
    }
#end
    sequence = Sequence(batch, head, 0u, u.queries, 0u, keys, u.keys);
    return tile * OWN;
  }
  var number = 0u;
  for (var step = 1u << firstLeadingBit(u.packed_sequences); step > 0u; step >>= 1u) {
    let later = min(number + step, u.packed_sequences - 1u);
    if (first_tile_of(later) <= tile) { number = later; }
  }
  let query = clamped(query_starts_get(number), 0u, u.queries);
  let key = clamped(key_starts_get(number), 0u, u.keys);
  let queries = clamped(query_starts_get(number + 1u), query, u.queries) - query;
  let keys = clamped(key_starts_get(number + 1u), key, u.keys) - key;
  sequence = Sequence(0u, head, query, queries, key, keys, keys);
  return (tile - min(first_tile_of(number), tile)) * OWN;
}

#for t q dy y mask statistics
fn $t_pair_at(pair: u32) -> u32 {
  let query = pair / u.gqa_ratio;
  let head = (sequence.head - query) * u.gqa_ratio + pair;
  return sequence.batch * u.$t_batch + head * u.$t_head +
      (sequence.first_query + query) * u.$t_row;
}
#end

#for t k v y
fn $t_key_at(key: u32) -> u32 {
  return sequence.batch * u.$t_batch + sequence.head * u.$t_head +
      (sequence.first_key + key) * u.$t_row;
}
#end

#for t q dy
fn $t_four(pair: u32, column: u32) -> vec4<f32> {
  let is_inside = (pair < pair_count()) & (column < u.$t_size);
  return select(vec4(0.0), $t_load(select(0u, $t_pair_at(pair) + column, is_inside)), is_inside);
}
#end

#for t k v
fn $t_four(key: u32, column: u32) -> vec4<f32> {
  let is_inside = (key < sequence.keys) & (column < u.$t_size);
  return select(vec4(0.0), $t_load(select(0u, $t_key_at(key) + column, is_inside)), is_inside);
}
#end

// The end of the keys that each pair sees, which is also where its sliding window ends.
fn ends_of(pairs: vec4<u32>) -> vec4<i32> {
  let later = vec4<i32>(sequence.queries - 1u - pairs / u.gqa_ratio);
  return i32(sequence.keys) - later * i32(u.is_causal);
}

// The range of the other operand's rows that this tile must visit. The rest are masked out.
fn others_of(first_own: u32) -> vec2<u32> {
#if OWNS_QUERIES
  let ends = ends_of(vec4(first_own, min(first_own + OWN, pair_count()) - 1u, 0u, 0u)).xy;
  return vec2<u32>(max(ends - vec2(i32(u.window), 0), vec2(0)));
#else
  let query = i32(first_own + sequence.queries) - i32(sequence.keys);
  let queries = clamp(query + vec2(0, OWN + i32(u.window)), vec2(0), vec2(i32(sequence.queries)));
  let pairs = select(vec2(0u, pair_count()), vec2<u32>(queries) * u.gqa_ratio, u.is_causal != 0u);
  return select(vec2(0u), pairs, first_own < sequence.keys);
#end
}

fn own_rows(first_own: u32, h: u32, thread: u32) -> vec4<u32> {
  return first_own + (thread / 16u * QUADS + h) * 4u + vec4(0u, 1u, 2u, 3u);
}

fn scores_of(dots: vec4<f32>, pairs: vec4<u32>, keys: vec4<u32>) -> vec4<f32> {
  var scores = dots * float_of(u.scale);
  let later_keys = bitcast<vec4<u32>>(ends_of(pairs) - 1 - vec4<i32>(keys));
  var is_seen = (later_keys < vec4(u.window)) & (pairs < vec4(pair_count()));
#if MASK != NONE
#for r 4
  let entry$r = mask_get(select(0u, mask_pair_at(pairs[$r]) + keys[$r] * u.mask_step, is_seen[$r]));
#if MASK == BOOLEAN
  is_seen[$r] &= entry$r != 0u;
#else
  scores[$r] += entry$r;
  is_seen[$r] &= bits_of(entry$r) != (SIGN | INFINITE);
#end
#end
#end
  return select(vec4(-infinity()), scores, is_seen);
}

fn is_absent(x: vec4<f32>) -> vec4<bool> { return bitcast<vec4<u32>>(x) == vec4(SIGN | INFINITE); }

// exp(x - reference), which is 0 if both are -infinity. Only its absolute error matters.
fn exp_below(x: vec4<f32>, reference: vec4<f32>) -> vec4<f32> {
  let gap = (x - select(reference, vec4(0.0), is_absent(reference))) * (1.0 / LN2);
  let is_number = (bitcast<vec4<u32>>(gap) & vec4(~SIGN)) <= vec4(INFINITE);
  return select(gap, select(exp2(gap), vec4(0.0), gap < vec4(-126.0)), is_number);
}

// Marks the weights of hidden pairs for `add_weighted`.
fn marked(weights: vec4<f32>, scores: vec4<f32>) -> vec4<f32> {
  return select(weights, vec4(opaque_float_of(HIDDEN)), is_absent(scores));
}

fn store_result(origin: u32, first_own: u32, thread: u32) {
#for h QUADS
  let rows$h = own_rows(first_own, $h, thread);
#for r 4
#for b BANDS
  {
    let column = 64 * $b + thread % 16u * 4u;
#if OWNS_QUERIES
    let at = y_pair_at(rows$h[$r]);
    let exists = rows$h[$r] < pair_count();
#else
    let at = y_key_at(rows$h[$r]);
    let exists = rows$h[$r] < sequence.key_slots;
#end
    if (exists & (column < u.y_size)) { y_store(origin + at + column, acc[4 * $h + $r][$b]); }
  }
#end
#end
#end
}

#if RESULT == ATTENTION
fn sinks_of(pairs: vec4<u32>) -> vec4<f32> {
  let heads = sequence.head * u.gqa_ratio + pairs % u.gqa_ratio;
  return vec4(sinks_get(heads.x), sinks_get(heads.y), sinks_get(heads.z), sinks_get(heads.w));
}

fn run_tile(first_own: u32, split: u32, thread: u32) {
  // The online softmax's state: the row max so far, and this thread's share of the row sum.
  var row_max = array<vec4<f32>, QUADS>();
  var row_sum = array<vec4<f32>, QUADS>();
#for h QUADS
  let pairs$h = own_rows(first_own, $h, thread);
  row_max[$h] = vec4(-infinity());
  if ((u.has_sinks != 0u) & (split == 0u)) { row_max[$h] = sinks_of(pairs$h); }
  row_sum[$h] = select(vec4(0.0), exp_below(row_max[$h], row_max[$h]), thread % 16u == 0u);
#end

  let keys = others_of(first_own);
  let share = ((keys.y - keys.x + 63u) / 64u + u.splits - 1u) / u.splits * 64u;
  let end = min(keys.x + (split + 1u) * share, keys.y);
  for (var key = keys.x + split * share; key < end; key += 64u) {
    var weights = dots_of_q(first_own, key, thread);
    var new_max = row_max;
#for h QUADS
#for c 4
    weights[$c][$h] = scores_of(weights[$c][$h], pairs$h, vec4(key + thread % 16u + 16 * $c));
    new_max[$h] = max(new_max[$h], weights[$c][$h]);
#end
#end
    new_max = max_over_threads(new_max, thread);
#for h QUADS
    let rescale$h = exp_below(row_max[$h], new_max[$h]);
    row_sum[$h] *= rescale$h;
#for c 4
    weights[$c][$h] = marked(exp_below(weights[$c][$h], new_max[$h]), weights[$c][$h]);
    row_sum[$h] += weights[$c][$h];
#for b BANDS
    acc[4 * $h + $c][$b] *= rescale$h[$c];
#end
#end
#end
    row_max = new_max;
    add_weighted_v(weights, key, thread);
  }

  row_sum = plus_over_threads(row_sum, thread);
#for h QUADS
#for r 4
#for b BANDS
  acc[4 * $h + $r][$b] *= select(1.0 / row_sum[$h][$r], 0.0, magnitude(row_sum[$h][$r]) == 0u);
#end
#end
  let pair$h = pairs$h[thread % 4u];
  if ((thread % 16u < 4u) & (pair$h < pair_count())) {
    let at = split * u.statistics_split + statistics_pair_at(pair$h);
    let sum = row_sum[$h][thread % 4u];
    statistics_set(at, row_max[$h][thread % 4u]);
    statistics_set(at + 1u, select(sum, 1.0, magnitude(sum) == 0u));
  }
#end
  store_result(split * u.y_split, first_own, thread);
}
#else
fn row_max_at(at: u32) -> f32 { return statistics_get(at); }
fn row_sum_at(at: u32) -> f32 { return statistics_get(at + 1u); }
// The dot product of a pair's output and that output's cotangent.
fn delta_at(at: u32) -> f32 { return delta_get(at / 2u); }

#for t row_max row_sum delta
fn $t_of(pairs: vec4<u32>) -> vec4<f32> {
  let valid = min(pairs, vec4(pair_count() - 1u));
  return vec4(
#for r 4
      $t_at(statistics_pair_at(valid[$r])),
#end
  );
}
#end

fn run_tile(first_own: u32, split: u32, thread: u32) {
  let others = others_of(first_own);
  for (var other = others.x; other < others.y; other += 64u) {
#if RESULT == QUERIES_GRADIENT
    var weights = dots_of_q(first_own, other, thread);
    let dp = dots_of_dy(first_own, other, thread);
#else
    var weights = dots_of_k(first_own, other, thread);
#end
#if RESULT == KEYS_GRADIENT
    let dp = dots_of_v(first_own, other, thread);
#end
#for h QUADS
#for c 4
    {
#if RESULT == QUERIES_GRADIENT
      let pairs = own_rows(first_own, $h, thread);
      let keys = vec4(other + thread % 16u + 16 * $c);
#else
      let pairs = vec4(other + thread % 16u + 16 * $c);
      let keys = own_rows(first_own, $h, thread);
#end
      let scores = scores_of(weights[$c][$h], pairs, keys);
      var weight = exp_below(scores, row_max_of(pairs)) / row_sum_of(pairs);
#if RESULT != VALUES_GRADIENT
      weight *= (dp[$c][$h] - delta_of(pairs)) * float_of(u.scale);
#end
      weights[$c][$h] = marked(weight, scores);
    }
#end
#end
#if RESULT == QUERIES_GRADIENT
    add_weighted_k(weights, other, thread);
#elif RESULT == KEYS_GRADIENT
    add_weighted_q(weights, other, thread);
#else
    add_weighted_dy(weights, other, thread);
#end
  }
  store_result(0u, first_own, thread);
}
#end

fn run(workgroup: u32, thread: u32) {
  if (thread == 0u) { atomicStore(&met_non_finite, 0u); }
  let slot = workgroup / u.splits;
  let entry = slot / u.tiles;
#if OWNS_QUERIES
  // Under a causal mask the last queries take longest, so they start first.
  let first_own = find_sequence(u.tiles - 1u - slot % u.tiles, entry / u.heads, entry % u.heads);
  if (first_own < pair_count()) { run_tile(first_own, workgroup % u.splits, thread); }
#else
  let first_own = find_sequence(slot % u.tiles, entry / u.heads, entry % u.heads);
  if (first_own < sequence.key_slots) { run_tile(first_own, 0u, thread); }
#end
}
