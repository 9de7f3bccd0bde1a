#pragma once

#include "ir/builder.hpp"
#include "ops/kit/map_call.hpp"

namespace plait::detail {

/// Writes and runs one `Map`. Unlike a `Formula`'s, its program may depend on data such as a
/// format.
class MapBuilder {
 public:
  explicit MapBuilder(const char* function) : builder_(function) {}

  /// The element of x, which is broadcast with the other inputs.
  Value input(const Tensor& x) {
    broadcast_with(shape_, x.shape(), builder_.function());
    inputs_.push_back(x);
    return builder_.input(x.dtype());
  }
  Value constant(const Scalar& number, DType dtype) { return builder_.constant(number, dtype); }

  Tensors run(const Values& outputs) {
    const Map map(builder_.function(), *Program::intern(builder_.finish(outputs)), shape_);
    return MapCall{map, inputs_of(inputs_)}.run_all();
  }

 private:
  Builder builder_;
  Tensors inputs_;
  Shape shape_;
};

}  // namespace plait::detail
