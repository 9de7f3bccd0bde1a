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
#include attention_sequences
#include attention_scores
#include attention_softmax

fn own_rows(first_own: u32, h: u32, thread: u32) -> vec4<u32> {
  return first_own + (thread / 16u * QUADS + h) * 4u + vec4(0u, 1u, 2u, 3u);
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

  let keys = keys_of(first_own);
  let share = ((keys.y - keys.x + 63u) / 64u + u.splits - 1u) / u.splits * 64u;
  let end = min(keys.x + (split + 1u) * share, keys.y);
#if IS_PAGED
  check_pages(keys.x + split * share, end, thread);
#end
  for (var key = keys.x + split * share; key < end; key += 64u) {
    if (is_padding(key, 64u, thread)) { continue; }
#if IS_PAGED
    find_pages(key);
#end
    var weights = dots_of_q(first_own, key, thread);
    var new_max = row_max;
#for h QUADS
#for c 4
    let scored$c_$h = scores_of(weights[$c][$h], pairs$h, vec4(key + thread % 16u + 16 * $c));
    new_max[$h] = max(new_max[$h], scored$c_$h.scores);
#end
#end
    new_max = max_over_threads(new_max, thread);
#for h QUADS
    let rescale$h = exp_below(row_max[$h], new_max[$h]);
    row_sum[$h] *= rescale$h;
#for c 4
    let weights$c_$h = exp_below(scored$c_$h.scores, new_max[$h]);
    row_sum[$h] += weights$c_$h;
    weights[$c][$h] = marked(weights$c_$h * scored$c_$h.dropout, scored$c_$h.scores);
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
  acc[4 * $h + $r][$b] *= result_factor(row_sum[$h][$r]);
#end
#end
  let pair$h = pairs$h[thread % 4u];
  if ((thread % 16u < 4u) & (pair$h < pair_count())) {
    let at = split * u.statistics_split + statistics_pair_at(pair$h);
    store_statistics(at, row_max[$h][thread % 4u], row_sum[$h][thread % 4u]);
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
  var others = others_of(first_own);
#if RESULT != QUERIES_GRADIENT
  if (is_padding(first_own, OWN, thread)) { others = vec2(0u); }
#end
  for (var other = others.x; other < others.y; other += 64u) {
#if RESULT == QUERIES_GRADIENT
    if (is_padding(other, 64u, thread)) { continue; }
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
      let scored = scores_of(weights[$c][$h], pairs, keys);
      var weight = exp_below(scored.scores, row_max_of(pairs)) / row_sum_of(pairs);
#if RESULT == VALUES_GRADIENT
      weight *= scored.dropout;
#else
      weight *= (dp[$c][$h] * scored.dropout - delta_of(pairs)) * scored.derivatives * score_scale;
#end
      weights[$c][$h] = marked(weight, scored.scores);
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
#if CHECKS_LENGTHS
  if (workgroup == 0u) { check_sequences(thread); }
#end
  let slot = workgroup / u.splits;
  let entry = slot / u.tiles;
  score_scale = float_of(u.scale);
#if OWNS_QUERIES
  // Under a causal mask the last queries take longest, so they start first.
  let first_own = find_sequence(u.tiles - 1u - slot % u.tiles, entry / u.heads, entry % u.heads);
#if IS_PAGED
  score_scale *= k_scale();
#end
  if (first_own < pair_count()) { run_tile(first_own, workgroup % u.splits, thread); }
#else
  let first_own = find_sequence(slot % u.tiles, entry / u.heads, entry % u.heads);
  if (first_own < sequence.key_slots) { run_tile(first_own, 0u, thread); }
#end
}
