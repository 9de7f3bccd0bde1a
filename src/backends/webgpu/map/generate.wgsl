// PCG64 (O'Neill) and xoshiro256** (Blackman and Vigna), in parallel by jump-ahead: each thread
// jumps to its own run of the engine's sequence. `primitives/generate.hpp` describes the states and
// jumps. The table has the state, the jump of one step, and those of 1, 2, 4, ... runs.

struct Words {
  a: uint64,
  b: uint64,
  c: uint64,
  d: uint64,
}

fn words_at(entry: u32) -> Words {
  let first = u.table[u.words + 2u * entry];
  let second = u.table[u.words + 2u * entry + 1u];
  return Words(first.xy, first.zw, second.xy, second.zw);
}

fn rotated_left(x: uint64, count: u32) -> uint64 {
  return shifted_left(x, count & 63u) | shifted_right(x, (64u - count) & 63u);
}

#if IS_PCG
// The high half of (a, b) * (c, d), in 128 bits.
fn high_of_product(a: uint64, b: uint64, c: uint64, d: uint64) -> uint64 {
  return add_uint64(multiply_high_uint64(a, c),
      add_uint64(multiply_uint64(a, d), multiply_uint64(b, c)));
}

fn jumped(s: Words, jump: Words) -> Words {
  let first = multiply_uint64(s.a, jump.a);
  let low = add_uint64(first, multiply_uint64(s.c, jump.c));
  let high = add_uint64(high_of_product(s.a, s.b, jump.a, jump.b),
      high_of_product(s.c, s.d, jump.c, jump.d));
  return Words(low, add_uint64(high, uint64(less_uint64(low, first), 0u)), s.c, s.d);
}

fn next_word(s: ptr<function, Words>) -> uint64 {
  let step = words_at(1u);
  *s = jumped(*s, Words(step.a, step.b, uint64(1u, 0u), uint64()));
  return rotated_left((*s).a ^ (*s).b, 64u - ((*s).b.y >> 26u));
}
#else
fn stepped(s: Words) -> Words {
  return Words(s.a ^ s.b ^ s.d, s.a ^ s.b ^ s.c, s.a ^ s.c ^ shifted_left(s.b, 17u),
      rotated_left(s.b ^ s.d, 45u));
}

fn jumped(start: Words, jump: Words) -> Words {
  var total = Words();
  var s = start;
  var terms = jump;
  for (var bit = 0u; bit < 256u; bit++) {
    if ((shifted_right(terms.a, bit & 63u).x & 1u) != 0u) {
      total = Words(total.a ^ s.a, total.b ^ s.b, total.c ^ s.c, total.d ^ s.d);
    }
    if ((bit & 63u) == 63u) { terms = Words(terms.b, terms.c, terms.d, uint64()); }
    s = stepped(s);
  }
  return total;
}

fn next_word(s: ptr<function, Words>) -> uint64 {
  let word = multiply_uint64(rotated_left(multiply_uint64((*s).b, uint64(5u, 0u)), 7u),
      uint64(9u, 0u));
  *s = stepped(*s);
  return word;
}
#end

fn run(workgroup: u32, thread: u32) {
  let number = workgroup * THREADS + thread;
  if (number * u.run_length >= u.count) { return; }
  var state = words_at(0u);
  for (var bits = number; bits != 0u; bits &= bits - 1u) {
    state = jumped(state, words_at(2u + firstTrailingBit(bits)));
  }
  for (var at = number * u.run_length; at < min((number + 1u) * u.run_length, u.count); at++) {
    y_set(at, next_word(&state));
  }
}
