// A tiled product with an epilogue. Blocks stay resident; see `gemm_items.cuh` for their tiles.
// `Finishing` is that of `gemm_boxes.cuh` or of `gemm_pieces.cuh`.

struct Arguments {
  Product product;
  Epilogue epilogue;
};

template <int Side>
struct Operand {
  static constexpr bool IS_TRANSPOSED = Side == left ? TRANSPOSES_LEFT : TRANSPOSES_RIGHT;
  static constexpr int STORED_TERMS = Side == left ? LEFT_TERMS : TERMS;
  static constexpr int ROWS = IS_TRANSPOSED ? STORED_TERMS : lines_in_tile(Side);
  static constexpr int WIDTH = IS_TRANSPOSED ? lines_in_tile(Side) : STORED_TERMS;
  static constexpr int BYTES = ROWS * WIDTH * sizeof(Element);

  template <class Filling>
  static void read(Filling& filling, Tile<ROWS> tile, const Product& product, const Item& item,
                   int step) {
    const Matrices& from = product.sides[Side];
    const int line = item.first[Side], term = item.first_term + step * STORED_TERMS;
    filling.template box<WIDTH, Side == SHARED_SIDE ? CLUSTER : 1>(
        tile, from,
        {from.batch_step != 0 ? item.batch : 0, 0, IS_TRANSPOSED ? term : line,
         IS_TRANSPOSED ? line : term});
  }
};

struct Buffers {
  static constexpr int STAGE_BYTES = Operand<left>::BYTES + Operand<right>::BYTES;

  Tile<Operand<left>::ROWS> left_tile() const { return {start + ring.stage * STAGE_BYTES}; }
  Tile<Operand<right>::ROWS> right_tile() const {
    return {left_tile().address + Operand<left>::BYTES};
  }
  // A team's memory and barrier for finishing.
  uint32 memory(int team) const { return start + STAGES * STAGE_BYTES + team * Finishing::BYTES; }
  uint32 barrier(int team) const { return ring.barriers + ring.BYTES + 8 * team; }

  uint32 start = launch_memory();
  Ring<STAGES, !HAS_WGMMA, CLUSTER, TEAMS_IN_TILE> ring{memory(TEAMS)};
};

inline void produce(const Product& product, Producer& producer, Buffers buffers) {
  Items items(product);
  for (Item item; items.next(item);) {
#pragma unroll 1
    for (int step = 0; step < item.steps; ++step) {
      Filling filling(producer, buffers.ring);
      Operand<left>::read(filling, buffers.left_tile(), product, item, step);
      Operand<right>::read(filling, buffers.right_tile(), product, item, step);
    }
  }
  buffers.ring.outlast_cluster();
}

// Sums a team's share of a tile, from the tile's line `own` on.
class Multiplication {
 public:
  Multiplication(const Product& product, const Share& share, Buffers& buffers, int own)
      : product_(product), share_(share), buffers_(buffers), own_(own), scales_(product, share) {}

  // Calls `hand_on` once the last step is under way.
  template <class HandOn>
  void run(Sum (&sums)[BLOCKS][SUMS], Finishing& finishing, const HandOn& hand_on) {
#pragma unroll
    for (int i = 0; i < STEPS_IN_ROUND * BLOCKS; ++i)
      read_masks(masks_[i / BLOCKS], i % BLOCKS, i / BLOCKS);
#pragma unroll 1
    for (int first = 0; first < share_.steps; first += STEPS_IN_ROUND) {
#pragma unroll
      for (int i = 0; i < STEPS_IN_ROUND; ++i) take(sums, masks_[i], first + i);
      if (first == share_.steps / (2 * STEPS_IN_ROUND) * STEPS_IN_ROUND)
        finishing.at_halfway(share_);
    }
    hand_on();
    finishing.at_last_step(share_);
    if constexpr (OVERLAPS_STEPS) {
      finish_step<0>(sums);
      if (share_.steps > 0) earlier_.release();
    }
  }

 private:
  // Whether a step starts before the one before it ends.
  static constexpr bool OVERLAPS_STEPS = HAS_WGMMA && !PROMOTES;

  // A step's masks are read a round early.
  struct Masks {
    Kept as_read[BLOCKS], kept[BLOCKS] = {};
  };

  Tile<Operand<left>::ROWS> left_block(int block) const {
    return from_line(buffers_.left_tile(), own_ + 64 * block);
  }

  void read_masks(Masks& masks, int block, int step) {
    if constexpr (IS_SPARSE) {
      // The wide part of the address is the same for the whole team, which saves registers.
      const uint32* of_team =
          product_.masks + share_.first[left] * product_.mask_line_step + step * product_.mask_step;
      const uint32 own = share_.line(left, 64 * block + Kept::line()) - share_.first[left];
      const uint32* words = of_team + (own * uint32(product_.mask_line_step) + Kept::word(0));
#pragma unroll
      for (int i = 0; i < Kept::WORDS; ++i) {
        masks.as_read[block].words[i] = 0;
        if (step * TERMS + 32 * Kept::word(i) >= product_.terms) continue;
        asm volatile("ld.global.L2::256B.u32 %0, [%1];"
                     : "=r"(masks.as_read[block].words[i])
                     : "l"(words + 2 * i));
      }
    }
  }

  void take(Sum (&sums)[BLOCKS][SUMS], Masks& masks, int step) {
#pragma unroll
    for (int block = 0; block < BLOCKS * IS_SPARSE; ++block) {
      masks.kept[block] = masks.as_read[block].as_positions();
      // Were they set during their product, the compiler would wait after each instruction.
      for (uint32& word : masks.kept[block].words) asm volatile("" : "+r"(word)::"memory");
    }
    buffers_.ring.wait_until_full();
    if constexpr (PROMOTES) {
#pragma unroll
      for (int i = 0; i < BLOCKS * PARTS; ++i)
        promote(sums[i / PARTS], masks, step, i / PARTS, i % PARTS);
    } else {
      start_step(sums, left_block(0), buffers_.right_tile(), masks.kept, true);
#pragma unroll
      for (int block = 0; block < BLOCKS; ++block) read_masks(masks, block, step + STEPS_IN_ROUND);
      finish_step<OVERLAPS_STEPS>(sums);
      if (!OVERLAPS_STEPS || step > 0) earlier_.release();
      buffers_.ring.advance();
    }
  }

  // FP8 tensor cores keep about 14 bits, so they get only a step's terms to sum.
  void promote(Sum (&sums)[SUMS], Masks& masks, int step, int block, int part) {
    Sum of_step[1][PART_SUMS];
    start_step(of_step, left_block(block), buffers_.right_tile().from(part * COLUMNS / PARTS),
               masks.kept + block, false);
    BlockScales::Factors factors;
    if constexpr (HAS_SCALES) factors = scales_.factors(step, block, part);
    read_masks(masks, block, step + STEPS_IN_ROUND);
    finish_step<0>(of_step);
    if (block == BLOCKS - 1 && part == PARTS - 1) buffers_.ring.release();
#pragma unroll
    for (int i = 0; i < PART_SUMS; ++i) {
      Sum& sum = sums[part * PART_SUMS + i];
      sum = HAS_SCALES ? Sum(fmaf(of_step[0][i], factors.of_sum(i), sum)) : sum + of_step[0][i];
    }
  }

  const Product& product_;
  const Share& share_;
  Buffers& buffers_;
  const int own_;
  decltype(Buffers::ring) earlier_ = buffers_.ring;
  Masks masks_[STEPS_IN_ROUND];
  BlockScales scales_;
};

inline void consume(const Arguments& args, Buffers buffers) {
  const int team = TEAMS > 1 ? team_number() : 0;
  Finishing finishing(args.product, args.epilogue, team, buffers.memory(team),
                      buffers.barrier(team));
  const int own = TAKE_TURNS ? 0 : 64 * BLOCKS * team;
  const auto hand_on = [&] {
    if (TAKE_TURNS) pass(5 - team, 2 * TEAM);
  };
  Items items(args.product);
  Share share;
  for (uint32 turn = 0; items.next(share); ++turn) {
    if (TAKE_TURNS && turn % 2 != team) {
      buffers.ring.skip(share.steps);
      continue;
    }
    if (TAKE_TURNS && turn > 0) meet(4 + team, 2 * TEAM);
    share.first[left] += own;
    if (share.first[left] >= share.end[left] || share.first[right] >= share.end[right]) {
#pragma unroll 1
      for (int step = 0; step < share.steps; ++step)
        buffers.ring.wait_until_full(), buffers.ring.release();
      hand_on();
      continue;
    }
    Sum sums[BLOCKS][SUMS] = {};
    Multiplication(args.product, share, buffers, own).run(sums, finishing, hand_on);
    finishing.run(share, sums);
  }
  finishing.end();
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, RESIDENTS)
    kernel(const __grid_constant__ Arguments args) {
  const Buffers buffers;
  if (threadIdx.x == 0) {
    for (int team = 0; team < TEAMS; ++team) initialize_barrier(buffers.barrier(team), 1);
    buffers.ring.initialize();
  }
  meet_cluster<CLUSTER>();
  wait_for_earlier_kernels();
  run_roles([&](Producer& producer) { produce(args.product, producer, buffers); },
            [&] { consume(args, buffers); });
}
