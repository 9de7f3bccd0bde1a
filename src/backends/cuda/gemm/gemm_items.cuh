// The operands of a tiled product, and the order of its tiles.
//
// Both operands are seen as *lines* of terms. The left side is the one that the tensor cores take
// 64 lines of at once: a's rows, or, if SWAPS, b's columns. Each team has BLOCKS such blocks of a
// tile, or, if the teams TAKE_TURNS, all of one, which it finishes while the other multiplies. The
// thread blocks of a CLUSTER have the same lines of the SHARED_SIDE, and each reads a part of those
// for all.

enum Side { left, right };
constexpr int ROW_SIDE = SWAPS ? right : left;
constexpr int COLUMN_SIDE = 1 - ROW_SIDE;

// What the `groups` of a product divide among its batch entries. The operands that they divide have
// no batch axis.
enum Grouping { ungrouped, by_rows, by_terms };

constexpr int TEAMS_IN_TILE = TAKE_TURNS ? 1 : TEAMS;
constexpr int lines_in_tile(int side) {
  return side == left ? 64 * BLOCKS * TEAMS_IN_TILE : COLUMNS;
}

struct Product {
  Matrices sides[2];
  // See `gemm_boxes.cuh`.
  Matrices results[2], staged;
  // With IS_SPARSE: the masks of the left, in words.
  const uint32* masks;
  int64 mask_line_step, mask_step;
  // With HAS_SCALES; see `gemm_scales.cuh`.
  struct Scales {
    const float* data;
    int64 batch_step, line_step, step;
  } scales[2];
  // For each batch entry, its first row or term and the end.
  const int2* groups;
  // By rows: where in the epilogue's operands each row belongs.
  const int* origins;
  int lines[2];
  int terms, batches;
  // Tiles go across a band of this many on the left side, so that they share what they read.
  int band;
};

// Sparse steps come in pairs, each with its own registers for masks, and the last may be all zeros.
// A way out between the two would make the compiler wait after each instruction.
constexpr int STEPS_IN_ROUND = IS_SPARSE ? 2 : 1;

struct Item {
  // The last line stands in for those past the end.
  int line(int side, int own) const { return min(first[side] + own, end[side] - 1); }

  int batch;
  int first[2], end[2];
  int first_term, steps;
};

// An item from a team's first line on.
using Share = Item;

// The tiles of one block, which every role in it goes through.
class Items {
 public:
  explicit Items(const Product& product) : product_(product) {}

  bool next(Item& item) {
    item = {
        batch_, {0, 0}, {product_.lines[left], product_.lines[right]}, 0, steps_in(product_.terms)};
    uint32 own = number_;
    if (GROUPING == by_rows) {
      for (;; number_ -= tiles(item, left) * tiles(item, right), ++batch_) {
        if (batch_ == product_.batches) return false;
        const int2 rows = product_.groups[batch_];
        item.batch = batch_, item.first[ROW_SIDE] = rows.x, item.end[ROW_SIDE] = rows.y;
        if ((own = number_) < tiles(item, left) * tiles(item, right)) break;
      }
    } else {
      item.batch = number_ / (tiles(item, left) * tiles(item, right));
      if (item.batch >= product_.batches) return false;
      own -= item.batch * tiles(item, left) * tiles(item, right);
    }
    if (GROUPING == by_terms) {
      const int2 terms = product_.groups[item.batch];
      item.first_term = terms.x, item.steps = steps_in(terms.y - terms.x);
    }
    const uint32 before = own / (product_.band * tiles(item, right)) * product_.band;
    const uint32 band = min(uint32(product_.band), tiles(item, left) - before);
    own -= before * tiles(item, right);
    move(item, left, before + own % band);
    // Every other band goes backwards, and so starts with what is still in L2.
    const bool goes_back = before / product_.band % 2;
    move(item, right, goes_back ? tiles(item, right) - 1 - own / band : own / band);
    number_ += gridDim.x / CLUSTER;
    return true;
  }

 private:
  static int steps_in(uint32 terms) {
    constexpr int in_round = TERMS * STEPS_IN_ROUND;
    return (terms + in_round - 1) / in_round * STEPS_IN_ROUND;
  }
  static constexpr int spread(int side) { return side == SHARED_SIDE ? 1 : CLUSTER; }

  // Of a whole cluster.
  static uint32 tiles(const Item& item, int side) {
    const uint32 span = lines_in_tile(side) * spread(side);
    return (item.end[side] - item.first[side] + span - 1) / span;
  }

  static void move(Item& item, int side, int tile) {
    item.first[side] += (tile * spread(side) + blockIdx.x % spread(side)) * lines_in_tile(side);
  }

  const Product& product_;
  uint32 number_ = blockIdx.x / CLUSTER;
  int batch_ = 0;
};
