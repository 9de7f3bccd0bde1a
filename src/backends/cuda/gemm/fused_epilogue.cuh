// Runs the generated elementwise program that is fused after a GEMM or a GEMV, on a vector of
// neighbouring columns. The program's first input is the accumulators.
//
// `Config` has:
//   Accumulator  the type of that input
//   Epilogue     the program, from `KernelSpec::with_program`
//   ZERO_ROW_STRIDES, ZERO_COLUMN_STRIDES, UNIT_COLUMN_STRIDES
//                a bit for each operand that is known to have that stride

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/gemm/epilogue_params.hpp"

namespace plait::kernels {

template <class Config>
class FusedEpilogue {
 public:
  using Program = typename Config::Epilogue;
  using Inputs = typename Program::Inputs;
  using Outputs = typename Program::Outputs;
  using Accumulators = Vector<typename Config::Accumulator, Program::LANES>;

  // Where one vector lies in each operand.
  struct Offsets {
    typename Program::Index of_operand[Program::OPERANDS];
  };

  // The inputs as plain words. The compiler does not unpack these, and so does not wait for their
  // loads, until they are used.
  struct Prefetched {
    uint32 words[sizeof(Inputs) / 4];
  };

  explicit FusedEpilogue(const EpilogueParams<Program>& params) : params_(params) {}

  Offsets at(int batch, int row, int column) const {
    using Index = typename Program::Index;
    Offsets offsets;
#pragma unroll
    for (int i = 0; i < Program::OPERANDS; ++i) {
      const auto has = [&](int bits) { return i < 31 && bits >> i & 1; };
      const Index row_stride = has(Config::ZERO_ROW_STRIDES) ? 0 : params_.row_strides[i];
      const Index column_stride = has(Config::ZERO_COLUMN_STRIDES) ? 0
                                  : has(Config::UNIT_COLUMN_STRIDES)
                                      ? 1
                                      : params_.operands.lane_steps[i];
      offsets.of_operand[i] =
          batch * Index(params_.batch_strides[i]) + row * row_stride + column * column_stride;
    }
    return offsets;
  }

  // Starts to load every input that the kernel does not supply itself.
  Prefetched prefetch(const Offsets& offsets) const {
    Inputs inputs = {};
    Program::load_inputs(inputs, params_.operands, offsets.of_operand);
    return bitcast<Prefetched>(inputs);
  }

  Outputs evaluate(Inputs inputs, const Accumulators& acc) const {
    // A program that only copies declares its input as integers.
    inputs.x0 = bitcast<decltype(inputs.x0)>(acc);
    Outputs outputs;
    Program::compute(outputs, inputs, params_.operands);
    return outputs;
  }

  void evaluate_and_store(const Prefetched& inputs, const Accumulators& acc,
                          const Offsets& offsets) const {
    Program::store_outputs(evaluate(bitcast<Inputs>(inputs), acc), params_.operands,
                           offsets.of_operand);
  }

 private:
  const EpilogueParams<Program>& params_;
};

}  // namespace plait::kernels
