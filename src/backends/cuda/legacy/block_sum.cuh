// The sum of `own` over the block's threads before this one. Between two calls there must be a
// barrier.
inline int sum_before(int own) {
  __shared__ int warp_totals[THREADS / 32];
  int through = own;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const int earlier = __shfl_up_sync(~0U, through, distance);
    if (threadIdx.x % 32 >= distance) through += earlier;
  }
  if (threadIdx.x % 32 == 31) warp_totals[threadIdx.x / 32] = through;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < THREADS / 32; ++warp)
    through += warp < threadIdx.x / 32 ? warp_totals[warp] : 0;
  return through - own;
}
