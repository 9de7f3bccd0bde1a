// What every generated kernel starts with. It needs no header, so NVRTC needs no include path.

// The types have the names of their dtypes.
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

struct float16 {
  uint16 bits;
};

struct bfloat16 {
  uint16 bits;
};

template <int MantissaBits, bool HasInfinity>
struct Float8 {
  static constexpr int shift = 23 - MantissaBits;
  static constexpr uint32 smallest_normal = 1U << MantissaBits;
  // Infinity, or the largest number of a format without one.
  static constexpr uint32 overflow = 128 - (HasInfinity ? smallest_normal : 2);
  // The difference of the exponent biases, in the exponent field of a float.
  static constexpr uint32 rebias = (128U - (64U >> MantissaBits)) << 23;
  // The float whose last place is the smallest subnormal.
  static constexpr uint32 subnormal_scale = rebias + ((shift + 1U) << 23);

  uint8 bits;
};
using float8_e4m3fn = Float8<3, false>;
using float8_e5m2 = Float8<2, true>;

template <class Part>
struct alignas(2 * sizeof(Part)) Complex {
  Part real, imag;
};
using complex64 = Complex<float>;
using complex128 = Complex<double>;

struct boolean {
  uint8 byte;
};

template <class To, class From>
inline To bitcast(From x) {
  To result;
  memcpy(&result, &x, sizeof result);
  return result;
}

// `decode` takes a stored element to its compute type, and `encode` takes it back.

template <class T>
inline T decode(T x) {
  return x;
}
inline uint32 decode(boolean x) { return x.byte != 0; }
inline float decode(bfloat16 x) { return __uint_as_float(uint32(x.bits) << 16); }

inline float decode(float16 x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}

template <int M, bool HasInfinity>
inline float decode(Float8<M, HasInfinity> x) {
  using F = Float8<M, HasInfinity>;
  const uint32 magnitude = x.bits & 127;
  uint32 bits = (magnitude << F::shift) + F::rebias;
  if (magnitude < F::smallest_normal) {
    bits = __float_as_uint(__uint_as_float(F::subnormal_scale | magnitude) -
                           __uint_as_float(F::subnormal_scale));
  }
  if (magnitude + HasInfinity > F::overflow) bits |= 0x7F800000;
  return __uint_as_float(bits | (x.bits & 128U) << 24);
}

template <class Stored, class T>
inline void encode_to(Stored& out, T x) {
  out = Stored(x);
}
inline void encode_to(boolean& out, uint32 x) { out.byte = x; }
inline void encode_to(float16& out, float x) {
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(out.bits) : "f"(x));
}
inline void encode_to(bfloat16& out, float x) {
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(out.bits) : "f"(x));
}

template <int M, bool HasInfinity>
inline void encode_to(Float8<M, HasInfinity>& out, float x) {
  using F = Float8<M, HasInfinity>;
  const uint32 bits = __float_as_uint(x) & 0x7FFFFFFF;
  uint32 code =
      (bits + (bits >> F::shift & 1) + (1U << (F::shift - 1)) - 1 - F::rebias) >> F::shift;
  if (bits < F::rebias + (1U << 23)) {
    // Adding the scale makes the hardware round at the last place of the subnormals.
    code = __float_as_uint(fabs(x) + __uint_as_float(F::subnormal_scale)) - F::subnormal_scale;
  }
  code = x != x ? 127 : min(code, F::overflow);
  out.bits = code | (__float_as_uint(x) >> 24 & 128);
}

template <class Stored, class T>
inline Stored encode(T x) {
  Stored result;
  encode_to(result, x);
  return result;
}

// The opcodes that the language lacks.

template <class T>
inline T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

template <class T>
inline T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}

inline float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

inline float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Shorter, free of branches, and good to about 17 bits, for results that are rounded to far fewer.

inline float rough_exp(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504F));
  return x;
}

// b is at least 1.
inline float rough_quotient(float a, float b) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
  return a * b;
}

inline uint32 multiply_high(uint32 a, uint32 b) { return __umulhi(a, b); }
inline uint64 multiply_high(uint64 a, uint64 b) { return __umul64hi(a, b); }
inline float power(float a, float b) { return pow(a, b); }
inline double power(double a, double b) { return pow(a, b); }

template <class T>
inline T power(T base, T exponent) {
  if (T(-1) < 0 && int64(exponent) < 0 && base != 1 && base != T(-1)) return 0;
  uint64 result = 1;
  for (uint64 square = base, bits = exponent; bits != 0; bits >>= 1, square *= square) {
    if (bits & 1) result *= square;
  }
  return T(result);
}

// Every kernel starts with this. On Hopper it is launched as the kernel before it drains, which
// hides the gap between them, and here it waits for that one's results.
inline void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Neighbouring elements that one thread handles, and moves in one access where it can.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T lanes[N];
};

// How an operand's lanes lie in memory. The last two are every other lane of an aligned vector of
// twice the length, and are only for loads.
enum Access { packed, repeated, strided, even, odd };

// The vector's bytes as whole words, which makes the compiler load them in one access even if it
// needs only some lanes.
template <class V>
using WordsOf = Vector<uint32, (sizeof(V) + 3) / 4>;

// To aligned global memory. An assignment becomes one store for each lane once the compiler's alias
// analysis gives up: in large kernels, and in loops after cuDNN has lowered that limit in the
// process's NVRTC.
template <class T, int N>
inline void store_whole(const Vector<T, N>& from, void* to) {
  [[maybe_unused]] const auto address = __cvta_generic_to_global(to);
  if constexpr (N > 1 && sizeof from % 16 == 0) {
    const auto words = bitcast<WordsOf<Vector<T, N>>>(from);
#pragma unroll
    for (int i = 0; i < sizeof from / 4; i += 4) {
      asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address + 4 * i),
                   "r"(words.lanes[i]), "r"(words.lanes[i + 1]), "r"(words.lanes[i + 2]),
                   "r"(words.lanes[i + 3])
                   : "memory");
    }
  } else if constexpr (N > 1 && sizeof from == 8) {
    asm volatile("st.global.b64 [%0], %1;" ::"l"(address), "l"(bitcast<uint64>(from)) : "memory");
  } else if constexpr (N > 1 && sizeof from == 4) {
    asm volatile("st.global.b32 [%0], %1;" ::"l"(address), "r"(bitcast<uint32>(from)) : "memory");
  } else {
    *static_cast<Vector<T, N>*>(to) = from;
  }
}

// Deals the lanes of one aligned vector out to two, whose types have the same size.
template <class A, class B, int N, class Index>
inline void load_pair(Vector<A, N>& evens, Vector<B, N>& odds, const void* base, Index offset) {
  using Both = Vector<A, 2 * N>;
  const WordsOf<Both> words =
      *reinterpret_cast<const WordsOf<Both>*>(static_cast<const A*>(base) + offset);
  const Both both = bitcast<Both>(words);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    evens.lanes[i] = both.lanes[2 * i];
    odds.lanes[i] = bitcast<B>(both.lanes[2 * i + 1]);
  }
}

template <class A, class B, int N, class Index>
inline void store_pair(const Vector<A, N>& evens, const Vector<B, N>& odds, void* base,
                       Index offset) {
  using Both = Vector<A, 2 * N>;
  Both both;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    both.lanes[2 * i] = evens.lanes[i];
    both.lanes[2 * i + 1] = bitcast<A>(odds.lanes[i]);
  }
  store_whole(both, static_cast<A*>(base) + offset);
}

template <Access access, class T, int N, class Index>
inline void load(Vector<T, N>& to, const void* base, Index offset, Index step) {
  const T* first = static_cast<const T*>(base) + offset;
  if (access == packed) {
    to = *reinterpret_cast<const Vector<T, N>*>(first);
    return;
  }
  if constexpr (access == even || access == odd) {
    Vector<T, N> others;
    return load_pair(access == even ? to : others, access == even ? others : to, first,
                     access == even ? 0 : -1);
  }
#pragma unroll
  for (int i = 0; i < N; ++i) to.lanes[i] = first[access == repeated ? 0 : i * step];
}

template <Access access, class T, int N, class Index>
inline void store(const Vector<T, N>& from, void* base, Index offset, Index step) {
  T* first = static_cast<T*>(base) + offset;
  if (access == packed) return store_whole(from, first);
#pragma unroll
  for (int i = 0; i < N; ++i) first[i * step] = from.lanes[i];
}

// Nested loops over several operands, laid out as `Arguments::add_loop` writes them.
template <int Rank, int Operands>
struct Loop {
  struct Axis {
    int64 size;
    // Division by `size` of a 31-bit number, as a multiplication and a shift.
    uint32 magic, shift;
    int64 strides[Operands];

    int32 divide(int32 n) const { return (__umulhi(n, magic) + uint32(n)) >> shift; }
    int64 divide(int64 n) const { return uint64(n) / uint64(size); }
  };

  // Adds each operand's offset at the given step of the loop.
  template <class Index>
  void advance(Index (&offsets)[Operands], Index position) const {
#pragma unroll
    for (int axis = Rank - 1; axis >= 0; --axis) {
      const Index outer = axis > 0 ? axes[axis].divide(position) : 0;
      const Index steps = position - outer * Index(axes[axis].size);
#pragma unroll
      for (int i = 0; i < Operands; ++i) offsets[i] += steps * Index(axes[axis].strides[i]);
      position = outer;
    }
  }

  int64 count;
  Axis axes[Rank];
};
