// `SampledMatmul`. TEAM neighbouring threads share an entry.

struct Arguments {
  const Element *a, *b;
  const Index *rows_of_a, *rows_of_b;
  Element* dots;
  int64 entries, width;
};

template <class T>
inline T from_lane_apart(T x, int distance) {
  return __shfl_xor_sync(~0U, x, distance);
}

template <class Part>
inline Complex<Part> from_lane_apart(Complex<Part> x, int distance) {
  return {from_lane_apart(x.real, distance), from_lane_apart(x.imag, distance)};
}

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  const int64 thread = int64(blockIdx.x) * THREADS + threadIdx.x;
  const int64 entry = min(thread / TEAM, args.entries - 1);
  const Element* left = args.a + args.rows_of_a[entry] * args.width;
  const Element* right = args.b + args.rows_of_b[entry] * args.width;
  Element total{};
#pragma unroll 4
  for (int64 i = thread % TEAM; i < args.width; i += TEAM) total = total + left[i] * right[i];
#pragma unroll
  for (int distance = TEAM / 2; distance > 0; distance /= 2)
    total = total + from_lane_apart(total, distance);
  if (thread == entry * TEAM) args.dots[entry] = total;
}
