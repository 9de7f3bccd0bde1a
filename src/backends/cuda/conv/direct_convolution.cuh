// A convolution with few output channels in a group, where a product's tiles would be nearly empty.
// Each thread computes a column of ROWS results, which share most of their inputs. The host defines
// `Element`, `Sum`, `Result`, `Index` and the constants in capitals. All operands are contiguous.

// The operands of the loop: offsets in the three tensors, places in x, and the row of the output.
enum { X, WEIGHT, OUTPUT, DEPTH, HEIGHT, WIDTH, ROW, OPERANDS };

struct Arguments {
  const Element* x;
  const Element* weight;
  Result* output;
  int64 sizes[3], padding[3];
  int64 channels, depth_taps, depth_dilation, width_dilation, output_rows, output_columns;
  Loop<RANK, OPERANDS> loop;
};

inline void add_plane(Sum (&sums)[ROWS], const Arguments& args, const Element* plane,
                      const Element* taps, int top, int left) {
  constexpr int span = (ROWS - 1) * ROW_STRIDE + (TAP_ROWS - 1) * ROW_DILATION + 1;
  // Rows far apart are not shared between results, and are not worth unrolling over.
  constexpr bool shares_rows = span <= ROWS * TAP_ROWS;
  constexpr int count = shares_rows ? span : ROWS * TAP_ROWS;
  const int height = args.sizes[1], width = args.sizes[2];
#pragma unroll
  for (int j = 0; j < TAP_COLUMNS; ++j) {
    const int column = left + j * int(args.width_dilation);
    const uint32 rows = uint32(column) < width ? height : 0;
    const Element* corner = plane + (Index(top) * width + column);
    Element values[count];
#pragma unroll
    for (int k = 0; k < count; ++k) {
      const int below = shares_rows ? k : k / TAP_ROWS * ROW_STRIDE + k % TAP_ROWS * ROW_DILATION;
      values[k] = uint32(top + below) < rows ? corner[Index(below) * width] : Element();
    }
#pragma unroll
    for (int i = 0; i < TAP_ROWS; ++i) {
      const Sum weight = decode(taps[i * TAP_COLUMNS + j]);
#pragma unroll
      for (int result = 0; result < ROWS; ++result) {
        const int k = shares_rows ? result * ROW_STRIDE + i * ROW_DILATION : result * TAP_ROWS + i;
        sums[result] = fma(weight, decode(values[k]), sums[result]);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  const Index position = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (position >= args.loop.count) return;
  Index at[OPERANDS] = {};
  args.loop.advance(at, position);
  Sum sums[ROWS] = {};
  const Element* taps = args.weight + at[WEIGHT];
  const Index plane_size = args.sizes[1] * args.sizes[2];
#pragma unroll 1
  for (int channel = 0; channel < int(args.channels); ++channel) {
#pragma unroll 1
    for (int i = 0; i < int(args.depth_taps); ++i, taps += TAP_ROWS * TAP_COLUMNS) {
      const int depth = at[DEPTH] - int(args.padding[0]) + i * int(args.depth_dilation);
      if (uint32(depth) >= uint32(args.sizes[0])) continue;
      add_plane(sums, args,
                args.x + (at[X] + (channel * Index(args.sizes[0]) + depth) * plane_size), taps,
                at[HEIGHT] - int(args.padding[1]), at[WIDTH] - int(args.padding[2]));
    }
  }
#pragma unroll
  for (int result = 0; result < ROWS; ++result) {
    if (at[ROW] + result >= Index(args.output_rows)) break;
    args.output[at[OUTPUT] + result * Index(args.output_columns)] = encode<Result>(sums[result]);
  }
}
