// Puts rows in the order of the experts that they chose, with GAP rows of zeros after each
// expert's.
//
// In `sort`, a block finds one expert's rows, in their order. In `collect`, a block copies a row.

enum Stage { sort, collect };

using Chunk = Vector<uint32, 4>;

struct Arguments {
  const int64* ids;
  int64 rows, experts;
  // For each expert its first place and the end, and for each place its row or -1.
  int2* groups;
  int* origins;
  Faults faults;
  // Of [tokens, slots, chunks], with steps in bytes.
  const uint8* source;
  int64 token_step, slot_step, slots, chunks;
  Chunk* sorted;
  int64 sorted_step;
};

inline void sort_rows(const Arguments& args) {
  __shared__ int rows_of_earlier_experts;
  if (threadIdx.x == 0) rows_of_earlier_experts = 0;
  __syncthreads();
  const int expert = blockIdx.x, share = (args.rows + THREADS - 1) / THREADS;
  const int begin = threadIdx.x * share, end = min(begin + share, int(args.rows));
  const auto choice = [&](int row) {
    const int64 id = args.ids[row] + (args.ids[row] < 0 ? args.experts : 0);
    return uint64(id) < args.experts ? int(id) : 0;
  };
  int earlier = 0, own = 0;
#pragma unroll 8
  for (int row = begin; row < end; ++row)
    earlier += choice(row) < expert, own += choice(row) == expert;
  atomicAdd(&rows_of_earlier_experts, earlier);
  int place = sum_before(own);
  const int first = rows_of_earlier_experts + GAP * expert;
  place += first;
  for (int row = begin, last = place + own; place < last; ++row) {
    if (choice(row) == expert) args.origins[place++] = row;
  }
  if (threadIdx.x != THREADS - 1) return;
  args.groups[expert] = {first, place};
  for (int i = 0; i < GAP; ++i) args.origins[place + i] = -1;
}

inline void collect_row(const Arguments& args) {
  const int row = args.origins[blockIdx.x], slots = args.slots;
  const Chunk* from = reinterpret_cast<const Chunk*>(args.source + row / slots * args.token_step +
                                                     row % slots * args.slot_step);
  Chunk* to = args.sorted + blockIdx.x * args.sorted_step;
#pragma unroll 4
  for (int i = threadIdx.x; i < args.chunks; i += blockDim.x) to[i] = row < 0 ? Chunk{} : from[i];
  if (row >= 0 && threadIdx.x == 0) args.faults.resolve(args.ids[row], args.experts);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  if constexpr (STAGE == sort) sort_rows(args);
  if constexpr (STAGE == collect) collect_row(args);
}
