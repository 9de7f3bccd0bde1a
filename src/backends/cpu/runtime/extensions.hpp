#pragma once

namespace plait::detail::cpu {

/// Instructions that come and go independently of Highway's targets, so kernels ask for them.
struct Extensions {
  /// Dot products of four bytes: VNNI at the width of the vectors in use, or Arm's SDOT.
  bool byte_dots = false;
};

/// What the processor has, or those that `PLAIT_SIMD` names. The first call also holds Highway to
/// that setting's level, and throws `ValueError` if the processor lacks anything that it names.
const Extensions& extensions();

}  // namespace plait::detail::cpu
