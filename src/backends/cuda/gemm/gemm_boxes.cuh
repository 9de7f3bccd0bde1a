// Finishes a team's sums where they lie, and has Hopper's copy engine store the results while the
// next tile is multiplied. They leave in *boxes* of 64 rows of 128 bytes, through BUFFERS in turn.
//
// The epilogue's rows are the left side's lines. If STAGED is not 0, that input is copied into the
// buffers beforehand. The others are read AHEAD boxes early.

class Finishing {
 public:
  static constexpr int BOX_BYTES = Tile<64>::PANEL_BYTES;
  static constexpr int BYTES = BUFFERS * BOX_BYTES;

  Finishing(const Product& product, const Epilogue& epilogue, int team, uint32 memory,
            uint32 barrier)
      : product_(product), epilogue_(epilogue), team_(team), memory_(memory), barrier_(barrier) {}

  // By now the last tile's results have had time to leave.
  void at_halfway(const Share& share) const {
    if (STAGED == 0 || !is_leader()) return;
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    expect_bytes(barrier_, BYTES);
#pragma unroll
    for (int box = 0; box < BOXES; ++box) {
      copy_box<1>(buffer(box).address, product_.staged, corner(share, product_.staged, box),
                  barrier_);
    }
    arrive(barrier_);
  }

  void at_last_step(const Share& share) {
#pragma unroll
    for (int box = 0; box < AHEAD; ++box) load(share, box);
    // Else the compiler would put the reads off until the product has ended.
    if (INPUTS > 1) meet(2 + team_, TEAM);
  }

  void run(const Share& share, const Sum (&sums)[BLOCKS][SUMS]) {
    if (STAGED != 0) wait_for_phase(barrier_, phase_), phase_ ^= 1;
#pragma unroll
    for (int box = 0; box < BOXES; ++box) {
      const Sum* own = sums[box / IN_BLOCK] + box % IN_BLOCK * 2 * PAIRS;
      uint32 staged[PAIRS];
      if constexpr (STAGED != 0) read_pairs(staged, buffer(box));
      Outputs outputs[PAIRS];
#pragma unroll
      for (int i = 0; i < PAIRS; ++i) {
        Inputs inputs = bitcast<Inputs>(loaded_[box][i]);
        if (STAGED != 0) memcpy(&input_number<STAGED>(inputs), staged + i, sizeof(uint32));
        outputs[i] = epilogue_.evaluate(inputs, {own[2 * i], own[2 * i + 1]});
      }
      if (box + AHEAD < BOXES) load(share, box + AHEAD);
      store(share, box, outputs);
    }
  }

  // The buffers must outlive the copies from them.
  void end() const {
    if (is_leader()) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  }

 private:
  static constexpr int OUTPUTS = OPERANDS - INPUTS;
  static constexpr int PAIR_BYTES = sizeof(Outputs::y0);
  static constexpr int WIDTH = 256 / PAIR_BYTES;
  static constexpr int IN_BLOCK = COLUMNS / WIDTH;
  static constexpr int BOXES = BLOCKS * IN_BLOCK;
  // Of one thread in a box.
  static constexpr int PAIRS = WIDTH / 4;

  static bool is_leader() { return threadIdx.x % TEAM == 0; }
  Tile<64> buffer(int number) const { return {memory_ + number % BUFFERS * BOX_BYTES}; }

  static int first_line(const Share& share, int side, int box) {
    return share.first[side] + (side == left ? box / IN_BLOCK * 64 : box % IN_BLOCK * WIDTH);
  }

  static Corner corner(const Share& share, const Matrices& matrices, int box) {
    return {matrices.batch_step != 0 ? share.batch : 0, 0, first_line(share, ROW_SIDE, box),
            first_line(share, COLUMN_SIDE, box)};
  }

  void load(const Share& share, int box) {
#pragma unroll
    for (int i = 0; i < PAIRS; ++i) {
      const int row = first_line(share, left, box) + row_of_sum(2 * i);
      const int column = first_line(share, right, box) + column_of_sum(2 * i);
      loaded_[box][i] = epilogue_.load(epilogue_.at(share.batch, min(row, share.end[left] - 1),
                                                    min(column, share.end[right] - 2)));
    }
  }

  // This thread's address for moving pairs `first` to `first + 3` of 16-bit elements with its warp.
  static uint32 address_of_pairs(Tile<64> tile, int first) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
    return SWAPS ? tile.at(4 * first + lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2)
                 : tile.at(16 * warp + lane % 16, first / 2 + lane / 16);
  }

  static void read_pairs(uint32 (&pairs)[PAIRS], Tile<64> tile) {
#pragma unroll
    for (int i = 0; i < PAIRS; i += 4) {
#define PLAIT_READ_PAIRS(turn)                                                              \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" turn ".shared.b16 {%0,%1,%2,%3}, [%4];"      \
               : "=r"(pairs[i]), "=r"(pairs[i + 1]), "=r"(pairs[i + 2]), "=r"(pairs[i + 3]) \
               : "r"(address_of_pairs(tile, i))                                             \
               : "memory")
      if constexpr (SWAPS) {
        PLAIT_READ_PAIRS(".trans");
      } else {
        PLAIT_READ_PAIRS("");
      }
    }
  }

  template <int Output>
  static void write_pairs(const Outputs (&outputs)[PAIRS], Tile<64> tile) {
    const auto pair = [&](int i) {
      return bitcast<Vector<uint32, PAIR_BYTES / 4>>(output_number<Output>(outputs[i]));
    };
#pragma unroll
    for (int i = 0; i < PAIRS; i += PAIR_BYTES == 4 ? 4 : 1) {
#define PLAIT_WRITE_PAIRS(turn)                                                             \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" turn                                         \
               ".shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(address_of_pairs(tile, i)),         \
               "r"(pair(i).lanes[0]), "r"(pair(i + 1).lanes[0]), "r"(pair(i + 2).lanes[0]), \
               "r"(pair(i + 3).lanes[0])                                                    \
               : "memory")
      if constexpr (PAIR_BYTES == 8) {
        const uint32 column = column_of_sum(2 * i);
        shared_pointer<decltype(pair(0))>(tile.at(row_of_sum(2 * i), column / 4))[column / 2 % 2] =
            pair(i);
      } else if constexpr (SWAPS) {
        PLAIT_WRITE_PAIRS(".trans");
      } else {
        PLAIT_WRITE_PAIRS("");
      }
    }
  }

  template <int Output = 0>
  void store(const Share& share, int box, const Outputs (&outputs)[PAIRS]) const {
    const Tile<64> tile = buffer(box * OUTPUTS + Output);
    if (STAGED == 0) {
      if (is_leader())
        asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(BUFFERS - 1) : "memory");
      meet(2 + team_, TEAM);
    }
    write_pairs<Output>(outputs, tile);
    publish_tiles();
    meet(2 + team_, TEAM);
    if (is_leader()) {
      const Matrices& to = product_.results[Output];
      const Corner at = corner(share, to, box);
      asm volatile(
          "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
          "cp.async.bulk.commit_group;" ::"l"(to.map),
          "r"(at.column), "r"(at.row), "r"(at.head), "r"(at.batch), "r"(tile.address)
          : "memory");
    }
    __syncwarp();
    if constexpr (Output + 1 < OUTPUTS) store<Output + 1>(share, box, outputs);
  }

  const Product& product_;
  const Epilogue& epilogue_;
  const int team_;
  const uint32 memory_, barrier_;
  uint32 phase_ = 0;
  Epilogue::Loaded loaded_[BOXES][PAIRS];
};
