#pragma once

// Keyword arguments that both `Tensor`'s methods and the free functions take.

#include <optional>

#include "plait/device.hpp"
#include "plait/dtype.hpp"
#include "plait/shape.hpp"

#pragma GCC visibility push(default)
namespace plait {

/// The dtype and device of a new tensor.
struct TensorOptions {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
};

/// The axes to reduce, and whether they stay with size 1.
struct ReduceOptions {
  Axes axis{};
  bool keepdims = false;
};

/// As `ReduceOptions`, with the dtype that the elements are cast to first.
struct SumOptions {
  Axes axis{};
  std::optional<DType> dtype{};
  bool keepdims = false;
};

/// As `ReduceOptions`; the divisor is the count less `correction`.
struct VarianceOptions {
  Axes axis{};
  double correction = 0;
  bool keepdims = false;
};

/// The axis to search, or by default the flattened tensor.
struct SearchOptions {
  std::optional<int> axis{};
  bool keepdims = false;
};

/// `copy = false` returns the tensor itself where nothing would change.
struct CastOptions {
  bool copy = true;
  std::optional<Device> device{};
};

/// `copy`: always, never (an error if a view is impossible), or by default only when needed.
struct ReshapeOptions {
  std::optional<bool> copy{};
};

/// With `non_blocking`, a copy to a GPU does not wait for the work before it in its stream.
struct TransferOptions {
  bool non_blocking = false;
};

/// `create_graph` makes the gradients differentiable and keeps the graph for another pass.
struct BackwardOptions {
  bool create_graph = false;
};

}  // namespace plait
#pragma GCC visibility pop
