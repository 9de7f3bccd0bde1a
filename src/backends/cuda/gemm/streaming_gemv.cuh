// Multiplies single rows by a weight on the tensor cores: the kernel of decoding, whose time goes
// into reading the weight and into the gaps between kernels.
//
// A block takes some neighbouring *strips* of 16 rows, and keeps x in shared memory. Its warps
// share out the strips' *panels* evenly, as in Stream-K, and each streams its own through a ring of
// STAGES buffers, so no warp waits for another. Their partial sums meet in shared memory at the
// end. The rings of a constant weight fill while the kernels before are still running.
//
// `Config` has what `fused_epilogue.cuh` lists, with a program of one lane, and:
//   IS_PACKED      whether it also has what `packed_panels.cuh` lists, or `dense_panels.cuh`
//   ElementX       the type of x
//   WARPS, STAGES  the warps of a block, and the panels that each has under way
//   AHEAD          how many of those it has under way while earlier kernels run
//   USES_TMA       whether the panels come by TMA, which only a packed weight's can
//   IS_ROUTED      see `streaming_gemv_params.hpp`

#pragma once

#include "backends/cuda/codegen/fault.cuh"
#include "backends/cuda/gemm/dense_panels.cuh"
#include "backends/cuda/gemm/fused_epilogue.cuh"
#include "backends/cuda/gemm/streamed_x.cuh"
#include "backends/cuda/packed/packed_panels.cuh"

namespace plait::kernels {

template <class Config, bool IsPacked = Config::IS_PACKED>
struct PanelsOf {
  using Type = PackedPanels<Config>;
};
template <class Config>
struct PanelsOf<Config, false> {
  using Type = DensePanels<Config>;
};

template <class Config, class X>
class StreamingGemv {
 public:
  using Params = typename X::Params;
  // The last warp only tells the others when the earlier kernels have ended.
  static constexpr int THREADS = 32 * Config::WARPS + 32, MIN_BLOCKS = 1;

  static void run(const Params& params, BlockIndex block, uint8* shared) {
    // The rings, their mbarriers, the last warp's, x, and the partial sums. `streaming_gemv.cpp`
    // computes the size.
    const uint32 mbarriers = shared_address(shared) + WARPS * STAGES * Panels::BYTES;
    const uint32 is_ready = mbarriers + WARPS * STAGES * 8;
    uint8* x = shared + WARPS * STAGES * (Panels::BYTES + 8) + 16;
    const StreamingGemvOperands& gemv = params.gemv;
    const int padded = (gemv.weight.in + 255) / 256 * 256;
    float* partials = reinterpret_cast<float*>(x + (Config::IS_PACKED ? 3 : 2) * padded);

    if (threadIdx.x < WARPS * STAGES)
      mbarrier_init(mbarriers + 8 * threadIdx.x, Config::USES_TMA ? 1 : 32);
    if (threadIdx.x == 0) mbarrier_init(is_ready, 32);
    fence_async_proxy<Config::USES_TMA>();
    __syncthreads();
    if (threadIdx.x >= WORKERS) {
      wait_for_earlier_kernels();
      return mbarrier_arrive(is_ready);
    }

    const Share share(gemv, block);
    const X row(params, share.problem, share.first_strip == 0);
    const bool starts_early = !Config::IS_ROUTED && gemv.weight.is_constant;
    if (!starts_early) wait_for_earlier_kernels();
    const int expert =
        Config::IS_ROUTED ? gemv.faults.resolve(gemv.ids[share.problem], gemv.experts) : 0;
    Ring ring(gemv.weight, share, expert, shared, mbarriers);
    if (starts_early) {
      ring.fill_slowly_until(is_ready);
      wait_for_earlier_kernels();
    }

    const FusedEpilogue<Config> epilogue(params.epilogue);
    const int first = share.first_strip * strip_rows;
    const int columns = min(share.strips * strip_rows, gemv.weight.out - first);
    auto offsets = epilogue.at(expert, share.problem, first + min(int(threadIdx.x), columns - 1));
    auto inputs = epilogue.prefetch(offsets);
    Panels panels(x, padded);
    row.copy_to(panels, padded, [&] { ring.fill(); });
    __syncthreads();
    multiply(gemv.weight, share, ring, panels, partials);
    __syncthreads();
    for (int column = threadIdx.x; column < columns;) {
      epilogue.evaluate_and_store(inputs, {total(gemv.weight, share, partials, column)}, offsets);
      if ((column += WORKERS) >= columns) break;
      offsets = epilogue.at(expert, share.problem, first + column);
      inputs = epilogue.prefetch(offsets);
    }
  }

 private:
  using Panels = typename PanelsOf<Config>::Type;
  static constexpr int WARPS = Config::WARPS, STAGES = Config::STAGES, WORKERS = 32 * WARPS;

  // The block's strips, and this warp's range of their panels.
  struct Share {
    // Problems vary fastest, so that rows with the same matrix read its strips at the same time.
    Share(const StreamingGemvOperands& gemv, BlockIndex block) : problem(block.x % gemv.problems) {
      const int part = block.x / gemv.problems;
      first_strip = part * gemv.strips_per_block + min(part, gemv.longer_blocks);
      strips = gemv.strips_per_block + (part < gemv.longer_blocks);
      const int all = strips * gemv.weight.panels;
      per_warp = (all + WARPS - 1) / WARPS;
      warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
      count = max(min(per_warp, all - warp * per_warp), 0);
      strip = uint32(warp * per_warp) / gemv.weight.panels;
      panel = warp * per_warp - strip * gemv.weight.panels;
    }

    int problem, first_strip, strips, per_warp;
    // The warp's first strip among the block's, its first panel in that, and its number of panels.
    int warp, strip, panel, count;
  };

  // A warp's panels, from when they are requested until it has multiplied them. Each signals an
  // mbarrier.
  class Ring {
   public:
    // Requests enough panels to keep memory busy.
    Ring(const StreamedMatrix& weight, const Share& share, int expert, uint8* shared,
         uint32 mbarriers)
        : cursor_(weight, expert, share.first_strip + share.strip, share.panel),
          buffers_(shared + share.warp * STAGES * Panels::BYTES),
          mbarriers_(mbarriers + share.warp * STAGES * 8),
          unrequested_(share.count) {
#pragma unroll 1
      while (filled_ < min(Config::AHEAD, STAGES)) request(filled_++);
    }

    // Requests a panel as each arrives. A burst would queue in front of the running kernels' loads,
    // and of x.
    void fill_slowly_until(uint32 is_ready) {
      while (filled_ < STAGES && unrequested_ > 0 && !__any_sync(~0U, mbarrier_test(is_ready, 0))) {
        if (__all_sync(~0U, mbarrier_test(mbarriers_ + 8 * (filled_ - Config::AHEAD), 0)))
          request(filled_++);
        else
          __nanosleep(32);
      }
    }

    void fill() {
#pragma unroll 1
      while (filled_ < STAGES) request(filled_++);
    }

    const uint8* front() const {
      mbarrier_wait(mbarriers_ + 8 * oldest_, phase_);
      return buffers_ + oldest_ * Panels::BYTES;
    }

    void pop() {
      __syncwarp();
      request(oldest_);
      if (++oldest_ == STAGES) oldest_ = 0, phase_ ^= 1;
    }

   private:
    void request(int stage) {
      if (unrequested_-- > 0)
        cursor_.load_next(shared_address(buffers_) + stage * Panels::BYTES, mbarriers_ + 8 * stage,
                          evict_first_policy());
    }

    typename Panels::Cursor cursor_;
    uint8* const buffers_;
    const uint32 mbarriers_;
    int unrequested_, filled_ = 0, oldest_ = 0, phase_ = 0;
  };

  // A warp's strips follow those of the warp before, so each pair of the two has a place of its
  // own.
  static int place_of_partial(int warp, int strip, int row) {
    return (warp + strip) * strip_rows + row;
  }

  static void multiply(const StreamedMatrix& weight, const Share& share, Ring& ring, Panels& panels,
                       float* partials) {
    for (int left = share.count, strip = share.strip, panel = share.panel; left > 0;
         ++strip, panel = 0) {
      const int end = min(panel + left, weight.panels);
      left -= end - panel;
#pragma unroll 1
      for (; panel < end; ++panel, ring.pop())
        panels.multiply(ring.front(), panel * Panels::COLUMNS, weight.in);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const float sum = panels.take_sum(row);
        if (threadIdx.x % 4 == 0)
          partials[place_of_partial(share.warp, strip, threadIdx.x % 32 / 4 + 8 * row)] = sum;
      }
    }
  }

  static float total(const StreamedMatrix& weight, const Share& share, const float* partials,
                     int column) {
    const int strip = column / strip_rows, first_panel = strip * weight.panels;
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) {
      const int begin = warp * share.per_warp;
      if (begin < first_panel + weight.panels && begin + share.per_warp > first_panel)
        sum += partials[place_of_partial(warp, strip, column % strip_rows)];
    }
    return sum;
  }
};

template <class Config>
using StreamingGemvKernel = StreamingGemv<Config, StoredX<Config>>;
template <class Config>
using PrologueGemvKernel = StreamingGemv<Config, ComputedX<Config>>;

}  // namespace plait::kernels
