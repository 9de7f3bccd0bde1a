#pragma once

#include "plait/tensor.hpp"

struct DLManagedTensorVersioned;  // Defined in <dlpack/dlpack.h>.

#pragma GCC visibility push(default)
namespace plait {

/// Lends x's memory to another library, which calls the result's deleter when it is done. The
/// caller orders that library's work after Plait's. No gradient flows through it.
DLManagedTensorVersioned* to_dlpack(const Tensor& x);

/// A tensor over another library's memory, or a copy if that is marked read-only. It takes over
/// calling the deleter, unless it throws: `TypeError` for a dtype that Plait lacks, `ValueError`
/// for such a device or DLPack version.
Tensor from_dlpack(DLManagedTensorVersioned* managed);

}  // namespace plait
#pragma GCC visibility pop
