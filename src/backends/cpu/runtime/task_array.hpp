#pragma once

#include "core/array.hpp"

namespace plait::detail::cpu {

/// A row-major array for use within one task, in memory that this thread keeps. If these came from
/// the caching allocator, the number in use at once would depend on timing, and a repeated training
/// step could need new memory at any time.
Array task_array(Runtime& runtime, const Shape& shape, DType dtype);

}  // namespace plait::detail::cpu
