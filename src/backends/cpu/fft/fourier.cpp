// FFT plans, and the division of transforms among threads. A long transform uses Bailey's four-step
// algorithm.

#include "primitives/fourier.hpp"

#include <numbers>

#include "backends/cpu/fft/simd_fourier.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "core/lru_cache.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

using std::int64_t;

/// A block of longer lines would not stay in the L2 cache.
constexpr int64_t longest_line = 4096;
constexpr std::size_t kept_plans = 32;

/// exp(-2 pi i k / n), from a wider type, and exact at quarter turns.
template <class T>
std::complex<T> root_of_unity(int64_t k, int64_t n) {
  using Wide = std::conditional_t<std::is_same_v<T, float>, double, long double>;
  const int64_t quarters = (4 * k + n / 2) / n;
  const Wide angle = std::numbers::pi_v<Wide> / 2 * (static_cast<Wide>(quarters * n - 4 * k) / n);
  std::complex<T> root(std::polar<Wide>(1, angle));
  for (int64_t i = 0; i < quarters % 4; ++i) root = {root.imag(), -root.real()};
  return root;
}

template <class T>
FftPlan<T> plan_lines(int64_t n, bool is_real = false);

template <class T>
void plan_convolution(typename FftPlan<T>::Stage& stage) {
  const int64_t radix = stage.radix;
  int64_t length = 2 * radix - 1;
  while (element_count(radices_of(length, 2, 5)) != length) ++length;
  stage.padded = std::make_shared<FftPlan<T>>(plan_lines<T>(length));
  stage.filter.resize(length);
  for (int64_t j = 0; j < radix; ++j) {
    stage.roots.push_back(root_of_unity<T>(j * j % (2 * radix), 2 * radix));
    stage.filter[j] = stage.filter[(length - j) % length] = conj(stage.roots[j]);
  }
  const Lines<T> filter{reinterpret_cast<T*>(stage.filter.data()), 0, 2};
  transform_block(LineBlock<T>{stage.padded.get(), filter, filter, 1, false, false,
                               1 / static_cast<T>(length)});
}

template <class T>
FftPlan<T> plan_lines(int64_t n, bool is_real) {
  FftPlan<T> plan{n, {}, {0}, {}};
  int64_t length = n;
  for (const int64_t radix : radices_of(n, 8, n)) {
    typename FftPlan<T>::Stage stage{radix, length / radix, {}, {}, {}, {}};
    for (int64_t i = 0; i < stage.span; ++i) {
      for (int64_t j = 1; j < radix; ++j) stage.twiddles.push_back(root_of_unity<T>(i * j, length));
    }
    if (radix > largest_direct_radix) {
      plan_convolution<T>(stage);
      plan.spare_terms = std::max(plan.spare_terms, 2 * stage.padded->length);
    } else {
      for (int64_t j = 0; j < radix; ++j) stage.roots.push_back(root_of_unity<T>(j, radix));
    }
    const int64_t known = n / length;
    for (int64_t k = known; k < known * radix; ++k)
      plan.digit_reversal.push_back(
          static_cast<std::int32_t>(plan.digit_reversal[k - known] + stage.span));
    length = stage.span;
    plan.stages.push_back(std::move(stage));
  }
  plan.digit_reversal.push_back(static_cast<std::int32_t>(n));
  for (int64_t k = 0; is_real && 2 * k <= n; ++k)
    plan.half_roots.push_back(root_of_unity<T>(k, 2 * n));
  return plan;
}

/// The four-step FFT treats one line as a matrix: it transforms the columns, multiplies by twiddle
/// factors, transposes, and transforms the columns again.
template <class T>
struct FourStepPlan {
  /// The divisor of n that is nearest below its square root, in whole vectors if one is near.
  static int64_t rows_for(int64_t n, int64_t lanes) {
    int64_t rows = 1;
    int64_t whole = 0;
    for (int64_t divisor = 2; divisor * divisor <= n; ++divisor) {
      if (n % divisor != 0) continue;
      rows = divisor;
      if (divisor % lanes == 0 && n / divisor % lanes == 0) whole = divisor;
    }
    return 2 * whole >= rows ? whole : rows;
  }

  FourStepPlan(int64_t n, int64_t lanes)
      : first(plan_lines<T>(rows_for(n, lanes))), second(plan_lines<T>(n / first.length)) {
    const int64_t rows = first.length;
    lane_twiddles.resize(rows * 2 * lanes);
    for (int64_t k = 0; k < rows; ++k) {
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const std::complex<T> root = root_of_unity<T>(k * lane, n);
        lane_twiddles[2 * k * lanes + lane] = root.real();
        lane_twiddles[(2 * k + 1) * lanes + lane] = root.imag();
      }
    }
    for (int64_t column = 0; column < second.length; column += lanes) {
      for (int64_t k = 0; k < rows; ++k) block_twiddles.push_back(root_of_unity<T>(k * column, n));
    }
  }

  FftPlan<T> first;
  FftPlan<T> second;
  std::vector<T> lane_twiddles;
  std::vector<std::complex<T>> block_twiddles;
};

template <class T>
class FftRunner {
 public:
  FftRunner(const Fourier& what, const Array& input, const Array& output)
      : what_(what),
        from_(input.data<T>()),
        to_(output.data<T>()),
        outer_(input.shape[0]),
        n_(what.lengths[0]),
        inner_(input.shape[2]) {}

  void run() const {
    const bool has_idle_lanes = 4 * outer_ * inner_ <= lanes_ && n_ >= 256;
    if (!what_.is_real() && (n_ > longest_line || has_idle_lanes)) return run_four_step();
    static auto& plans = *new LruCache<FftPlan<T>>(kept_plans);
    const auto plan = plans.find({n_, what_.is_real()}, [&] {
      return std::make_shared<FftPlan<T>>(
          plan_lines<T>(what_.is_real() ? n_ / 2 : n_, what_.is_real()));
    });
    LineBlock<T> all = block_of(*plan, what_.scale);
    if (inner_ > 1) {
      all.from = {from_, 2, 2 * inner_};
      all.to = {to_, 2, 2 * inner_};
      return run_blocks(all, inner_, outer_, [&](int64_t i) { return 2 * i * n_ * inner_; });
    }
    const int64_t signal = what_.is_real() ? n_ : 2 * n_;
    const int64_t spectrum = what_.is_real() ? n_ + 2 : 2 * n_;
    all.from = {from_, all.is_backward ? spectrum : signal, 2};
    all.to = {to_, all.is_backward ? signal : spectrum, 2};
    run_blocks(all, outer_, 1, [](int64_t /*i*/) { return int64_t{0}; });
  }

 private:
  LineBlock<T> block_of(const FftPlan<T>& plan, double scale) const {
    return {&plan, {}, {}, 0, what_.is_backward(), what_.is_real(), static_cast<T>(scale)};
  }

  void run_four_step() const {
    static auto& plans = *new LruCache<FourStepPlan<T>>(kept_plans);
    const auto plan =
        plans.find({n_}, [&] { return std::make_shared<FourStepPlan<T>>(n_, lanes_); });
    const int64_t rows = plan->first.length;
    const int64_t columns = plan->second.length;
    const int64_t step = 2 * inner_;
    const auto start_of = [&](int64_t i) { return i / inner_ * n_ * step + i % inner_ * 2; };

    LineBlock<T> all = block_of(plan->first, 1);
    all.from = {from_, step, columns * step};
    all.to = {to_, rows * step, step};
    all.block_twiddles = plan->block_twiddles.data();
    all.lane_twiddles = plan->lane_twiddles.data();
    run_blocks(all, columns, outer_ * inner_, start_of);

    all = block_of(plan->second, what_.scale);
    all.from = all.to = {to_, step, rows * step};
    run_blocks(all, rows, outer_ * inner_, start_of);
  }

  /// Transforms `groups` of `lines` each. Group i is `start_of(i)` beyond where `all` points.
  template <class StartOf>
  void run_blocks(const LineBlock<T>& all, int64_t lines, int64_t groups,
                  const StartOf& start_of) const {
    const int64_t length = all.plan->length;
    const int64_t blocks = ceil_div(lines, lanes_);
    const int64_t grain = ceil_div(1 << 14, length * lanes_);
    parallel_ranges(groups * blocks, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t start = start_of(i / blocks);
        const int64_t line = i % blocks * lanes_;
        LineBlock<T> block = all;
        block.count = std::min(lanes_, lines - line);
        block.from.data += start + line * all.from.line_step;
        block.to.data += start + line * all.to.line_step;
        if (all.block_twiddles != nullptr) block.block_twiddles += i % blocks * length;
        transform_block(block);
      }
    });
  }

  const Fourier& what_;
  T* from_;
  T* to_;
  int64_t outer_;
  int64_t n_;
  int64_t inner_;
  int64_t lanes_ = fourier_lanes(dtype_of<T>);
};

struct CpuAxisTransform final : AxisTransform {
  int64_t largest_radix(int64_t n, int64_t lines) const override {
    // A convolution within a block pays if lines fill the lanes, and it stays in the cache.
    return lines >= 8 && n <= longest_line ? longest_line / 2 : largest_direct_radix;
  }
  bool takes_real(const Fourier& real) const override {
    return real.lengths[0] % 2 == 0 && real.lengths[0] <= 2 * longest_line;
  }
  void run(const Fourier& what, const Array& input, const Array& output) const override {
    if (real_type(input.dtype) == float32) return FftRunner<float>(what, input, output).run();
    FftRunner<double>(what, input, output).run();
  }
};

}  // namespace

void CpuBackend::fourier(const Fourier& what, const Array& input, const Array& output) {
  transform_by_axes(*this, CpuAxisTransform(), what, input, output);
}

}  // namespace plait::detail::cpu
