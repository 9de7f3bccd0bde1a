#include "plait/trees.hpp"

#include "dispatch/tensor.hpp"

namespace plait::detail {

void Leaves::add(const Tensor& x) {
  add(x.defined());
  if (x.defined()) tensors.push_back(x);
}

void Leaves::add(const Scalar& x) {
  add(x.dtype());
  if (x.dtype() == float32) return floats.push_back(x);
  add(x.value().index());
  std::visit(
      [&]<class T>(T value) {
        if constexpr (std::is_same_v<T, Scalar::HugeInteger>) {
          add(value.approximation);
        } else {
          add(value);
        }
      },
      x.value());
}

void Leaves::add(std::string_view text) {
  add(text.size());
  words.insert(words.end(), text.begin(), text.end());
}

Tensor vacant_tensor() {
  return tensor_of({Layout::row_major({0}), float32, std::make_shared<Storage>(Runtime::of({}))});
}

}  // namespace plait::detail
