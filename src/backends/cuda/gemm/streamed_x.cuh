// The two ways in which `streaming_gemv.cuh` brings a problem's row of x into shared memory. Each
// hands `Panels::store_x` eight columns at a time, and zeros up to `padded`.

#pragma once

#include "backends/cuda/gemm/streaming_gemv_params.hpp"
#include "backends/cuda/rows/map_rows.cuh"

namespace plait::kernels {

inline int64 offset_of_row(const StreamingGemvOperands& gemv, int problem) {
  return problem / gemv.slots * gemv.token_stride + problem % gemv.slots * gemv.slot_stride;
}

// An earlier kernel has stored x.
template <class Config>
class StoredX {
 public:
  using Params = StreamingGemvParams<typename Config::Epilogue>;

  StoredX(const Params& params, int problem, bool /*is_first_block*/)
      : row_(static_cast<const Element*>(params.gemv.x) + offset_of_row(params.gemv, problem)),
        width_(params.gemv.weight.in) {}

  template <class Panels, class Then>
  void copy_to(const Panels& panels, int padded, Then after_loads) const {
    using Eight = Vector<Element, 8>;
    constexpr int unroll = 4, stride = 8 * 32 * Config::WARPS;
    for (int first = 8 * threadIdx.x; first < padded; first += unroll * stride) {
      WordsOf<Eight> own[unroll] = {};
#pragma unroll
      for (int i = 0; i < unroll; ++i) {
        if (first + i * stride < width_)
          own[i] = *reinterpret_cast<const WordsOf<Eight>*>(row_ + first + i * stride);
      }
      after_loads();
#pragma unroll
      for (int i = 0; i < unroll; ++i) {
        if (first + i * stride >= padded) break;
        panels.store_x(first + i * stride, bitcast<Eight>(own[i]));
      }
    }
  }

 private:
  using Element = typename Config::ElementX;

  const Element* const row_;
  const int width_;
};

// Every block runs a row map, the *prologue*, and a problem's first block also stores its outputs.
// `Config` has what `map_rows.cuh` lists, for one row group of eight lanes that holds the row, and
// `x_among(outputs)`.
template <class Config>
class ComputedX {
  using Rows = MapRowsKernel<Config>;
  using Program = typename Rows::Program;
  using Span = typename Rows::Span;

 public:
  using Params = PrologueGemvParams<typename Config::Epilogue, typename Rows::Params>;

  // This may run before the inputs are ready. It spares a norm's weight the latency of memory.
  ComputedX(const Params& params, int problem, bool is_first_block)
      : task_(params.prologue, int(offset_of_row(params.gemv, problem)) / params.gemv.weight.in) {
    task_.exists = is_first_block;
#pragma unroll
    for (int i = 0; i < Rows::VECTORS; ++i) {
      if (is_first_block) Program::prefetch_own(task_.start, task_.valid_column(Span(), i));
    }
  }

  template <class Panels, class Then>
  void copy_to(const Panels& panels, int padded, Then after_loads) const {
    typename Rows::Loaded loaded;
    loaded.load(task_);
    after_loads();
    typename Rows::Row row;
    typename Rows::ColumnSums none{};
    Rows::run_passes(task_, loaded, row, none, 0);
#pragma unroll
    for (int i = 0; i < Rows::VECTORS; ++i) {
      const int column = Span().column(i);
      if (column >= padded) break;
      typename Rows::Outputs outputs;
      recompute(outputs, row, loaded.elements[i], column);
      using Eight = Vector<typename Config::ElementX, 8>;
      const auto words = bitcast<WordsOf<Eight>>(Config::x_among(outputs));
      panels.store_x(column, bitcast<Eight>(task_.has(Span(), i) ? words : WordsOf<Eight>{}));
    }
  }

 private:
  // Any pass may be the one that gives x. The compiler merges that one with its first run.
  template <int P = 0>
  static void recompute(typename Rows::Outputs& outputs, const typename Rows::Row& row,
                        const typename Rows::Inputs& inputs, int column) {
    typename Rows::Row unchanged = row;
    Program::compute(RowPass<P>(), unchanged, outputs, inputs, column, false);
    if constexpr (P + 1 < Rows::PASSES) recompute<P + 1>(outputs, row, inputs, column);
  }

  typename Rows::Task task_;
};

}  // namespace plait::kernels
