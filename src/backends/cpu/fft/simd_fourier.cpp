// The mixed-radix Cooley-Tukey FFT, by decimation in frequency, vectorized across transforms: each
// lane of a vector holds a different line.

#include "backends/cpu/fft/simd_fourier.hpp"

#include <algorithm>
#include <numbers>

#include "backends/cpu/runtime/scratch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/fft/simd_fourier.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/simd/simd_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

/// One term of each line.
template <class T>
struct Term {
  Vec<T> re;
  Vec<T> im;

  HWY_INLINE Term operator+(Term other) const { return {re + other.re, im + other.im}; }
  HWY_INLINE Term operator-(Term other) const { return {re - other.re, im - other.im}; }
  HWY_INLINE Term operator*(T factor) const { return {re * splat(factor), im * splat(factor)}; }
  HWY_INLINE Term operator*(Term w) const {
    return {hn::MulSub(re, w.re, im * w.im), hn::MulAdd(re, w.im, im * w.re)};
  }
  HWY_INLINE Term operator*(const std::complex<T>& w) const {
    return *this * Term{splat(w.real()), splat(w.imag())};
  }
  HWY_INLINE Term plus(Term other, T factor) const {
    return {hn::MulAdd(other.re, splat(factor), re), hn::MulAdd(other.im, splat(factor), im)};
  }
  /// Times -i.
  HWY_INLINE Term times_minus_i() const { return {im, hn::Neg(re)}; }
  HWY_INLINE Term conjugate() const { return {re, hn::Neg(im)}; }
  /// Swapping the real and imaginary parts before and after the forward transform gives the
  /// inverse.
  HWY_INLINE Term swapped_if(bool swaps) const { return swaps ? Term{im, re} : *this; }
};

/// Computes a butterfly of `radix` terms in place. `Radix` is the same number, or 0 if it is known
/// only at run time.
template <int Radix, class T>
HWY_INLINE void butterfly(Term<T>* x, int64_t radix, const std::complex<T>* roots) {
  if constexpr (Radix == 2 || Radix == 4 || Radix == 8) {
    constexpr int half = Radix / 2;
    Term<T> even[half];
    Term<T> odd[half];
    for (int j = 0; j < half; ++j) {
      even[j] = x[j] + x[j + half];
      odd[j] = x[j] - x[j + half];
      if (4 * j >= Radix) odd[j] = odd[j].times_minus_i();
      if (Radix == 8 && j % 2 == 1)
        odd[j] = (odd[j] + odd[j].times_minus_i()) * (std::numbers::sqrt2_v<T> / 2);
    }
    if constexpr (half > 1) {
      butterfly<half>(even, half, roots);
      butterfly<half>(odd, half, roots);
    }
    for (int64_t k = 0; k < half; ++k) {
      x[2 * k] = even[k];
      x[2 * k + 1] = odd[k];
    }
  } else {
    // Terms j and -j share their cosines and sines, and so do results k and -k.
    constexpr int64_t most = (Radix > 0 ? Radix : largest_direct_radix) / 2 + 1;
    Term<T> sums[most];
    Term<T> differences[most];
    const Term<T> first = x[0];
    for (int64_t j = 1; j <= radix / 2; ++j) {
      sums[j] = x[j] + x[radix - j];
      differences[j] = x[radix - j] - x[j];
      x[0] = x[0] + sums[j];
    }
    HWY_UNROLL(3)
    for (int64_t k = 1; k <= radix / 2; ++k) {
      Term<T> cosines = first.plus(sums[1], roots[k].real());
      Term<T> sines = differences[1] * roots[k].imag();
      for (int64_t j = 2, power = k; j <= radix / 2; ++j) {
        power += power + k < radix ? k : k - radix;
        cosines = cosines.plus(sums[j], roots[power].real());
        sines = sines.plus(differences[j], roots[power].imag());
      }
      x[k] = cosines + sines.times_minus_i();
      x[radix - k] = cosines - sines.times_minus_i();
    }
  }
}

/// A stage on each of the shorter lines that `count` terms hold.
template <int Radix, class T>
void run_stage(const typename FftPlan<T>::Stage& stage, Term<T>* terms, int64_t count) {
  const int64_t radix = Radix > 0 ? Radix : stage.radix;
  const int64_t span = stage.span;
  const std::complex<T>* roots = stage.roots.data();
  const std::complex<T>* all_twiddles = stage.twiddles.data();
  for (Term<T>* line = terms; line != terms + count; line += radix * span) {
    for (int64_t i = 0; i < span; ++i) {
      Term<T> x[Radix > 0 ? Radix : largest_direct_radix];
      for (int64_t j = 0; j < radix; ++j) x[j] = line[i + j * span];
      butterfly<Radix>(x, radix, roots);
      if (i > 0) {
        const std::complex<T>* twiddles = all_twiddles + i * (radix - 1);
        for (int64_t j = 1; j < radix; ++j) x[j] = x[j] * twiddles[j - 1];
      }
      for (int64_t j = 0; j < radix; ++j) line[i + j * span] = x[j];
    }
  }
}

template <class T>
void run_stages(const FftPlan<T>& plan, std::size_t first, Term<T>* terms, int64_t count,
                Term<T>* spare);

/// The same as `run_stage`, where each butterfly is a convolution between two products with a
/// chirp.
template <class T>
void convolve_stage(const typename FftPlan<T>::Stage& stage, Term<T>* terms, int64_t count,
                    Term<T>* spare) {
  const FftPlan<T>& padded = *stage.padded;
  const int64_t radix = stage.radix, span = stage.span, length = padded.length;
  Term<T>*signal = spare, *product = spare + length;
  for (Term<T>* line = terms; line != terms + count; line += radix * span) {
    for (int64_t i = 0; i < span; ++i) {
      for (int64_t j = 0; j < radix; ++j) signal[j] = line[i + j * span] * stage.roots[j];
      for (int64_t j = radix; j < length; ++j) signal[j] = {splat(T{0}), splat(T{0})};
      run_stages<T>(padded, 0, signal, length, nullptr);
      for (int64_t k = 0; k < length; ++k)
        product[k] = (signal[padded.digit_reversal[k]] * stage.filter[k]).swapped_if(true);
      run_stages<T>(padded, 0, product, length, nullptr);
      for (int64_t j = 0; j < radix; ++j) {
        const Term<T> x = product[padded.digit_reversal[j]].swapped_if(true) * stage.roots[j];
        line[i + j * span] = i > 0 && j > 0 ? x * stage.twiddles[i * (radix - 1) + j - 1] : x;
      }
    }
  }
}

/// Recurses depth first until a line fits in the L1 cache.
template <class T>
void run_stages(const FftPlan<T>& plan, std::size_t first, Term<T>* terms, int64_t count,
                Term<T>* spare) {
  for (std::size_t at = first; at < plan.stages.size(); ++at) {
    const auto& stage = plan.stages[at];
    const int64_t radix = stage.radix;
    const auto run = radix == 8   ? run_stage<8, T>
                     : radix == 4 ? run_stage<4, T>
                     : radix == 2 ? run_stage<2, T>
                     : radix == 3 ? run_stage<3, T>
                     : radix == 5 ? run_stage<5, T>
                     : radix == 7 ? run_stage<7, T>
                                  : run_stage<0, T>;
    stage.padded ? convolve_stage(stage, terms, count, spare) : run(stage, terms, count);
    if (count * sizeof(Term<T>) > 24 * 1024) {
      for (int64_t j = 0; j < radix; ++j)
        run_stages(plan, at + 1, terms + j * stage.span, stage.span, spare);
      return;
    }
  }
}

/// The first `length` terms of the block's lines. Spare lanes are zero.
template <class T>
HWY_INLINE void load(const LineBlock<T>& block, int64_t length, bool swaps, Term<T>* terms) {
  const Tag<T> d;
  constexpr int64_t half = lanes<T> / 2;
  const auto [data, line_step, term_step] = block.from;
  const int64_t count = block.count;
  int64_t k = 0;
  if (term_step == 2) {
    for (; k + half <= length; k += half) {
      Vec<T> square[lanes<T>];
      for (int64_t i = 0; i < lanes<T>; ++i)
        square[i] = i < count ? hn::LoadU(d, data + i * line_step + 2 * k) : hn::Zero(d);
      transpose_square(d, square);
      for (int64_t j = 0; j < half; ++j)
        terms[k + j] = Term<T>{square[2 * j], square[2 * j + 1]}.swapped_if(swaps);
    }
  }
  for (; k < length; ++k) {
    const T* pairs = data + k * term_step;
    T gathered[2 * lanes<T>];
    if (line_step != 2 || count < lanes<T>) {
      std::fill_n(gathered, 2 * lanes<T>, 0);
      for (int64_t i = 0; i < count; ++i) std::copy_n(pairs + i * line_step, 2, gathered + 2 * i);
      pairs = gathered;
    }
    Term<T> term;
    hn::LoadInterleaved2(d, pairs, term.re, term.im);
    terms[k] = term.swapped_if(swaps);
  }
}

/// Stores `term_at(k)`, scaled, for each k below `length`.
template <class T, class TermAt>
HWY_INLINE void store(const LineBlock<T>& block, int64_t length, const TermAt& term_at) {
  const Tag<T> d;
  constexpr int64_t half = lanes<T> / 2;
  const auto [data, line_step, term_step] = block.to;
  const int64_t count = block.count;
  const T scale = block.scale;
  const bool swaps = block.is_backward;
  int64_t k = 0;
  if (term_step == 2) {
    for (; k + half <= length; k += half) {
      Vec<T> square[lanes<T>];
      for (int64_t j = 0; j < half; ++j) {
        const Term<T> term = (term_at(k + j) * scale).swapped_if(swaps);
        square[2 * j] = term.re;
        square[2 * j + 1] = term.im;
      }
      transpose_square(d, square);
      for (int64_t i = 0; i < lanes<T>; ++i) {
        if (i < count) hn::StoreU(square[i], d, data + i * line_step + 2 * k);
      }
    }
  }
  for (; k < length; ++k) {
    const Term<T> term = (term_at(k) * scale).swapped_if(swaps);
    T* pairs = data + k * term_step;
    if (line_step == 2 && count == lanes<T>) {
      hn::StoreInterleaved2(term.re, term.im, d, pairs);
    } else {
      T scattered[2 * lanes<T>];
      hn::StoreInterleaved2(term.re, term.im, d, scattered);
      for (int64_t i = 0; i < count; ++i) std::copy_n(scattered + 2 * i, 2, pairs + i * line_step);
    }
  }
}

// A real signal is transformed as one of half its length, with the odd samples as imaginary parts.
// Terms k and n - k of that spectrum and of its own are then a butterfly apart.

template <class T>
void split_spectrum(const FftPlan<T>& plan, Term<T>* terms) {
  const int64_t n = plan.length;
  terms[n] = {terms[0].re - terms[0].im, splat(T{0})};
  terms[0] = {terms[0].re + terms[0].im, splat(T{0})};
  for (int64_t k = 1; 2 * k <= n; ++k) {
    Term<T>& low = terms[plan.digit_reversal[k]];
    Term<T>& high = terms[plan.digit_reversal[n - k]];
    const Term<T> even = (low + high.conjugate()) * T{0.5};
    const Term<T> odd = (low - high.conjugate()).times_minus_i() * plan.half_roots[k] * T{0.5};
    low = even + odd;
    high = (even - odd).conjugate();
  }
}

/// The result is swapped, for the backward transform.
template <class T>
void join_spectrum(const FftPlan<T>& plan, Term<T>* terms) {
  const int64_t n = plan.length;
  terms[0] = {terms[0].re - terms[n].re, terms[0].re + terms[n].re};
  for (int64_t k = 1; 2 * k <= n; ++k) {
    const Term<T> even = terms[k] + terms[n - k].conjugate();
    const Term<T> odd =
        (terms[n - k].conjugate() - terms[k]).times_minus_i() * conj(plan.half_roots[k]);
    terms[k] = (even + odd).swapped_if(true);
    terms[n - k] = (even - odd).conjugate().swapped_if(true);
  }
}

template <class T>
void transform(const LineBlock<T>& block) {
  const FftPlan<T>& plan = *block.plan;
  const int64_t n = plan.length;
  const bool to_real = block.is_real && block.is_backward;
  const bool from_real = block.is_real && !block.is_backward;
  auto* terms =
      reinterpret_cast<Term<T>*>(thread_scratch((n + 1 + plan.spare_terms) * sizeof(Term<T>)));
  load(block, to_real ? n + 1 : n, block.is_backward && !to_real, terms);
  if (to_real) join_spectrum(plan, terms);
  run_stages(plan, 0, terms, n, terms + n + 1);
  if (from_real) split_spectrum(plan, terms);
  const std::int32_t* digit_reversal = plan.digit_reversal.data();
  const std::complex<T>* shared = block.block_twiddles;
  const T* own = block.lane_twiddles;
  store(block, from_real ? n + 1 : n, [=](int64_t k) PLAIT_LANES {
    if (shared == nullptr) return terms[digit_reversal[k]];
    const Term<T> twiddles{hn::LoadU(Tag<T>(), own + 2 * k * lanes<T>),
                           hn::LoadU(Tag<T>(), own + (2 * k + 1) * lanes<T>)};
    return terms[digit_reversal[k]] * (twiddles * shared[k]);
  });
}

}  // namespace

int64_t count_lanes(DType real) { return real == float32 ? lanes<float> : lanes<double>; }
void transform_floats(const LineBlock<float>& block) { transform(block); }
void transform_doubles(const LineBlock<double>& block) { transform(block); }

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(count_lanes);
HWY_EXPORT(transform_floats);
HWY_EXPORT(transform_doubles);

std::int64_t fourier_lanes(DType real) { return HWY_DYNAMIC_DISPATCH(count_lanes)(real); }
void transform_block(const LineBlock<float>& block) {
  HWY_DYNAMIC_DISPATCH(transform_floats)(block);
}
void transform_block(const LineBlock<double>& block) {
  HWY_DYNAMIC_DISPATCH(transform_doubles)(block);
}

}  // namespace plait::detail::cpu
#endif
