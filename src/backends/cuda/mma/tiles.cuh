// Tiles of `Element` in shared memory, and their products by a *team* of four warps.
//
// A team's product has 64 rows, 16 for each warp. With HAS_WGMMA it runs on Hopper's asynchronous
// instruction, and else on each warp's own; the operands and sums are laid out alike for both.

// Declared so that the portable code parses; with HAS_WGMMA the host has defined the real ones.
template <int...>
void wgmma();

constexpr int TEAM = 128;
// The elements in a *chunk*, the 16 bytes that move as one, and in a row of a tile's panel.
constexpr int CHUNK = 16 / sizeof(Element);
constexpr int PANEL_WIDTH = 8 * CHUNK;
// The terms that one instruction sums.
constexpr int STEP = 2 * CHUNK;

// Shared memory from the launch, as an address that is a multiple of 1024, which may waste as many
// bytes.
inline uint32 launch_memory() {
  extern __shared__ uint8 from_launch[];
  return (uint32(__cvta_generic_to_shared(from_launch)) + 1023) & ~1023U;
}

template <class T>
inline T* shared_pointer(uint32 address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// A matrix as panels of 128-byte rows. A row's chunks are permuted by its number, so that both rows
// and columns spread over the banks.
template <int Rows>
struct Tile {
  static constexpr int PANEL_BYTES = Rows * 128;

  uint32 at(int row, int chunk) const {
    return address + (chunk >> 3) * PANEL_BYTES + row * 128 + ((chunk ^ row) & 7) * 16;
  }
  // From a row that is a multiple of 8, and a column that starts a panel.
  Tile from(int row, int column = 0) const {
    return {address + row * 128 + column / PANEL_WIDTH * PANEL_BYTES};
  }

  uint32 address;
};

// Starts to copy a chunk, or zeros.
template <bool IsReadAgain = false>
inline void copy_chunk(uint32 to, const Element* from, bool exists) {
  if (IsReadAgain) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(exists * 16));
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(exists * 16));
  }
}

inline void end_copy_group() { asm volatile("cp.async.commit_group;"); }

// Lets products see this thread's writes to shared memory, after the next barrier.
inline void publish_tiles() {
  if constexpr (HAS_WGMMA) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Waits for all but this thread's latest groups of copies.
template <int Pending>
inline void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
  publish_tiles();
}

// Where a thread's ith sum lies in its team's product.
inline uint32 row_of_sum(int i) {
  return threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4 + (i & 2) * 4;
}
inline uint32 column_of_sum(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + (i & 1); }

// An operand's tile has the product's rows or columns as its rows, or, if `Transposed`, as its
// columns. These describe its STEP terms from `k` on.

template <bool Transposed, int Rows>
inline uint64 describe(Tile<Rows> tile, int k) {
  constexpr uint64 format = 1ULL << 62 | 64ULL << 32 | uint64(Transposed ? Rows * 8 : 1) << 16;
  const int offset =
      Transposed ? k * 128 : k / PANEL_WIDTH * tile.PANEL_BYTES + k % PANEL_WIDTH * sizeof(Element);
  return format + ((tile.address & 0x3FFFF) >> 4) + (offset >> 4);
}

template <bool Transposed, int Rows>
inline void load_fragment(uint32 (&to)[4], Tile<Rows> tile, int first, int k) {
  const int lane = threadIdx.x % 32;
  if constexpr (sizeof(Element) == 4) {
    // The terms are taken in the order in which an earlier product's sums lie.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int line = first + lane / 4 + i % 2 * 8, term = k + lane % 4 * 2 + i / 2;
      const int row = Transposed ? term : line, column = Transposed ? line : term;
      to[i] = shared_pointer<uint32>(tile.at(row, column / 4))[column % 4];
    }
    return;
  }
  first += lane & 8, k += lane / 16 * CHUNK;
  if (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(tile.at(k + lane % 8, first / 8)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(tile.at(first + lane % 8, k / CHUNK)));
  }
}

#define PLAIT_MMA(type, terms, name)                                              \
  inline void mma(type, float* sums, const uint32(&a)[4], uint32 b0, uint32 b1) { \
    asm volatile("mma.sync.aligned.m16n8" terms ".row.col.f32." name "." name     \
                 ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"     \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])     \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1)); \
  }
struct tfloat32 {};
PLAIT_MMA(float16, "k16", "f16")
PLAIT_MMA(bfloat16, "k16", "bf16")
PLAIT_MMA(tfloat32, "k8", "tf32")

// Each float is split into two numbers of 11 bits, and the three largest of their products are
// summed. The tensor cores truncate, so they are kept from the running sum.
inline void mma(float, float* sums, const uint32 (&a)[4], uint32 b0, uint32 b1) {
  const auto high = [](uint32 x) { return (x + 0x1000) & 0xFFFFE000; };
  const auto low = [&](uint32 x) {
    return __float_as_uint(__uint_as_float(x) - __uint_as_float(high(x)));
  };
  const uint32 highs[] = {high(a[0]), high(a[1]), high(a[2]), high(a[3])};
  const uint32 lows[] = {low(a[0]), low(a[1]), low(a[2]), low(a[3])};
  float part[4] = {};
  mma(tfloat32(), part, lows, high(b0), high(b1));
  mma(tfloat32(), part, highs, low(b0), low(b1));
  mma(tfloat32(), part, highs, high(b0), high(b1));
  for (int i = 0; i < 4; ++i) sums[i] += part[i];
}

inline uint32 pack(float16, float first, float second) {
  uint32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

inline uint32 pack(bfloat16, float first, float second) {
  uint32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// Rounds a product's sums to the left operand of another.
template <int Steps, int Sums, class E = Element>
inline void make_operand(uint32 (&operand)[Steps][4], const float (&sums)[Sums]) {
  static_assert(Steps * STEP == 2 * Sums);
#pragma unroll
  for (int i = 0; i < 4 * Steps; ++i) {
    if constexpr (sizeof(E) == 4) {
      operand[i / 4][i % 4] = __float_as_uint(sums[i / 4 * 4 + i % 2 * 2 + i / 2 % 2]);
    } else {
      operand[i / 4][i % 4] = pack(E(), sums[2 * i], sums[2 * i + 1]);
    }
  }
}

// Writes such an operand to a team's rows of a tile.
template <int Steps, int Rows>
inline void store_operand(Tile<Rows> tile, const uint32 (&operand)[Steps][4]) {
#pragma unroll
  for (int i = 0; i < 4 * Steps; ++i) {
    const uint32 column =
        sizeof(Element) == 4 ? column_of_sum(i / 4 * 4) + i / 2 % 2 : column_of_sum(2 * i);
    *shared_pointer<uint32>(tile.at(row_of_sum(2 * i), column / CHUNK) +
                            column % CHUNK * sizeof(Element)) = operand[i / 4][i % 4];
  }
}

template <bool TransposedB, int Sums, int Rows, class E = Element>
inline void multiply_in_warp(float (&sums)[Sums], const uint32 (&a)[4], Tile<Rows> b, int k,
                             bool adds) {
  if (!adds) {
#pragma unroll
    for (int i = 0; i < Sums; ++i) sums[i] = 0;
  }
#pragma unroll
  for (int i = 0; i < Sums; i += 8) {
    uint32 fragment[4];
    load_fragment<TransposedB>(fragment, b, 2 * i, k);
    mma(E(), sums + i, a, fragment[0], fragment[2]);
    mma(E(), sums + i + 4, a, fragment[1], fragment[3]);
  }
}

// Keeps the compiler from moving uses of registers across the start or end of a product.
template <int Sums>
inline void pin(float (&sums)[Sums]) {
#pragma unroll
  for (int i = 0; i < Sums * HAS_WGMMA; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int Sums>
inline void pin(int32 (&sums)[Sums]) {
#pragma unroll
  for (int i = 0; i < Sums * HAS_WGMMA; ++i) asm volatile("" : "+r"(sums[i])::"memory");
}

template <int Sums>
inline void pin(double (&)[Sums]) {}

// Starts to set or add to `sums` the product over K terms. Until `finish_products`, the sums and
// the operands must be left alone.
template <int K, bool TransposedA = false, bool TransposedB = false, int Sums, int RowsA, int RowsB>
inline void multiply(float (&sums)[Sums], Tile<RowsA> a, Tile<RowsB> b, bool adds) {
  pin(sums);
  if constexpr (HAS_WGMMA) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll(sizeof(Element) == 4 ? 1 : K)
  for (int k = 0; k < K; k += STEP) {
    if constexpr (HAS_WGMMA && K > 0) {
      wgmma<TransposedA, TransposedB>(sums, describe<TransposedA>(a, k),
                                      describe<TransposedB>(b, k), adds || k > 0);
    } else {
      uint32 fragment[4];
      load_fragment<TransposedA>(fragment, a, threadIdx.x / 32 % 4 * 16, k);
      multiply_in_warp<TransposedB>(sums, fragment, b, k, adds || k > 0);
    }
  }
  if constexpr (HAS_WGMMA) asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// As above, with the left operand in registers: see `make_operand`.
template <bool TransposedB, int Sums, int Steps, int RowsB>
inline void multiply(float (&sums)[Sums], const uint32 (&a)[Steps][4], Tile<RowsB> b, bool adds) {
  pin(sums);
  if constexpr (HAS_WGMMA) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  // For floats the loop would be too long to unroll, so the operand moves up instead.
  constexpr bool moves = sizeof(Element) == 4;
  uint32 rest[Steps][4];
#pragma unroll
  for (int j = 0; j < 4 * Steps; ++j) rest[j / 4][j % 4] = a[j / 4][j % 4];
#pragma unroll(moves ? 1 : Steps)
  for (int i = 0; i < Steps; ++i) {
    if constexpr (HAS_WGMMA && Steps > 0) {
      wgmma<TransposedB>(sums, a[i], describe<TransposedB>(b, STEP * i), adds || i > 0);
    } else {
      multiply_in_warp<TransposedB>(sums, rest[moves ? 0 : i], b, STEP * i, adds || i > 0);
#pragma unroll
      for (int j = 4; j < 4 * Steps * moves; ++j) rest[j / 4 - 1][j % 4] = rest[j / 4][j % 4];
    }
  }
  if constexpr (HAS_WGMMA) asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the latest products. `sums` are those of one that is then done.
template <int Pending, class Total, int Sums>
inline void finish_products(Total (&sums)[Sums]) {
  if constexpr (HAS_WGMMA)
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  pin(sums);
}

// The product of one panel of each on the ordinary cores, by `sum = step(sum, a, b)`.
template <int Sums, int RowsA, int RowsB, class Step>
inline void multiply_on_cores(Element (&sums)[Sums], Tile<RowsA> a, Tile<RowsB> b,
                              const Step& step) {
  using Chunk = Vector<Element, CHUNK>;
#pragma unroll 1
  for (int chunk = 0; chunk < 8; ++chunk) {
    const Chunk rows[] = {*shared_pointer<Chunk>(a.at(row_of_sum(0), chunk)),
                          *shared_pointer<Chunk>(a.at(row_of_sum(2), chunk))};
#pragma unroll
    for (int i = 0; i < Sums; ++i) {
      const Chunk column = *shared_pointer<Chunk>(b.at(column_of_sum(i), chunk));
#pragma unroll
      for (int k = 0; k < CHUNK; ++k)
        sums[i] = step(sums[i], rows[i / 2 % 2].lanes[k], column.lanes[k]);
    }
  }
}
