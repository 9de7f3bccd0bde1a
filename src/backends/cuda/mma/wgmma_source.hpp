// Generates the wrappers of Hopper's wgmma instruction, whose text names every register and so
// cannot be a template. They are static members of a kernel's `Config`, and take A either by a
// descriptor of shared memory or in registers:
//
//     wgmma<AIsMMajor, BIsNMajor, Selector = 0>(acc, uint64 a, uint64 b, accumulates, metadata = 0)
//     wgmma<BIsNMajor>(acc, const uint32 (&a)[4], uint64 b, accumulates)

#pragma once

#include "backends/cuda/codegen/kernel_spec.hpp"

namespace plait::detail::cuda {

/// One form of the instruction, on 16-bit floats, FP8 or `int8`.
struct WgmmaForm {
  DType a;
  DType b;
  int n;
  bool is_sparse = false;
  bool a_in_registers = false;
};

/// Adds HAS_WGMMA and, if that is true, the wrapper for one form.
void add_wgmma(KernelSpec& kernel, bool has_wgmma, const WgmmaForm& form);
/// Adds HAS_WGMMA, which is true for `float16` and `bfloat16` on Hopper. If so, it adds both dense
/// wrappers for an N of 32, 64, 128 and 256.
void add_wgmma(KernelSpec& kernel, bool is_hopper, DType element);

}  // namespace plait::detail::cuda
