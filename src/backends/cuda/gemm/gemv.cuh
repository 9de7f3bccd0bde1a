// ROWS rows times a matrix whose columns are contiguous, which memory alone bounds. A warp takes a
// column, and each of its threads WIDTH terms at a time.

// Enough reads under way for a lone warp not to wait on each.
constexpr int READS = 4;

struct Arguments {
  const A* a;
  const B* b;
  int64 a_batch_step, a_row_step, b_batch_step, b_column_step;
  int64 items, columns;
  // Those that b holds.
  int64 terms;
  const uint32* masks;
  // With CHOOSES, an item is one row of a [batch, slots, terms], and its id says which of the
  // `matrices` it meets. Otherwise it is a batch entry, and `slots` is 1.
  const int64* ids;
  int64 slots, matrices;
  Faults faults;
  Epilogue epilogue;
};

// The terms of a row that meet b's `number`th vector, whose word of masks is given if it is sparse.
inline Vector<A, WIDTH> terms_for(const A* row, int number, uint32 masks) {
  if (!IS_SPARSE) return reinterpret_cast<const Vector<A, WIDTH>*>(row)[number];
  Vector<A, WIDTH> terms;
#pragma unroll
  for (int k = 0; k < WIDTH; ++k) {
    const uint32 kept = number * WIDTH + k, mask = masks >> kept / 2 % 8 * 4 & 15;
    terms.lanes[k] = row[kept / 2 * 4 + ((kept % 2 == 0 ? __ffs(mask) - 1 : 31 - __clz(mask)) & 3)];
  }
  return terms;
}

inline int32 fma(int8 a, int8 b, int32 sum) { return uint32(sum) + a * b; }

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  using Terms = Vector<B, WIDTH>;
  // Items that chose one matrix then read it at the same time.
  const uint32 item = blockIdx.x % uint32(args.items), slots = args.slots;
  const int column = blockIdx.x / uint32(args.items) * (THREADS / 32) + threadIdx.x / 32;
  const int lane = threadIdx.x % 32, count = args.terms / WIDTH;
  wait_for_earlier_kernels();
  if (column >= args.columns) return;
  const int batch = CHOOSES ? args.faults.resolve(args.ids[item], args.matrices) : item;
  const A* a = args.a + item / slots * args.a_batch_step + item % slots * args.a_row_step;
  const Terms* b = reinterpret_cast<const Terms*>(args.b + batch * args.b_batch_step +
                                                  column * args.b_column_step);
  const auto place = args.epilogue.at(batch, CHOOSES ? item : min(lane, ROWS - 1), column);
  const auto inputs = args.epilogue.load(place);

  Sum sums[ROWS][2] = {};
  for (int first = lane; first < count; first += 32 * READS) {
    Terms weights[READS];
    uint32 masks[READS];
    const auto number = [&](int i) { return min(first + 32 * i, count - 1); };
#pragma unroll
    for (int i = 0; i < READS; ++i) {
      weights[i] = b[number(i)];
      masks[i] =
          IS_SPARSE ? args.masks[column * ((args.terms + 15) / 16) + number(i) * WIDTH / 16] : 0;
    }
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      Vector<A, WIDTH> x[READS];
#pragma unroll
      for (int i = 0; i < READS; ++i)
        x[i] = terms_for(a + row * args.a_row_step, number(i), masks[i]);
#pragma unroll
      for (int i = 0; i < READS; ++i) {
        Sum sum = sums[row][i % 2];
#pragma unroll
        for (int k = 0; k < WIDTH; ++k)
          sum = fma(decode(x[i].lanes[k]), decode(weights[i].lanes[k]), sum);
        if (first + 32 * i < count) sums[row][i % 2] = sum;
      }
    }
  }

  Sum own = 0;
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    Sum sum = sums[row][0] + sums[row][1];
    for (int distance = 1; distance < 32; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    if (lane == row) own = sum;
  }
  if (lane < ROWS) args.epilogue.finish(inputs, {own}, place);
}
