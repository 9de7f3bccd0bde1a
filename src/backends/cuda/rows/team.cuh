// What the generated code of a row map calls. A *team* of TEAM neighbouring threads shares a row.

template <int Number>
struct Pass {};

// Where one row starts in each operand.
struct Place {
  template <class T>
  T* address(int operand) const {
    return static_cast<T*>(operands.bases[operand]) + offsets[operand];
  }

  const Operands& operands;
  Index offsets[OPERANDS];
};

template <Access access, int Operand, class T>
inline void load_at(Vector<T, LANES>& to, const Place& place, Index column) {
  const Index step =
      access == strided ? Index(place.operands.lane_steps[Operand]) : access == packed;
  load<access>(to, place.address<T>(Operand), column * step, step);
}

// Outputs are contiguous.
template <Access access, int Operand, class T>
inline void store_at(const Vector<T, LANES>& from, const Place& place, Index column) {
  store<access>(from, place.address<T>(Operand), column, Index(1));
}

template <class T>
struct Sum {
  static T identity() { return 0; }
  static T of(T a, T b) { return a + b; }
};

template <class T>
struct Peak {
  static T identity() { return -__uint_as_float(0x7F800000); }
  static T of(T a, T b) { return maximum(a, b); }
};

// Combines the terms pairwise, and then with the total unless they lie past the row's end.
template <class Combine, class T>
inline void fold_into(T& total, T (&terms)[LANES], bool is_inside) {
#pragma unroll
  for (int i = 0; i + 1 < LANES; ++i) {
    // Each result takes the place of a used term, behind those that are still waiting.
    terms[i] = Combine::of(terms[2 * i % LANES], terms[(2 * i + 1) % LANES]);
  }
  total = is_inside ? Combine::of(total, terms[LANES > 1 ? LANES - 2 : 0]) : total;
}

// Each group of Size neighbouring lanes gets the same total. The whole warp must call it.
template <class Combine, int Size, class T>
inline T across_lanes(T x) {
#pragma unroll
  for (int distance = Size / 2; distance > 0; distance /= 2) {
    x = Combine::of(x, __shfl_xor_sync(~0U, x, distance));
  }
  return x;
}

// One total for each warp. Successive rows alternate between two sets: a warp that writes for the
// next row but one has passed the next row's barrier, so all have finished reading this row's.
template <int Id, class T>
inline T* totals_of_warps(int parity) {
  __shared__ T totals[2][BLOCK / 32];
  return totals[parity];
}

// `publish`, `wait_for_team` and `collect` give each thread its team's total. The whole block must
// call them.

template <class Combine, int Id, class T>
inline void publish(T& total, int parity) {
  total = across_lanes<Combine, (TEAM < 32 ? TEAM : 32)>(total);
  if constexpr (TEAM > 32) {
    if (threadIdx.x % 32 == 0) totals_of_warps<Id, T>(parity)[threadIdx.x / 32] = total;
  }
}

inline void wait_for_team() {
  if (TEAM > 32) __syncthreads();
}

template <class Combine, int Id, class T>
inline void collect(T& total, int parity) {
  if constexpr (TEAM > 32) {
    constexpr int warps = TEAM > 32 ? TEAM / 32 : 1;
    const T* of_team = totals_of_warps<Id, T>(parity) + threadIdx.x / TEAM * warps;
    total = across_lanes<Combine, warps>(of_team[threadIdx.x % warps]);
  }
}
