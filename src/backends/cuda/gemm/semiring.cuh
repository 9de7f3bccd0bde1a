// A matrix product with other operations for the sum and the product. The host defines `identity`,
// `combine`, `product` and the constants in capitals.

constexpr int ROWS = 128;
constexpr int COLUMNS = 64;

// An operand as lines of terms: the rows of the left one, or the columns of the right.
struct Operand {
  const Element* data;
  int64 lines, line_step, term_step;
};

struct Arguments {
  Operand a, b;
  Element* output;
  int64 terms;
  Loop<RANK, 3> batch;
};

// Fills a tile from a line and a term on, and with `padding` past the edges.
template <int Lines>
inline void fill(Tile<Lines> tile, const Operand& operand, int64 offset, int64 first, int64 k,
                 int64 terms, Element padding) {
#pragma unroll 4
  for (int i = threadIdx.x; i < Lines * PANEL_WIDTH; i += THREADS) {
    const int line = operand.term_step == 1 ? i / PANEL_WIDTH : i % Lines;
    const int term = operand.term_step == 1 ? i % PANEL_WIDTH : i / Lines;
    const bool exists = first + line < operand.lines && k + term < terms;
    shared_pointer<Element>(tile.at(line, term / CHUNK))[term % CHUNK] =
        exists ? operand.data[offset + (first + line) * operand.line_step +
                              (k + term) * operand.term_step]
               : padding;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  const uint32 across = (args.b.lines - 1) / COLUMNS + 1, down = (args.a.lines - 1) / ROWS + 1;
  const int64 first_column = int64(blockIdx.x % across) * COLUMNS;
  const int64 first_row = int64(blockIdx.x / across % down) * ROWS;
  int64 offsets[3] = {};
  args.batch.advance(offsets, int64(blockIdx.x / across / down));
  const Tile<ROWS> a{launch_memory()};
  const Tile<COLUMNS> b{a.address + a.PANEL_BYTES};
  Element sums[COLUMNS / 2];
  for (Element& sum : sums) sum = identity();
  for (int64 k = 0; k < args.terms; k += PANEL_WIDTH) {
    // In each semiring, the product of the sum's identity and 0 is that identity.
    fill(a, args.a, offsets[0], first_row, k, args.terms, identity());
    fill(b, args.b, offsets[1], first_column, k, args.terms, Element(0));
    __syncthreads();
    multiply_on_cores(
        sums, a.from(threadIdx.x / TEAM * 64), b,
        [](Element sum, Element x, Element y) { return combine(sum, product(x, y)); });
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < COLUMNS / 2; ++i) {
    const int64 row = first_row + threadIdx.x / TEAM * 64 + row_of_sum(i),
                column = first_column + column_of_sum(i);
    if (row < args.a.lines && column < args.b.lines)
      args.output[offsets[2] + row * args.b.lines + column] = sums[i];
  }
}
