#pragma once

#include "core/array.hpp"

namespace plait::detail::cpu {

/// A row-major array for use within one task, in memory that this thread keeps. From the cache, how
/// many were needed at once would depend on timing, and a step could ask for more at any time.
Array task_array(Runtime& runtime, const Shape& shape, DType dtype);

}  // namespace plait::detail::cpu
