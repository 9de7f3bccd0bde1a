#pragma once

namespace plait::detail::cpu {

/// Instructions that come and go independently of Highway's targets, so kernels ask for them.
struct Extensions {
  /// Dot products of four bytes: VNNI at the width of the vectors in use, or Arm's SDOT.
  bool byte_dots = false;
  /// Arm's products of 2 × 8 by 8 × 2 bytes (i8mm). They are used only together with `byte_dots`.
  bool byte_matrices = false;
  /// AVX-512's dot products of two `bfloat16`. Only AMD's are faster than `float32`'s arithmetic.
  bool bfloat16_dots = false;
  /// Kernels ask `has_amx`, which also needs the system's consent.
  bool amx = false;
  /// AMX's instructions in plain C++, for tests.
  bool emulated_amx = false;
};

/// What the processor has, or those that `PLAIT_SIMD` names. The first call also holds Highway to
/// that setting's level, and throws `ValueError` if the processor lacks anything that it names.
const Extensions& extensions();

/// Whether the hardware's prefetchers read a plain stream at full speed, as AMD's do. Software's
/// then only keep memory busy during other work, and are best aimed a little ahead, into L1.
bool has_eager_prefetchers();

}  // namespace plait::detail::cpu
