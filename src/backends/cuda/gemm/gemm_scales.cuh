// The block scales of a team's share of a tile: a's for each row and b's for 128 columns, in each
// step. Reading them in every step would take a tenth of the time. So each of four threads that
// need the same ones reads those of one step in four, and they exchange them.

class BlockScales {
  // The scales that a thread needs in a step: on the left for each block, and on the right.
  static constexpr int LEFTS = SWAPS ? 1 : 2, RIGHTS = SWAPS ? SUMS / 2 : PARTS;

 public:
  // The factors of a thread's sums in one part of a block.
  struct Factors {
    float of_sum(int i) const { return values[SWAPS ? i / 4 * 2 + i % 2 : i / 2 % 2]; }

    static constexpr int COUNT = LEFTS * RIGHTS / PARTS;
    float values[COUNT];
  };

  BlockScales(const Product& product, const Share& share) : product_(product), share_(share) {
    if (HAS_SCALES) read(0);
  }

  // Call it for each step in order, and within that for each part in order.
  Factors factors(int step, int block, int part) {
    if (block == 0 && part == 0 && step % STEPS == 0) {
#pragma unroll
      for (int i = 0; i < BLOCKS * RIGHTS * LEFTS; ++i) {
        const int own = i / (RIGHTS * LEFTS);
        products_[i] = of_left_[own * LEFTS + i % LEFTS] * of_right_[i / LEFTS % RIGHTS];
      }
      read(step + STEPS);
    }
    const int holder = threadIdx.x % 32 + (step % STEPS - own_step()) * APART;
    Factors result;
#pragma unroll
    for (int i = 0; i < Factors::COUNT; ++i) {
      result.values[i] =
          __shfl_sync(~0U, products_[(block * PARTS + part) * Factors::COUNT + i], holder);
    }
    return result;
  }

 private:
  // Neighbouring threads have the same lines of the left, and every fourth those of the right.
  static constexpr int STEPS = 4, APART = SWAPS ? 4 : 1;

  static int own_step() { return threadIdx.x / APART % STEPS; }

  void read(int first_step) {
    const int step = min(first_step + own_step(), share_.steps - 1);
    const auto scale = [&](int side, int own) {
      const Product::Scales& scales = product_.scales[side];
      const uint32 number = uint32(share_.line(side, own)) / (side == ROW_SIDE ? 1 : 128);
      return scales
          .data[share_.batch * scales.batch_step + number * scales.line_step + step * scales.step];
    };
#pragma unroll
    for (int i = 0; i < BLOCKS * LEFTS; ++i)
      of_left_[i] = scale(left, i / LEFTS * 64 + (SWAPS ? 0 : row_of_sum(i % 2 * 2)));
#pragma unroll
    for (int i = 0; i < RIGHTS; ++i)
      of_right_[i] = scale(right, SWAPS ? column_of_sum(i / 2 * 4 + i % 2) : i * COLUMNS / PARTS);
  }

  const Product& product_;
  const Share& share_;
  // Of this thread's step among the next four.
  float of_left_[BLOCKS * LEFTS], of_right_[RIGHTS];
  // Of its step among the present four.
  float products_[BLOCKS * RIGHTS * LEFTS] = {};
};
