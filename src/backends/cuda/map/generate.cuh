// Each thread jumps to its own run of an engine's sequence. `primitives/generate.hpp` describes the
// states and jumps. The generator defines `IS_PCG` and `LEVELS`.

struct Words {
  uint64 a, b, c, d;
};

struct Arguments {
  uint64* output;
  int64 count;
  // An even number of words.
  int64 run;
  Words state;
  Words one_step;
  // Of 1, 2, 4, ... runs.
  Words jumps[LEVELS];
};

inline uint64 rotate_left(uint64 x, uint32 count) { return x << (count & 63) | x >> (-count & 63); }

// (a, b) * (jump.a, jump.b) + (c, d) * (jump.c, jump.d), in 128 bits.
inline Words jump_pcg(Words s, Words jump) {
  const uint64 first = s.a * jump.a;
  const uint64 low = first + s.c * jump.c;
  const uint64 high = multiply_high(s.a, jump.a) + s.a * jump.b + s.b * jump.a +
                      multiply_high(s.c, jump.c) + s.c * jump.d + s.d * jump.c + (low < first);
  return {low, high, s.c, s.d};
}

inline Words step_xoshiro(Words s) {
  return {s.a ^ s.b ^ s.d, s.a ^ s.b ^ s.c, s.a ^ s.c ^ s.b << 17, rotate_left(s.b ^ s.d, 45)};
}

inline Words jump_xoshiro(Words s, Words jump) {
  Words total = {0, 0, 0, 0};
#pragma unroll 1
  for (int word = 0; word < 4; ++word, jump = {jump.b, jump.c, jump.d, 0}) {
#pragma unroll 4
    for (int bit = 0; bit < 64; ++bit, s = step_xoshiro(s)) {
      if (jump.a >> bit & 1) total = {total.a ^ s.a, total.b ^ s.b, total.c ^ s.c, total.d ^ s.d};
    }
  }
  return total;
}

inline uint64 next_word(Words& s, const Arguments& args) {
  if (IS_PCG) {
    s = jump_pcg(s, {args.one_step.a, args.one_step.b, 1, 0});
    return rotate_left(s.a ^ s.b, 64 - uint32(s.b >> 58));
  }
  const uint64 word = rotate_left(s.b * 5, 7) * 9;
  s = step_xoshiro(s);
  return word;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  const uint32 thread = blockIdx.x * THREADS + threadIdx.x;
  int64 at = thread * args.run;
  if (at >= args.count) return;
  Words state = args.state;
#pragma unroll 1
  for (int level = 0; level < LEVELS; ++level) {
    if ((thread >> level & 1) == 0) continue;
    state = IS_PCG ? jump_pcg(state, args.jumps[level]) : jump_xoshiro(state, args.jumps[level]);
  }
  const int64 end = minimum(at + args.run, args.count);
  for (; at + 1 < end; at += 2) {
    Vector<uint64, 2> pair;
    pair.lanes[0] = next_word(state, args);
    pair.lanes[1] = next_word(state, args);
    store<packed>(pair, args.output, at, int64(1));
  }
  if (at < end) args.output[at] = next_word(state, args);
}
