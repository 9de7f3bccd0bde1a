// Gathers or scatters. The generator defines `Index`, `Element`, `combine` and the constants in
// capitals. The operands are the indexed tensor, the dense side, then the indices.

constexpr int OPERANDS = 2 + INDICES;

struct Arguments {
  Element* picked;
  Element* dense;
  struct {
    const int64* indices;
    int64 size, stride, wrap;
  } axes[INDICES];
  Loop<RANK, OPERANDS> loop;
  Faults faults;
};

template <class T>
struct WordOf {
  using Type = uint32;
};
template <>
struct WordOf<Vector<char, 8>> {
  using Type = uint64;
};

template <class T>
inline void combine_atomically(T* target, T value) {
  using Word = typename WordOf<Vector<char, sizeof(T)>>::Type;
  Word* word = reinterpret_cast<Word*>(target);
  if constexpr (ADDS && T(0.5) == 0) {
    atomicAdd(word, Word(value));
  } else if constexpr (ADDS) {
    atomicAdd(target, value);
  } else {
    for (Word seen = *word;;) {
      const Word wanted = bitcast<Word>(combine(bitcast<T>(seen), value));
      const Word found = atomicCAS(word, seen, wanted);
      if (found == seen) return;
      seen = found;
    }
  }
}

template <class T>
inline void scatter(T* target, const T& value) {
  if constexpr (COMBINES) {
    combine_atomically(target, value);
  } else {
    *target = value;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  const Index first = Index(blockIdx.x) * (THREADS * UNROLL) + threadIdx.x;
  Index offsets[UNROLL][OPERANDS] = {};
  bool is_valid[UNROLL] = {};
  Element elements[UNROLL] = {};
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    // Past the end it repeats the last position, which keeps the loads free of branches.
    args.loop.advance(offsets[i], min(first + i * THREADS, Index(args.loop.count - 1)));
    is_valid[i] = true;
#pragma unroll
    for (int k = 0; k < INDICES; ++k) {
      const int64 given = args.axes[k].indices[offsets[i][2 + k]];
      const int64 index = given < 0 ? given + args.axes[k].wrap : given;
      const bool is_inside = uint64(index) < uint64(args.axes[k].size);
      is_valid[i] &= is_inside;
      offsets[i][0] += is_inside ? Index(index) * Index(args.axes[k].stride) : 0;
    }
    elements[i] = GATHERS ? args.picked[offsets[i][0]] : args.dense[offsets[i][1]];
  }
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    if (first + i * THREADS >= Index(args.loop.count)) return;
    if (GATHERS) args.dense[offsets[i][1]] = is_valid[i] ? elements[i] : Element{};
    if (!GATHERS && is_valid[i]) scatter(args.picked + offsets[i][0], elements[i]);
    if (is_valid[i]) continue;
#pragma unroll
    for (int k = 0; k < INDICES; ++k) {
      const int64 given = args.axes[k].indices[offsets[i][2 + k]];
      if (given < -args.axes[k].wrap || given >= args.axes[k].size)
        args.faults.report(given, args.axes[k].size);
    }
  }
}
