// Gather and scatter. The loop's operands are the indexed tensor, the dense side, then the indices.
// A scatter that combines, or that writes part of a word, uses a compare-and-swap loop.
//
// WGSL has no 64-bit atomics. So the positions that write to one such element first link themselves
// into a list (a chain) by atomic exchange, and the last to join then does the work of all.

#include fault

#if STAGE == GATHER
fn visit(position: u32, at: u32, dense_at: u32) { dense_store(dense_at, picked_load(at)); }

#elif STAGE == STORE
fn visit(position: u32, at: u32, dense_at: u32) { picked_store(at, dense_load(dense_at)); }

#elif STAGE == STORE_NARROW
fn visit(position: u32, at: u32, dense_at: u32) {
  let word = picked_word_of(at);
  let kept = ~(picked_MASK << picked_shift_of(at));
  let bits = dense_get(dense_at) << picked_shift_of(at);
  loop {
    let old = picked_read(word);
    if (picked_replace(word, old, (old & kept) | bits)) { break; }
  }
}

#elif STAGE == COMBINE
fn visit(position: u32, at: u32, dense_at: u32) {
  let word = picked_word_of(at);
  let value = dense_get(dense_at);
  loop {
    let old = picked_read(word);
    let combined = combine(bitcast<Accumulator>(old), value);
    if (picked_replace(word, old, bitcast<u32>(combined))) { break; }
  }
}

#elif STAGE == ADD_WIDE
fn visit(position: u32, at: u32, dense_at: u32) {
  let word = 2u * (u.picked_offset + at);
  let value = dense_get(dense_at);
  let high = value.y + u32(picked_add(word, value.x) + value.x < value.x);
  if (high != 0u) { _ = picked_add(word + 1u, high); }
}

#elif STAGE == CLEAR_CHAINS
fn visit(position: u32, at: u32, dense_at: u32) { heads_set(at, END); }

#elif STAGE == LINK_CHAINS
fn visit(position: u32, at: u32, dense_at: u32) {
  links_set(position, heads_exchange(u.heads_offset + at, position));
}

#else
fn visit(position: u32, at: u32, dense_at: u32) {
  if (heads_get(at) != position) { return; }
  var value = dense_get(dense_at);
#if COMBINES
  for (var next = links_get(position); next != END; next = links_get(next)) {
    value = combine(value, dense_get(steps_offsets(next)[1]));
  }
  value = combine(picked_get(at), value);
#end
  picked_set(at, value);
}
#end

const END = 0xFFFFFFFFu;

fn run(workgroup: u32, thread: u32) {
  let position = u.begin + workgroup * THREADS + thread;
  if (position >= u.end) { return; }
  let offsets = steps_offsets(position);
  var at = offsets[0];
  var is_valid = true;
#for k INDICES
  let index$k = checked_index(indices$k_get(offsets[2 + $k]), u.size$k, u.wrap$k);
  is_valid &= index$k < u.size$k;
  at += index$k * u.stride$k;
#end
#if STAGE == GATHER
  if (!is_valid) { dense_store(offsets[1], dense_Vector()); }
#end
  if (is_valid) { visit(position, at, offsets[1]); }
}
