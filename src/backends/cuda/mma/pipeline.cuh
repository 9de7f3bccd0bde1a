// One *producer* warp fills tiles ahead of TEAMS teams that consume them. The producer comes after
// the teams in the block. With HAS_WGMMA it uses Hopper's copy engine where it can.

// Registers move between whole teams, so a producer that gives up its own is padded to one.
constexpr bool TRADES_REGISTERS = HAS_WGMMA && TEAMS > 1;
constexpr int BLOCK_THREADS = TEAMS * TEAM + (TRADES_REGISTERS ? TEAM : 32);

// The same in a whole warp, as the compiler can see.
inline int team_number() { return __shfl_sync(~0U, threadIdx.x / TEAM, 0); }

// One of the block's barriers, for so many threads. Those that `pass` it count but do not wait.
inline void meet(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
inline void pass(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
inline void meet_teams() { meet(1, TEAMS * TEAM); }

// A barrier for every thread of a cluster of so many blocks.
template <int Blocks>
inline void meet_cluster() {
  if constexpr (Blocks > 1) {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  } else {
    __syncthreads();
  }
}

inline void initialize_barrier(uint32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

inline void expect_bytes(uint32 barrier, int count) {
  asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}

inline void arrive(uint32 barrier) {
  asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(barrier)
               : "memory");
}

inline bool has_ended(uint32 barrier, uint32 parity) {
  uint32 answer;
  asm volatile(
      "{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
      : "=r"(answer)
      : "r"(barrier), "r"(parity)
      : "memory");
  return answer;
}

inline void wait_for_phase(uint32 barrier, uint32 parity) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }" ::
          "r"(barrier),
      "r"(parity)
      : "memory");
#else
  while (!has_ended(barrier, parity)) __nanosleep(20);
#endif
}

// Buffers that are used in turn, each with a barrier for being full and one for being empty. The
// producer and each consumer keep their own place. A buffer that threads read themselves, rather
// than through wgmma, is released by each of them. In a cluster, whose blocks write to each
// other's buffers, one is empty once it is so in all of them.
template <int Stages, bool IsReadByThreads = !HAS_WGMMA, int Cluster = 1, int Teams = TEAMS>
struct Ring {
  static constexpr int BYTES = 16 * Stages;

  uint32 full() const { return barriers + 16 * stage; }
  uint32 empty() const { return full() + 8; }

  // By one thread, before a barrier of the block.
  void initialize() const {
    for (int i = 0; i < Stages; ++i) {
      initialize_barrier(barriers + 16 * i, 32);
      initialize_barrier(barriers + 16 * i + 8, Cluster * Teams * (IsReadByThreads ? TEAM : 4));
    }
    publish_tiles();
  }

  void wait_until_empty() const { wait_for_phase(empty(), phase ^ 1); }
  void wait_until_full() const { wait_for_phase(full(), phase); }

  void advance() {
    if (++stage == Stages) stage = 0, phase ^= 1;
  }

  void skip(uint32 buffers) {
    phase ^= (stage + buffers) / Stages % 2;
    stage = (stage + buffers) % Stages;
  }

  // A consumer's warp is done with its buffer, and moves on.
  void release() {
    __syncwarp();
    if constexpr (Cluster > 1) {
      if (threadIdx.x % 32 < Cluster) {
        asm volatile(
            "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; "
            "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(empty()),
            "r"(threadIdx.x % 32)
            : "memory");
      }
    } else if (IsReadByThreads || threadIdx.x % 32 == 0) {
      arrive(empty());
    }
    advance();
  }

  // The producer keeps its block alive while others may still release its buffers.
  void outlast_cluster() {
    for (int i = 0; i < Stages * (Cluster > 1); ++i) wait_until_empty(), advance();
  }

  uint32 barriers;
  uint32 stage = 0, phase = 0;
};

// Matrices [batch, heads, rows, columns] whose rows are whole, aligned chunks.
struct alignas(64) Matrices {
  const Element* row(int batch, int head, int number) const {
    return data + batch * batch_step + head * head_step + number * row_step;
  }

  // For the copy engine, if `has_map`: boxes of one panel of a tile.
  uint64 map[16];
  const Element* data;
  int64 batch_step, head_step, row_step;
  int rows, columns;
  int has_map;
};

struct Corner {
  int batch, head, row, column;
};

// Has the copy engine bring a box to this block, or to so many of its cluster.
template <int Blocks>
inline void copy_box(uint32 to, const Matrices& from, Corner at, uint32 barrier) {
#define PLAIT_COPY_BOX(spreading, blocks)                                                     \
  asm volatile(                                                                               \
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" spreading \
      " [%0], [%1, {%2, %3, %4, %5}], [%6]" blocks ";" ::"r"(to),                             \
      "l"(from.map), "r"(at.column), "r"(at.row), "r"(at.head), "r"(at.batch), "r"(barrier),  \
      "h"(uint16((1 << Blocks) - 1))                                                          \
      : "memory")
  if constexpr (Blocks > 1) {
    PLAIT_COPY_BOX(".multicast::cluster", ", %7");
  } else {
    PLAIT_COPY_BOX("", "");
  }
}

// A buffer that the producer's own copies fill is handed over while those of the next are under
// way.
struct Producer {
  template <int Later>
  void hand_over() {
    if (owed == 0) return;
    wait_for_copies<Later>();
    arrive(owed);
    owed = 0;
  }

  // The barrier of such a buffer, or 0.
  uint32 owed = 0;
};

// The producer's work on the next buffer of a ring.
template <class Ring>
class Filling {
 public:
  Filling(Producer& producer, Ring& ring) : producer_(producer), ring_(ring) {
    if (producer.owed != 0 && !has_ended(ring.empty(), ring.phase ^ 1)) producer.hand_over<0>();
    ring.wait_until_empty();
  }

  ~Filling() {
    if (has_own_copies_) {
      end_copy_group();
      producer_.hand_over<1>();
      producer_.owed = ring_.full();
    } else {
      arrive(ring_.full());
      producer_.hand_over<0>();
    }
    ring_.advance();
  }

  // Rows from `first` on, with zeros from `end` on and past the last column.
  template <int Columns, int Rows>
  void rows(Tile<Rows> tile, const Matrices& from, int batch, int head, int first, int end) {
    if constexpr (HAS_WGMMA) {
      if (from.has_map && (first + Rows <= end || end == from.rows)) {
        return by_engine<Columns, 1>(tile, from, {batch, head, first, 0});
      }
    }
    const Element* start = from.row(batch, head, first);
    gather<Columns>(tile, from, end - first, [&](int row) { return start + row * from.row_step; });
  }

  // The tile at a corner, with zeros outside the matrix. The `Readers` blocks of a
  // cluster that ask for the same one each read a part for all.
  template <int Columns, int Readers, int Rows>
  void box(Tile<Rows> tile, const Matrices& from, Corner at) {
    if constexpr (HAS_WGMMA && Rows > 0) {
      by_engine<Columns, Readers>(tile, from, at);
    } else {
      const Element* start = from.row(at.batch, at.head, at.row) + at.column;
      gather<Columns>(
          tile, from, from.rows - at.row, [&](int i) { return start + i * from.row_step; },
          at.column);
    }
  }

  // The first `count` rows from wherever `address(row)` says, and zeros.
  template <int Columns, int Rows, class Address>
  void gather(Tile<Rows> tile, const Matrices& from, int count, const Address& address,
              int column = 0) {
    has_own_copies_ = true;
#pragma unroll(HAS_WGMMA ? 1 : 4)
    for (int row = threadIdx.x % 32 / 8; row < Rows; row += 4) {
      const Element* source = address(row);
#pragma unroll
      for (int panel = 0; panel < Columns / PANEL_WIDTH; ++panel) {
        const int chunk = 8 * panel + threadIdx.x % 8;
        const bool exists = row < count && column + chunk * CHUNK < from.columns;
        copy_chunk(tile.at(row, chunk), exists ? source + chunk * CHUNK : from.data, exists);
      }
    }
  }

  // Whole, aligned chunks.
  void bytes(uint32 to, const void* from, int count) {
    if constexpr (HAS_WGMMA) {
      if (threadIdx.x % 32 != 0) return;
      expect_bytes(ring_.full(), count);
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, "
          "[%3];" ::"r"(to),
          "l"(from), "r"(count), "r"(ring_.full())
          : "memory");
    } else {
      has_own_copies_ = true;
      for (int i = threadIdx.x % 32; i < count / 16; i += 32) {
        copy_chunk(to + 16 * i, static_cast<const Element*>(from) + i * CHUNK, true);
      }
    }
  }

 private:
  template <int Columns, int Readers, int Rows>
  void by_engine(Tile<Rows> tile, const Matrices& from, Corner at) {
    if (threadIdx.x % 32 != 0) return;
    expect_bytes(ring_.full(), Rows * Columns * sizeof(Element));
    const int own = blockIdx.x % Readers * (Rows / Readers);
#pragma unroll
    for (int panel = 0; panel < Columns; panel += PANEL_WIDTH) {
      copy_box<Readers>(tile.from(Columns < PANEL_WIDTH ? own / 2 : own, panel).address, from,
                        {at.batch, at.head, at.row + own, at.column + panel}, ring_.full());
    }
  }

  Producer& producer_;
  Ring& ring_;
  bool has_own_copies_ = false;
};

template <class Produce, class Consume>
inline void run_roles(const Produce& produce, const Consume& consume) {
  if (team_number() == TEAMS) {
    if constexpr (TRADES_REGISTERS) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x % TEAM >= 32) return;
    Producer producer;
    produce(producer);
    producer.hand_over<0>();
  } else {
    if constexpr (TRADES_REGISTERS) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume();
  }
}
