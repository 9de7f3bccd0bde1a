// Attention for a few queries, as in Flash-Decoding. A workgroup has four pairs, which are the
// components of its vectors. It meets KEYS keys at a time, and reads them straight into registers.
//
// Four threads share a key's dot products. For the values, LANES threads are a *team* with four
// columns each. Each team has an online softmax of its own, and they are merged at the end.
//
// STAGE is WHOLE if one workgroup takes all of a sequence's keys. Otherwise, in the SPLIT stage
// `u.splits` workgroups take the tiles of keys in turn, and the MERGE stage joins their `Partial`s.

const OWN = 4;
const KEYS = THREADS / 4;

#include attention_sequences
#include attention_scores
#include attention_softmax

alias Values = array<vec4<f32>, 4>;

// The online softmax of some keys, with four columns of each pair's weighted values.
struct Partial {
  row_max: vec4<f32>,
  row_sum: vec4<f32>,
  values: Values,
}

fn no_keys() -> Partial { return Partial(vec4(-infinity()), vec4(0.0), Values()); }

// The same sums about a max that is at least as large.
fn rebased(partial: Partial, row_max: vec4<f32>) -> Partial {
  let factor = exp_below(partial.row_max, row_max);
  return Partial(row_max, partial.row_sum * factor, Values(
#for r 4
      partial.values[$r] * factor[$r],
#end
  ));
}

// It holds the threads' shares of the dot products, and in the end their weighted values.
var<workgroup> stage: array<vec4<f32>, 4 * THREADS>;

// A split's `Partial` is its max, its sum, and then each pair's values.
fn partial_at(slot: u32, split: u32) -> u32 { return (slot * u.splits + split) * (8 + 16 * LANES); }

#if STAGE == MERGE
fn stored_partial(at: u32, lane: u32) -> Partial {
  return Partial(partials_load(at), partials_load(at + 4u), Values(
#for r 4
      partials_load(at + 8u + 4u * ($r * LANES + lane)),
#end
  ));
}

fn team_of_splits(slot: u32, splits: u32, thread: u32) -> Partial {
  var total = no_keys();
  for (var first = thread / LANES; first < splits; first += SPLITS_AT_ONCE * TEAMS) {
    // Past the end it reads the last split again, which keeps the loads free of branches.
    var row_max = total.row_max;
#for j SPLITS_AT_ONCE
    let stored$j = stored_partial(partial_at(slot, min(first + $j * TEAMS, splits - 1u)), thread % LANES);
    row_max = max(row_max, stored$j.row_max);
#end
    total = rebased(total, row_max);
#for j SPLITS_AT_ONCE
    let more$j = rebased(stored$j, row_max);
    let counts$j = first + $j * TEAMS < splits;
    total.row_sum += select(vec4(0.0), more$j.row_sum, counts$j);
#for r 4
    total.values[$r] += select(vec4(0.0), more$j.values[$r], counts$j);
#end
#end
  }
  return total;
}
#else
// Column c is at `c % 4 * K_FOURS + c / 4`, so that a key's threads read different banks.
const K_FOURS = 4 * K_LOADS;
var<workgroup> queries: array<vec4<f32>, 4 * K_FOURS>;
var<workgroup> tile_scores: array<vec4<f32>, KEYS>;
var<workgroup> tile_dropout: array<vec4<f32>, KEYS>;

fn stage_queries(first_own: u32, thread: u32) {
  if (thread < K_FOURS) {
#for r 4
    let q$r = q_four(first_own + $r, 4u * thread);
#end
#for i 4
    queries[$i * K_FOURS + thread] = vec4(q0[$i], q1[$i], q2[$i], q3[$i]);
#end
  }
  workgroupBarrier();
}

// Adds up the shares of a key's dot products, and scores them.
fn score_key(pairs: vec4<u32>, key: u32, end: u32, place: u32) {
  let dots = (stage[place] + stage[KEYS + place]) + (stage[2 * KEYS + place] + stage[3 * KEYS + place]);
  let scored = scores_of(dots, pairs, vec4(key));
  tile_scores[place] = scored.scores;
#if HAS_PROGRAM
  tile_dropout[place] = scored.dropout;
#end
#if IS_PAGED
  if ((key < end) & (page_of(key) == u.pages)) { check_pages(key, key + 1u, 0u); }
#end
}

fn with_tile(earlier: Partial, pairs: vec4<u32>, first_key: u32, end: u32, thread: u32) -> Partial {
#if IS_PAGED
  find_pages(first_key);
#end
#for j K_LOADS
  let k$j = k_four(first_key + thread / 4u, 16 * $j + thread % 4u * 4u);
#end
#for j V_LOADS
  let v$j = v_four(first_key + $j * TEAMS + thread / LANES, thread % LANES * 4u);
#end
  var dots = vec4(0.0);
#for j K_LOADS
#for i 4
  dots = fma(queries[$i * K_FOURS + 4 * $j + thread % 4u], vec4(k$j[$i]), dots);
#end
#end
  stage[thread % 4u * KEYS + thread / 4u] = dots;
  workgroupBarrier();
  if (thread < KEYS) { score_key(pairs, first_key + thread, end, thread); }
  workgroupBarrier();

  var row_max = earlier.row_max;
#for j V_LOADS
  let scores$j = tile_scores[$j * TEAMS + thread / LANES];
  row_max = max(row_max, scores$j);
#end
  var partial = rebased(earlier, row_max);
#for j V_LOADS
  var weights$j = exp_below(scores$j, row_max);
  partial.row_sum += weights$j;
#if HAS_PROGRAM
  weights$j *= tile_dropout[$j * TEAMS + thread / LANES];
#end
#for r 4
  // A weight of 0 would not hide a NaN.
  partial.values[$r] = select(fma(vec4(weights$j[$r]), v$j, partial.values[$r]), partial.values[$r],
                              is_absent(scores$j)[$r]);
#end
#end
  return partial;
}

fn team_of_keys(first_own: u32, keys: vec2<u32>, split: u32, thread: u32) -> Partial {
  let pairs = first_own + vec4(0u, 1u, 2u, 3u);
  var partial = no_keys();
  if ((u.has_sinks != 0u) & (split == 0u) & (thread < LANES)) {
    partial.row_max = sinks_of(pairs);
    partial.row_sum = exp_below(partial.row_max, partial.row_max);
  }
  score_scale = float_of(u.scale);
#if IS_PAGED
  score_scale *= k_scale();
#end
  stage_queries(first_own, thread);
  for (var key = keys.x + split * KEYS; key < keys.y; key += u.splits * KEYS) {
    if (!is_padding(key, KEYS, thread)) { partial = with_tile(partial, pairs, key, keys.y, thread); }
  }
  return partial;
}
#end

var<workgroup> team_maxes: array<vec4<f32>, TEAMS>;
var<workgroup> team_sums: array<vec4<f32>, TEAMS>;

// Stores a pair's values for one lane, with the statistics of all four pairs.
fn store_lane(slot: u32, split: u32, first_own: u32, item: u32, row_max: vec4<f32>,
              row_sum: vec4<f32>, values: vec4<f32>) {
#if STAGE == SPLIT
  partials_store(partial_at(slot, split) + 8u + 4u * item, values);
  if (item < 2u) { partials_store(partial_at(slot, split) + 4u * item, select(row_max, row_sum, item == 1u)); }
#else
  let pair = first_own + item / LANES;
  let column = item % LANES * 4u;
  if ((pair >= pair_count()) | (column >= u.y_size)) { return; }
  let sum = row_sum[item / LANES];
  y_store(y_pair_at(pair) + column, values * result_factor(sum));
  if (column == 0u) { store_statistics(statistics_pair_at(pair), row_max[item / LANES], sum); }
#end
}

fn merge_teams(own: Partial, slot: u32, split: u32, first_own: u32, thread: u32) {
  if (thread % LANES == 0u) { team_maxes[thread / LANES] = own.row_max; }
  workgroupBarrier();
  var row_max = own.row_max;
#for t TEAMS
  row_max = max(row_max, team_maxes[$t]);
#end
  let partial = rebased(own, row_max);
  if (thread % LANES == 0u) { team_sums[thread / LANES] = partial.row_sum; }
#for r 4
  stage[(thread / LANES * 4u + $r) * LANES + thread % LANES] = partial.values[$r];
#end
  workgroupBarrier();
  for (var item = thread; item < 4 * LANES; item += THREADS) {
    var row_sum = vec4(0.0);
    var values = vec4(0.0);
#for t TEAMS
    row_sum += team_sums[$t];
    values += stage[$t * 4 * LANES + item];
#end
    store_lane(slot, split, first_own, item, row_max, row_sum, values);
  }
}

fn run(workgroup: u32, thread: u32) {
  // Neighbouring workgroups read neighbouring memory, and those with no keys come last.
  let slot = workgroup % u.slots;
  let split = workgroup / u.slots;
  let entry = slot / u.tiles;
  let first_own = find_sequence(slot % u.tiles, entry / u.heads, entry % u.heads);
  if (first_own < pair_count()) {
    let keys = keys_of(first_own);
    let busy_splits = clamp((keys.y - keys.x + KEYS - 1u) / KEYS, 1u, u.splits);
#if STAGE == MERGE
    merge_teams(team_of_splits(slot, busy_splits, thread), slot, 0u, first_own, thread);
#else
    if (split < busy_splits) {
      merge_teams(team_of_keys(first_own, keys, split, thread), slot, split, first_own, thread);
    }
#end
  }
#if STAGE != MERGE
#if CHECKS_LENGTHS
  if (workgroup == u.slots * u.splits - 1u) { check_sequences(thread); }
#end
#end
}
