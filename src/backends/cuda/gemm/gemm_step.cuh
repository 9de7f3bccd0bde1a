// One step of a team's product, in every format and on every kind of core: blocks of 64 lines of
// the left operand, of `Element`, by COLUMNS lines of the right, of `RightElement`. With IS_SPARSE
// the left has only the kept half of its terms.

// A step is one panel of the left, or, if HALVES, rows of 64 bytes, whose chunks are permuted by
// half their number. Only wgmma reads those.
constexpr int LEFT_TERMS = PANEL_WIDTH / (HALVES ? 2 : 1);
constexpr int TERMS = LEFT_TERMS * (IS_SPARSE ? 2 : 1);
constexpr int SUMS = COLUMNS / 2;
// Promoted sums need registers twice, so the widest tiles multiply their columns in PARTS.
constexpr int PART_SUMS = SUMS / PARTS;

// Without wgmma, FP8 is multiplied as float16.
constexpr bool WIDENS = !HAS_WGMMA && sizeof(Element) == 1 && Sum(0.5) != 0;
// The left's terms in one instruction, and how many of those make a step.
constexpr int DEPTH = WIDENS ? 16 : STEP;
constexpr int INSTRUCTIONS = LEFT_TERMS / DEPTH;

// Which terms of a block are kept in one step. A thread reads every other word of one of its two
// lines, which is where the instructions on bytes want them.
struct Kept {
  static constexpr int WORDS = IS_SPARSE ? TERMS / 64 : 1;

  static int line() { return row_of_sum(threadIdx.x % 2 * 2); }
  static int word(int i) { return 2 * i + threadIdx.x / 2 % 2; }

  // From masks to what the tensor cores take: the two positions of each run. An empty mask, past
  // the matrix, gives the last two.
  Kept as_positions() const {
    if (sizeof(Element) > 2) return *this;
    Kept result;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) {
      const uint32 m0 = words[i], m1 = m0 >> 1, m2 = m0 >> 2, m3 = m0 >> 3;
      constexpr uint32 lowest = 0x11111111;
      const uint32 own = (~m0 & m1 & lowest) + (~m0 & ~m1 & lowest) * 2 +
                         ((~m2 | m3) & lowest) * 4 + (~(m0 & m1) & lowest) * 8;
      // The instructions on pairs of bytes want half a word of each line.
      result.words[i] = DEPTH == 32 ? own
                                    : __byte_perm(own, __shfl_xor_sync(~0U, own, 1),
                                                  threadIdx.x % 2 ? 0x3276 : 0x5410);
    }
    return result;
  }

  uint32 of_instruction(int i) const { return words[IS_SPARSE ? i * WORDS / INSTRUCTIONS : 0]; }
  // Which pair of each four threads holds that.
  static constexpr int selector(int i) { return DEPTH == 32 ? 0 : i % 2; }

  uint32 words[WORDS];
};

template <int Rows>
inline Tile<Rows> from_line(Tile<Rows> left, int line) {
  return TRANSPOSES_LEFT ? left.from(0, line) : left.from(HALVES ? line / 2 : line);
}

template <int Rows>
inline uint64 describe_left(Tile<Rows> left, int k) {
  // From the permutation of 128 bytes to that of 64, with eight rows half as far apart.
  return describe<TRANSPOSES_LEFT>(left, k) + (HALVES ? (1ULL << 62) - (32ULL << 32) : 0);
}

// Two FP8 numbers as two float16.
inline uint32 widen(float8_e5m2, uint32 pair) { return __byte_perm(pair, 0, 0x1404); }
inline uint32 widen(float8_e4m3fn, uint32 pair) {
  const uint32 high = __byte_perm(pair, 0, 0x1404), magnitude = (high & 0x7F007F00) >> 1;
  const uint32 nan = (magnitude + 0x00800080) & 0x40004000;
  uint32 result;
  // 256 makes up for the exponents' biases.
  asm("mul.f16x2 %0, %1, %2;"
      : "=r"(result)
      : "r"(high & 0x80008000 | magnitude | nan), "r"(0x5C005C00));
  return result;
}

// Sixteen lines of DEPTH terms.
template <class E, bool Transposed, int Rows>
inline void load_lines(uint32 (&to)[4], Tile<Rows> tile, int first, int k) {
  if constexpr (WIDENS && sizeof(E) == 1) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32 chunk = tile.at(first + threadIdx.x % 32 / 4 + i % 2 * 8, k / CHUNK);
      to[i] = widen(E(), shared_pointer<uint16>(chunk)[threadIdx.x % 4 + i / 2 * 4]);
    }
  } else {
    load_fragment<Transposed>(to, tile, first, k);
  }
}

#define PLAIT_WARP_PRODUCTS(type, Total, held, terms, sparse_terms, types)                      \
  template <int Selector>                                                                       \
  inline void mma(type, Total* sums, const uint32(&a)[4], const uint32(&b)[2], uint32) {        \
    asm volatile("mma.sync.aligned.m16n8" terms ".row.col." types                               \
                 " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                       \
                 : held(sums[0]), held(sums[1]), held(sums[2]), held(sums[3])                   \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));           \
  }                                                                                             \
  template <int Selector>                                                                       \
  inline void mma(type, Total* sums, const uint32(&a)[4], const uint32(&b)[4], uint32 kept) {   \
    asm volatile("mma.sp::ordered_metadata.sync.aligned.m16n8" sparse_terms ".row.col." types   \
                 " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9,%10,%11}, {%0,%1,%2,%3}, %12, %13;"     \
                 : held(sums[0]), held(sums[1]), held(sums[2]), held(sums[3])                   \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), \
                   "r"(b[3]), "r"(kept), "n"(Selector));                                        \
  }
PLAIT_WARP_PRODUCTS(float16, float, "+f", "k16", "k32", "f32.f16.f16.f32")
PLAIT_WARP_PRODUCTS(bfloat16, float, "+f", "k16", "k32", "f32.bf16.bf16.f32")
PLAIT_WARP_PRODUCTS(int8, int32, "+r", "k32", "k64", "s32.s8.s8.s32")

template <class E>
inline E as_multiplied(E) {
  return {};
}
template <int M, bool HasInfinity>
inline float16 as_multiplied(Float8<M, HasInfinity>) {
  return {};
}

// The instructions of a step from the Ith on, on each warp's tensor core.
template <int I = 0, int Blocks, int LeftRows, int RightRows, class E = Element>
inline void multiply_in_warps(Sum (&sums)[Blocks][SUMS], Tile<LeftRows> left, Tile<RightRows> right,
                              const Kept* kept) {
  constexpr int parts = IS_SPARSE ? 2 : 1;
  uint32 a[Blocks][4];
#pragma unroll
  for (int block = 0; block < Blocks; ++block)
    load_lines<E, TRANSPOSES_LEFT>(a[block], left, 64 * block + threadIdx.x / 32 % 4 * 16,
                                   I * DEPTH);
#pragma unroll
  for (int i = 0; i < SUMS; i += 8) {
    uint32 b[2][2 * parts];
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      uint32 lines[4];
      load_lines<RightElement, TRANSPOSES_RIGHT>(lines, right, 2 * i, (I * parts + part) * DEPTH);
      for (int j = 0; j < 4; ++j) b[j % 2][2 * part + j / 2] = lines[j];
    }
#pragma unroll
    for (int j = 0; j < 2 * Blocks; ++j) {
      mma<Kept::selector(I)>(as_multiplied(E()), sums[j / 2] + i + j % 2 * 4, a[j / 2], b[j % 2],
                             kept[j / 2].of_instruction(I));
    }
  }
  if constexpr (I + 1 < INSTRUCTIONS) multiply_in_warps<I + 1>(sums, left, right, kept);
}

// The same on Hopper's asynchronous instruction.
template <int I = 0, int Blocks, int Sums, int LeftRows, int RightRows>
inline void multiply_in_team(Sum (&sums)[Blocks][Sums], Tile<LeftRows> left, Tile<RightRows> right,
                             const Kept* kept, bool adds) {
#pragma unroll
  for (int block = 0; block < Blocks; ++block) {
    wgmma<TRANSPOSES_LEFT, TRANSPOSES_RIGHT, Kept::selector(I)>(
        sums[block], describe_left(from_line(left, 64 * block), I * DEPTH),
        describe<TRANSPOSES_RIGHT>(right, I * TERMS / INSTRUCTIONS), adds,
        kept[block].of_instruction(I));
  }
  if constexpr (I + 1 < INSTRUCTIONS) multiply_in_team<I + 1>(sums, left, right, kept, true);
}

using Terms = Vector<Element, CHUNK>;

template <bool Transposed, int Rows>
inline Terms terms_of(Tile<Rows> tile, int line, int k) {
  if (!Transposed) return *shared_pointer<Terms>(tile.at(line, k / CHUNK));
  Terms terms;
#pragma unroll
  for (int i = 0; i < CHUNK; ++i)
    terms.lanes[i] = shared_pointer<Element>(tile.at(k + i, line / CHUNK))[line % CHUNK];
  return terms;
}

// A whole step on the ordinary cores, for wide floats. A chunk of float32 is one run of four.
template <int Blocks, int LeftRows, int RightRows, class E = Element>
inline void multiply_in_threads(Sum (&sums)[Blocks][SUMS], Tile<LeftRows> left,
                                Tile<RightRows> right, const Kept* kept) {
#pragma unroll 1
  for (int k = 0; k < TERMS; k += CHUNK) {
    Vector<E, CHUNK> a[2 * Blocks];
    uint32 masks[2 * Blocks];
#pragma unroll
    for (int i = 0; i < 2 * Blocks; ++i) {
      const int line = i / 2 * 64 + row_of_sum(i % 2 * 2);
      if (IS_SPARSE) {
        masks[i] = __shfl_sync(~0U, kept[i / 2].words[0], k / 32 * 2 + i % 2, 4) >> k % 32;
        const auto two = shared_pointer<Vector<E, 2>>(left.at(line, k / 8))[k / 4 % 2];
        for (int j = 0; j < CHUNK; ++j)
          a[i].lanes[j] = masks[i] & ((1 << j) - 1) ? two.lanes[1] : two.lanes[0];
      } else {
        a[i] = terms_of<TRANSPOSES_LEFT>(left, line, k);
        masks[i] = ~0U;
      }
    }
#pragma unroll
    for (int j = 0; j < SUMS / 2; ++j) {
      const int index = j / 2 * 4 + j % 2;
      const Vector<E, CHUNK> b = terms_of<TRANSPOSES_RIGHT>(right, column_of_sum(index), k);
#pragma unroll
      for (int i = 0; i < 2 * Blocks; ++i) {
        Sum& sum = sums[i / 2][index + i % 2 * 2];
        for (int t = 0; t < CHUNK; ++t)
          sum = masks[i] >> t & 1 ? fma(a[i].lanes[t], b.lanes[t], sum) : sum;
      }
    }
  }
}

// Starts to add a step to the sums, or to set them to it. Until `finish_step`, they and the
// operands must be left alone.
template <int Blocks, int Sums, int LeftRows, int RightRows>
inline void start_step(Sum (&sums)[Blocks][Sums], Tile<LeftRows> left, Tile<RightRows> right,
                       const Kept* kept, bool adds) {
  if constexpr (HAS_WGMMA && Blocks > 0) {
    for (auto& block : sums) pin(block);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    multiply_in_team(sums, left, right, kept, adds);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  } else {
#pragma unroll
    for (int i = 0; i < Blocks * Sums * !adds; ++i) sums[i / Sums][i % Sums] = 0;
    if constexpr (sizeof(Element) * Blocks > 2 * Blocks) {
      multiply_in_threads(sums, left, right, kept);
    } else {
      multiply_in_warps(sums, left, right, kept);
    }
  }
}

// Waits for all but the latest steps.
template <int Pending, int Blocks, int Sums>
inline void finish_step(Sum (&sums)[Blocks][Sums]) {
  finish_products<Pending>(sums[0]);
  for (auto& block : sums) pin(block);
}
