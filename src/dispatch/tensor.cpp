#include "dispatch/tensor.hpp"

#include <utility>

#include "core/block_types.hpp"
#include "dispatch/tape.hpp"
#include "dispatch/trace.hpp"
#include "plait/runtime.hpp"
#include "primitives/backend.hpp"

namespace plait {

using detail::array_of;
using detail::fail;
using detail::impl_of;

Tensor detail::tensor_of(Array array) {
  auto impl = std::make_shared<TensorImpl>();
  impl->array = std::move(array);
  return TensorAccess::wrap(std::move(impl));
}

void detail::refuse_two_devices(Device first, Device second, const char* function) {
  fail<ValueError>(function, "the tensors are on different devices, ", first, " and ", second,
                   "; move one with to_device");
}

void detail::require_one_device(const Tensor& a, const Tensor& b, const char* function) {
  if (a.device() != b.device()) refuse_two_devices(a.device(), b.device(), function);
}

const detail::Array& detail::readable(const Tensor& x, const char* function) {
  if (Trace::current() != nullptr) {
    fail<ValueError>(
        function, "cannot read a value while tracing, as compile and vmap do, which a ",
        "shape that depends on values also needs, as with nonzero or a mask for an index");
  }
  if (array_of(x).storage->is_placeholder()) {
    fail<ValueError>(function, "a tensor that was made while tracing has no value outside it");
  }
  return array_of(x);
}

const Shape& Tensor::shape() const { return array_of(*this).shape; }

std::int64_t Tensor::shape(int axis) const {
  return shape()[detail::normalize_axis(axis, ndim(), "shape")];
}

const Strides& Tensor::strides() const { return array_of(*this).strides; }
std::int64_t Tensor::offset() const { return array_of(*this).offset; }
int Tensor::ndim() const { return array_of(*this).rank(); }
std::int64_t Tensor::size() const { return array_of(*this).count(); }

std::int64_t Tensor::nbytes() const {
  const detail::Array& array = array_of(*this);
  if (detail::is_block_type(array.dtype)) return bytes_of_blocks(array).count();
  return array.count() * array.dtype.itemsize();
}

DType Tensor::dtype() const { return array_of(*this).dtype; }
Device Tensor::device() const { return array_of(*this).runtime().device(); }
bool Tensor::is_contiguous() const { return array_of(*this).is_contiguous(); }

bool Tensor::shares_storage_with(const Tensor& other) const {
  return array_of(*this).storage == array_of(other).storage ||
         may_overlap(array_of(*this), array_of(other));
}

void* Tensor::data() const {
  if (!detail::Backend::of(device()).has_addresses()) {
    fail<ValueError>("data", "tensors on ", device(), " have no address");
  }
  const detail::Array& array = detail::readable(*this, "data");
  // An empty view may have an offset, but no memory.
  return array.storage->memory() == nullptr ? nullptr : array.data();
}

void* Tensor::typed_data(DType expected) const {
  if (dtype() != expected) fail<TypeError>("data", "the tensor is ", dtype(), ", not ", expected);
  return data();
}

void Tensor::record_stream(const Stream& stream) const {
  if (stream.device() != device()) {
    fail<ValueError>("record_stream", "the tensor is on ", device(), " and the stream on ",
                     stream.device());
  }
  array_of(*this).storage->record_stream(stream.native_handle());
}

Tensor Tensor::detach() const {
  detail::Trace::note_use(*this);
  return detail::tensor_of(array_of(*this));
}

bool Tensor::requires_grad() const {
  detail::Trace::note_use(*this);
  return has_history(impl_of(*this));
}

const Tensor& Tensor::set_requires_grad(bool required) const {
  detail::TensorImpl& impl = impl_of(*this);
  if (required == requires_grad()) return *this;
  if (required && !dtype().is_inexact()) {
    fail<TypeError>("requires_grad", dtype(), " tensors cannot have gradients");
  }
  if (!required && !impl.is_leaf) {
    fail<ValueError>("requires_grad", "only a leaf can stop requiring a gradient; use detach()");
  }
  if (!required) set_grad(std::nullopt);
  impl.history = {std::exchange(impl.frozen_leaf, impl.history.node)};
  if (required && !impl.history) impl.history = {std::make_shared<detail::Node>()};
  impl.is_leaf = required;
  // A graph from before the freeze may have added to it since.
  if (required && detail::Trace::current() == nullptr) set_grad(std::nullopt);
  impl.base = nullptr;
  return *this;
}

std::optional<Tensor> Tensor::grad() const {
  detail::Trace::note_use(*this);
  const detail::TensorImpl& impl = impl_of(*this);
  if (!impl.is_leaf) return std::nullopt;
  return impl.history.node->with_gradient([](const Tensor& gradient) {
    return gradient.defined() ? std::optional(gradient) : std::nullopt;
  });
}

void Tensor::set_grad(const std::optional<Tensor>& gradient) const {
  detail::Trace::note_use(*this);
  const detail::TensorImpl& impl = impl_of(*this);
  if (!impl.is_leaf) {
    if (gradient) fail<ValueError>("grad", "only a leaf that requires a gradient can hold one");
    return;
  }
  if (gradient) detail::check_like(*gradient, *this, "grad", "the gradient");
  // The old gradient is dropped outside the lock, since that may run a foreign deleter.
  Tensor other = gradient.value_or(Tensor());
  impl.history.node->with_gradient([&](Tensor& stored) { std::swap(stored, other); },
                                   /*only_replaces=*/true);
}

}  // namespace plait
