// The stages of `SparseMatmul`. A stretch has SPAN tiles of TILE steps.
//
// In `by_block`, for a vector, a block stores a stretch's terms in shared memory and a thread sums
// each row. In `by_thread`, a thread walks a stretch for one column. `add_carries` follows either.

enum Stage { by_block, by_thread, add_carries };

constexpr int STEPS = SPAN * TILE;

struct Product {
  const Element *values, *x;
  const Index *starts, *indices, *tile_rows, *order;
  Element *y, *carries;
  int64 rows, entries, width, tiles, stretches;

  int64 first_row(int64 stretch) const { return tile_rows[min(stretch * SPAN, tiles)]; }
  int64 first_step(int64 stretch) const { return min(stretch * STEPS, rows + entries); }
  Element value(int64 entry) const { return values[HAS_ORDER ? order[entry] : entry]; }
};

// A long row is summed in runs of this many terms.
constexpr int RUN = 16;

inline Element sum_of(const Element* terms, const Element* runs, int begin, int end) {
  Element total{};
  while (begin < end) {
    const bool is_run = begin % RUN == 0 && begin + RUN <= end;
    total = total + (is_run ? runs[begin / RUN] : terms[begin]);
    begin += is_run ? RUN : 1;
  }
  return total;
}

inline void multiply_by_block(const Product& p) {
  constexpr int ITEMS = (STEPS + THREADS - 1) / THREADS;
  __shared__ Element terms[ITEMS * THREADS];
  __shared__ Element runs[STEPS / RUN];
  const int64 stretch = blockIdx.x;
  const int64 first_row = p.first_row(stretch), last_row = p.first_row(stretch + 1);
  const int64 first = p.first_step(stretch) - first_row;
  const int count = p.first_step(stretch + 1) - last_row - first;

  // Loads past the stretch repeat its last entry, so that none waits for a branch.
  Index columns[ITEMS];
  Element factors[ITEMS];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    const int64 entry = max(first + min(int(i * THREADS + threadIdx.x), count - 1), int64(0));
    columns[i] = p.indices[entry];
    factors[i] = p.value(entry);
  }
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) factors[i] = factors[i] * p.x[columns[i]];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) terms[i * THREADS + threadIdx.x] = factors[i];
  __syncthreads();

  for (int run = threadIdx.x; run < count / RUN; run += THREADS) {
    Element total{};
    // Threads start at different terms, and so in different banks.
#pragma unroll
    for (int i = 0; i < RUN; ++i) total = total + terms[run * RUN + (i + run) % RUN];
    runs[run] = total;
  }
  __syncthreads();

  for (int64 row = first_row + threadIdx.x; row <= last_row; row += THREADS) {
    const int begin = max(p.starts[row] - first, int64(0));
    const int end = row < last_row ? p.starts[row + 1] - first : count;
    *(row < last_row ? p.y + row : p.carries + stretch) = sum_of(terms, runs, begin, end);
  }
}

inline void multiply_by_thread(const Product& p, int64 stretch, int64 column) {
  const int64 first_row = p.first_row(stretch), last_row = p.first_row(stretch + 1);
  const Index last = p.first_step(stretch + 1) - last_row;
  Index entry = p.first_step(stretch) - first_row;
  for (int64 row = first_row; row <= last_row; ++row) {
    const Index end = row < last_row ? p.starts[row + 1] : last;
    Element total{};
#pragma unroll 4
    for (; entry < end; ++entry)
      total = total + p.value(entry) * p.x[p.indices[entry] * p.width + column];
    (row < last_row ? p.y + row * p.width : p.carries + stretch * p.width)[column] = total;
  }
}

// The first row that ends in a stretch may have begun in earlier ones.
inline void add_carries_to(const Product& p, int64 stretch, int64 column) {
  const int64 row = p.first_row(stretch);
  if (row == p.first_row(stretch + 1)) return;
  Element total = p.y[row * p.width + column];
#pragma unroll 8
  for (int64 earlier = (p.starts[row] + row) / STEPS; earlier < stretch; ++earlier)
    total = total + p.carries[earlier * p.width + column];
  p.y[row * p.width + column] = total;
}

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const __grid_constant__ Product p) {
  wait_for_earlier_kernels();
  if constexpr (STAGE == by_block) {
    multiply_by_block(p);
  } else {
    const int64 thread = int64(blockIdx.x) * THREADS + threadIdx.x;
    if (thread >= p.stretches * p.width) return;
    if constexpr (STAGE == by_thread) multiply_by_thread(p, thread / p.width, thread % p.width);
    if constexpr (STAGE == add_carries) add_carries_to(p, thread / p.width, thread % p.width);
  }
}
