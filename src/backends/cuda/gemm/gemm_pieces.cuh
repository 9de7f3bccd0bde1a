// Finishes a team's sums for results of any type and alignment, on any GPU. The sums pass through
// shared memory, a *piece* of a block at a time, which puts a row's columns side by side. In a
// *round* each thread finishes a few vectors, while it reads the operands of the next.

class Finishing {
  static constexpr int PIECE_LINES = COLUMNS < 32 ? COLUMNS : 32;
  static constexpr int IN_BLOCK = COLUMNS / PIECE_LINES;
  static constexpr int PIECES = BLOCKS * IN_BLOCK;
  static constexpr int PIECE_COLUMNS = SWAPS ? 64 : PIECE_LINES;
  static constexpr int PITCH = PIECE_COLUMNS + 4;
  static constexpr int IN_PIECE = 64 * PIECE_LINES / LANES / TEAM;
  static constexpr int VECTORS = IN_PIECE < 8 ? IN_PIECE : 8;
  static constexpr int ROUNDS = IN_PIECE / VECTORS;

 public:
  static constexpr int BYTES = 64 * PIECE_LINES / PIECE_COLUMNS * PITCH * sizeof(Sum);

  Finishing(const Product& product, const Epilogue& epilogue, int team, uint32 memory, uint32)
      : product_(product), epilogue_(epilogue), team_(team), piece_(shared_pointer<Sum>(memory)) {}

  void at_halfway(const Share&) const {}
  void at_last_step(const Share& share) { load(share, 0); }

  void run(const Share& share, const Sum (&sums)[BLOCKS][SUMS]) {
#pragma unroll 1
    for (int round = 0; round < PIECES * ROUNDS; ++round) {
      if (round % ROUNDS == 0) stage(sums, round / ROUNDS);
      Epilogue::Loaded inputs[VECTORS];
      Spot spots[VECTORS];
      Vector<Sum, LANES> own[VECTORS];
#pragma unroll
      for (int i = 0; i < VECTORS; ++i) {
        inputs[i] = next_[i], spots[i] = spots_[i];
        own[i] = *reinterpret_cast<const Vector<Sum, LANES>*>(piece_ + down(round, i) * PITCH +
                                                              across(round, i));
      }
      if (round + 1 < PIECES * ROUNDS) load(share, round + 1);
#pragma unroll
      for (int i = 0; i < VECTORS; ++i) {
        const auto [row, column] = spots[i];
        if (row >= 0) epilogue_.finish(inputs[i], own[i], epilogue_.at(share.batch, row, column));
      }
    }
  }

  void end() const {}

 private:
  // A vector's place in the epilogue's operands. Its row is -1 if it lies outside the product.
  struct Spot {
    int row, column;
  };

  static uint32 element(uint32 round, int i) {
    return ((round % ROUNDS * VECTORS + i) * TEAM + threadIdx.x % TEAM) * LANES;
  }
  static int down(int round, int i) { return element(round, i) / PIECE_COLUMNS; }
  static int across(int round, int i) { return element(round, i) % PIECE_COLUMNS; }

  void load(const Share& share, uint32 round) {
    const uint32 piece = round / ROUNDS;
    const int first[] = {share.first[left] + int(piece / IN_BLOCK) * 64,
                         share.first[right] + int(piece % IN_BLOCK) * PIECE_LINES};
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
      const int line = first[ROW_SIDE] + down(round, i),
                wanted = first[COLUMN_SIDE] + across(round, i);
      const int nearest = min(line, share.end[ROW_SIDE] - 1);
      const int row = GROUPING == by_rows ? __ldg(product_.origins + nearest) : nearest;
      const int column = min(wanted, share.end[COLUMN_SIDE] - LANES);
      next_[i] = epilogue_.load(epilogue_.at(share.batch, row, column));
      spots_[i] = {line == nearest && column == wanted ? row : -1, column};
    }
  }

  void stage(const Sum (&sums)[BLOCKS][SUMS], int piece) const {
    meet(2 + team_, TEAM);
#pragma unroll
    for (int which = 0; which < PIECES; ++which) {
      if (which != piece) continue;
      const Sum* own = sums[which / IN_BLOCK] + which % IN_BLOCK * PIECE_LINES / 2;
#pragma unroll
      for (int i = 0; i < PIECE_LINES / 2; i += 2) {
        if (SWAPS) {
          piece_[column_of_sum(i) * PITCH + row_of_sum(i)] = own[i];
          piece_[column_of_sum(i + 1) * PITCH + row_of_sum(i)] = own[i + 1];
        } else {
          *reinterpret_cast<Vector<Sum, 2>*>(piece_ + row_of_sum(i) * PITCH + column_of_sum(i)) = {
              own[i], own[i + 1]};
        }
      }
      // Keeps the compiler from merging the cases into one that selects every register.
      asm volatile("// piece %0" ::"r"(which) : "memory");
    }
    meet(2 + team_, TEAM);
  }

  const Product& product_;
  const Epilogue& epilogue_;
  const int team_;
  Sum* const piece_;
  Epilogue::Loaded next_[VECTORS];
  Spot spots_[VECTORS];
};
