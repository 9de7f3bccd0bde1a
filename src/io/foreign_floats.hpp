#pragma once

// The narrow floats of safetensors that are not among Plait's dtypes.

#include "io/elements.hpp"

namespace plait::detail {

struct ForeignFloat {
  /// Null if there is none of this name.
  static const ForeignFloat* find(std::string_view name);

  /// The elements of `source` in `dtype`. Two of 4 bits share a byte, the first in its low half.
  ByteSource widened(ByteSource source) const;

  std::string_view name;
  int bits;
  /// It holds each value exactly.
  DType dtype;
  double (*value_of)(int code);
};

}  // namespace plait::detail
