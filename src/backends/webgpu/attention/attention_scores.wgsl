// Turns attention's dot products into scores: the scale, the score program and the masks. It also
// tells which tiles the masks hide.

var<private> score_scale: f32;

// One past each pair's diagonal, which is where its sliding window ends. That may be past the keys.
fn ends_of(pairs: vec4<u32>) -> vec4<i32> {
  let later = vec4<i32>(sequence.queries - 1u - pairs / u.gqa_ratio);
  return i32(sequence.keys + u.ahead) - later * i32(u.is_causal);
}

// The range of the other operand's rows that this tile must visit. The rest are masked out.
fn others_of(first_own: u32) -> vec2<u32> {
#if OWNS_QUERIES
  let ends = ends_of(vec4(first_own, min(first_own + OWN, pair_count()) - 1u, 0u, 0u)).xy;
  return min(vec2<u32>(max(ends - vec2(i32(u.window), 0), vec2(0))), vec2(sequence.keys));
#else
  let query = i32(first_own + sequence.queries) - i32(sequence.keys + u.ahead);
  let queries = clamp(query + vec2(0, OWN + i32(u.window)), vec2(0), vec2(i32(sequence.queries)));
  let pairs = select(vec2(0u, pair_count()), vec2<u32>(queries) * u.gqa_ratio, u.is_causal != 0u);
  return select(vec2(0u), pairs, first_own < sequence.keys);
#end
}

// `others_of` for a tile of pairs. With pages it begins at a multiple of 16, as `find_pages` needs.
fn keys_of(first_own: u32) -> vec2<u32> {
  let keys = others_of(first_own);
  return vec2(select(keys.x, keys.x & ~15u, (IS_PAGED == 1) & (keys.x < keys.y)), keys.y);
}

#if MASK == BOOLEAN
fn hides(entry: u32) -> bool { return entry == 0u; }
#else
fn hides(entry: f32) -> bool { return bits_of(entry) == (SIGN | INFINITE); }
#end

#if MASK_IS_PADDING
// A padding mask depends only on the batch entry and the key.
fn padding_at(key: u32) -> u32 {
  return sequence.batch * u.mask_batch + min(key, u.keys - 1u) * u.mask_step;
}

var<workgroup> met_visible_key: atomic<u32>;

// Whether the mask hides all of at most 64 keys. The whole workgroup must call it.
fn is_padding(first_key: u32, count: u32, thread: u32) -> bool {
  let is_visible = !hides(mask_get(padding_at(first_key + thread % count)));
  workgroupBarrier();
  if (thread == 0u) { atomicStore(&met_visible_key, 0u); }
  workgroupBarrier();
  if (is_visible) { atomicStore(&met_visible_key, 1u); }
  workgroupBarrier();
  return atomicLoad(&met_visible_key) == 0u;
}
#else
fn is_padding(first_key: u32, count: u32, thread: u32) -> bool { return false; }
#end

// Four scores, with the factors of dropout and the derivatives of the score program.
struct Scored {
  scores: vec4<f32>,
  dropout: vec4<f32>,
  derivatives: vec4<f32>,
}

#if HAS_PROGRAM
// The inputs after the coordinates are elements of tables, each at an offset of its own.
fn run_score_program(score: f32, pair: u32, key: u32) -> Outputs {
  let query = pair / u.gqa_ratio;
  var inputs = Inputs();
  inputs.x0 = score;
  inputs.x1 = i32(sequence.number);
  inputs.x2 = i32((sequence.head - query) * u.gqa_ratio + pair);
  inputs.x3 = i32(query);
  inputs.x4 = i32(key);
  inputs.x5 = i32(query + sequence.keys - sequence.queries);
#for k INPUTS
#if 5 < $k
  inputs.x$k = x$k_get(u32(offset_of_x$k(inputs)));
#end
#end
  return compute(inputs);
}
#end

fn programmed(scores: vec4<f32>, pairs: vec4<u32>, keys: vec4<u32>) -> Scored {
  var scored = Scored(scores, vec4(1.0), vec4(1.0));
#if HAS_PROGRAM
#if UNROLL == 1
#let LANES_AT_ONCE 1
  for (var lane = 0u; lane < 4u; lane++) {
#else
#let LANES_AT_ONCE 4
  {
    let lane = 0u;
#end
#for r LANES_AT_ONCE
    let outputs$r = run_score_program(scores[lane + $r], pairs[lane + $r], keys[lane + $r]);
    scored.scores[lane + $r] = outputs$r.y0;
#if HAS_DROPOUT
    scored.dropout[lane + $r] = outputs$r.y1;
#end
#for k OUTPUTS
#if $k == DERIVATIVE_OUTPUT
    scored.derivatives[lane + $r] = outputs$r.y$k;
#end
#end
#end
  }
#end
  return scored;
}

fn scores_of(dots: vec4<f32>, pairs: vec4<u32>, keys: vec4<u32>) -> Scored {
  var scored = programmed(dots * score_scale, pairs, keys);
  let later_keys = bitcast<vec4<u32>>(ends_of(pairs) - 1 - vec4<i32>(keys));
  var is_seen = (later_keys < vec4(u.window)) & (pairs < vec4(pair_count())) &
      (keys < vec4(sequence.keys));
#if MASK != NONE
#for r 4
#if MASK_IS_PADDING
  let entry$r = mask_get(padding_at(keys[$r]));
#else
  let entry$r = mask_get(select(0u, mask_pair_at(pairs[$r]) + keys[$r] * u.mask_step, is_seen[$r]));
#end
  is_seen[$r] &= !hides(entry$r);
#if MASK == ADDED
  scored.scores[$r] += entry$r;
#end
#end
#end
  scored.scores = select(vec4(-infinity()), scored.scores, is_seen);
  return scored;
}
