// The host's side of `layout_params.hpp`.

#pragma once

#include "backends/cuda/codegen/kernel_spec.hpp"
#include "backends/cuda/packed/layout_params.hpp"
#include "primitives/packed.hpp"

namespace plait::detail::cuda {

kernels::PackedLayout layout_of(const PackedShape& shape);

/// Its `data` is null without `words`.
kernels::PackedStrips strips_of(const PackedShape& shape, const Array* words);

/// Adds `layout()` to a `Config`, and IS_RAGGED, which says that a strip's last panel lacks chunks.
void add_layout(KernelSpec& kernel, const PackedShape& shape);

}  // namespace plait::detail::cuda
