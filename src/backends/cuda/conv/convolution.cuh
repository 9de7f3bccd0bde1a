// A convolution as a product of [pixels, taps and channels] by the weights, whose left operand is
// gathered a tile at a time. The host defines `Sum`, `Result`, `Index` and the constants in
// capitals. Both operands have their channels innermost, in whole chunks.

constexpr int PIXELS = 128;
constexpr int STAGES = 3;
constexpr int STAGE_BYTES = (PIXELS + CHANNELS) * 128;
constexpr int ROWS_AT_ONCE = THREADS / 8;

// The operands of the loops: an offset in x, a place on each of its three axes, an offset in the
// output.
enum { OFFSET, PLACE, OUTPUT = PLACE + 3, OPERANDS };

struct Arguments {
  const Element* x;
  const Element* weight;
  Result* output;
  int64 sizes[3], padding[3];
  int64 groups, channels, pixels_in_image, elements_in_group, results_in_part, chunks_in_part;
  Loop<4, OPERANDS> pixels;
  Loop<4, OPERANDS> chunks;
};

struct Block {
  explicit Block(const Arguments& arguments) : args(arguments) {
    const uint32 across = (args.channels - 1) / CHANNELS + 1;
    const uint32 down = (args.pixels.count - 1) / PIXELS + 1;
    first_channel = blockIdx.x % across * CHANNELS;
    first_pixel = Index(blockIdx.x / across % down) * PIXELS;
    group = blockIdx.x / across / down;
    first_chunk = blockIdx.y * args.chunks_in_part;
    end_chunk = min(args.chunks.count, first_chunk + args.chunks_in_part);
#pragma unroll
    for (int i = 0; i < PIXELS / ROWS_AT_ONCE; ++i) {
      for (int k = 0; k < OPERANDS; ++k)
        corners[i][k] = k >= PLACE && k < OUTPUT ? -args.padding[k - PLACE] : 0;
      args.pixels.advance(corners[i], min(first_pixel + row(i), Index(args.pixels.count - 1)));
    }
  }

  static int row(int i) { return i * ROWS_AT_ONCE + threadIdx.x / 8; }
  static Tile<PIXELS> pixels(int step) { return {launch_memory() + step % STAGES * STAGE_BYTES}; }
  static Tile<CHANNELS> weights(int step) { return {pixels(step).address + PIXELS * 128}; }

  void start_copies(int step) const {
    const Index chunk = first_chunk + Index(step) * 8 + threadIdx.x % 8;
    Index tap[OPERANDS] = {};
    args.chunks.advance(tap, chunk);
    const Element* x = args.x + group * args.elements_in_group;
#pragma unroll
    for (int i = 0; i < PIXELS / ROWS_AT_ONCE; ++i) {
      bool exists = chunk < end_chunk;
#pragma unroll
      for (int axis = 3 - RANK; axis < 3; ++axis) {
        exists &= uint32(corners[i][PLACE + axis] + tap[PLACE + axis]) < uint32(args.sizes[axis]);
      }
      copy_chunk<true>(pixels(step).at(row(i), threadIdx.x % 8),
                       exists ? x + (corners[i][OFFSET] + tap[OFFSET]) : args.weight, exists);
    }
    const Element* weight = args.weight + group * args.channels * args.chunks.count * CHUNK;
#pragma unroll
    for (int i = 0; i < CHANNELS / ROWS_AT_ONCE; ++i) {
      const Index channel = first_channel + row(i);
      const bool exists = chunk < end_chunk && channel < Index(args.channels);
      const Index offset = exists ? (channel * Index(args.chunks.count) + chunk) * CHUNK : 0;
      copy_chunk(weights(step).at(row(i), threadIdx.x % 8), weight + offset, exists);
    }
  }

  // Through shared memory, so that neighbouring threads write neighbouring pixels.
  void store(const Sum (&sums)[CHANNELS / 2]) const {
    constexpr int pitch = PIXELS + (sizeof(Result) == 2 ? 8 : 4);
    Result* staged = shared_pointer<Result>(launch_memory());
#pragma unroll
    for (int i = 0; i < CHANNELS / 2; ++i) {
      staged[column_of_sum(i) * pitch + threadIdx.x / TEAM * 64 + row_of_sum(i)] =
          encode<Result>(sums[i]);
    }
    __syncthreads();
    if (first_pixel + threadIdx.x % PIXELS >= args.pixels.count) return;
    Index offsets[OPERANDS] = {};
    args.pixels.advance(offsets, Index(first_pixel + threadIdx.x % PIXELS));
    Result* output = args.output + blockIdx.y * args.results_in_part + offsets[OUTPUT] +
                     (group * args.channels + first_channel) * args.pixels_in_image;
    const int channels = min(int64(CHANNELS), args.channels - first_channel);
#pragma unroll 8
    for (int channel = threadIdx.x / PIXELS; channel < channels; channel += THREADS / PIXELS) {
      output[channel * Index(args.pixels_in_image)] =
          staged[channel * pitch + threadIdx.x % PIXELS];
    }
  }

  const Arguments& args;
  int first_channel, group;
  Index first_pixel, first_chunk, end_chunk;
  // For each pixel that this thread copies, where its first tap is.
  Index corners[PIXELS / ROWS_AT_ONCE][OPERANDS];
};

template <class S>
inline void accumulate(S (&sums)[CHANNELS / 2], const Block& block) {
  const int steps = (block.end_chunk - block.first_chunk + 7) / 8;
  for (int step = 0; step < STAGES - 1; ++step) {
    block.start_copies(step);
    end_copy_group();
  }
  for (int step = 0; step < steps; ++step) {
    wait_for_copies<STAGES - 2>();
    __syncthreads();
    const auto pixels = block.pixels(step).from(threadIdx.x / TEAM * 64);
    if constexpr (sizeof(S) != sizeof(Element))
      multiply<PANEL_WIDTH>(sums, pixels, block.weights(step), true);
    if (step + STAGES - 1 < steps) block.start_copies(step + STAGES - 1);
    end_copy_group();
    if constexpr (sizeof(S) != sizeof(Element)) {
      finish_products<0>(sums);
    } else {
      multiply_on_cores(sums, pixels, block.weights(step),
                        [](S sum, S a, S b) { return fma(a, b, sum); });
    }
  }
  wait_for_copies<0>();
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    kernel(const __grid_constant__ Arguments args) {
  const Block block(args);
  Sum sums[CHANNELS / 2] = {};
  wait_for_earlier_kernels();
  accumulate(sums, block);
  block.store(sums);
}
