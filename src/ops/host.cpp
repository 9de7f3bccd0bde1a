// Moving elements between tensors, the host and other devices.

#include "core/variable_number.hpp"
#include "dispatch/dispatch.hpp"
#include "dispatch/trace.hpp"
#include "ops/blocks/blocks.hpp"
#include "plait/creation.hpp"
#include "platform/float_mode.hpp"
#include "primitives/backend.hpp"
#include "primitives/movement.hpp"

namespace plait {

using detail::Array;
using detail::Backend;
using detail::fail;
using detail::Flags;
using detail::Layout;
using detail::Node;

namespace {

const struct TransferRules final : detail::Rules {
  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& /*wanted*/) const override {
    return {cotangents[0].to_device(node.primitive<detail::Transfer>().source)};
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    return {tangents[0].to_device(node.primitive<detail::Transfer>().destination)};
  }
} transfer_rules;

DType default_dtype(const std::vector<Scalar>& numbers) {
  DType dtype = numbers.empty() ? float32 : bool_;
  for (const Scalar& number : numbers) {
    if (detail::kind_rank(number.dtype()) > detail::kind_rank(dtype)) dtype = number.dtype();
  }
  return dtype == uint64 ? int64 : dtype;
}

}  // namespace

Tensor Tensor::to_device(Device device, TransferOptions options) const {
  if (device == this->device()) return *this;
  if (detail::is_block_type(dtype()))
    return from_blocks(to_blocks(*this).to_device(device, options), dtype());
  const Tensor source = contiguous();
  detail::Transfer transfer(this->device(), device);
  transfer.non_blocking = options.non_blocking;
  return dispatch(transfer, transfer_rules, {&source});
}

void Tensor::read_as(DType dtype, void* destination) const {
  if (!Backend::of(device()).has(dtype)) return detach().to_device({}).read_as(dtype, destination);
  const Tensor source = detach().astype(dtype, {.copy = false}).contiguous();
  download(detail::readable(source, "read"), destination);
}

Scalar Tensor::item() const {
  if (size() != 1) fail<ValueError>("item", "needs one element, but the shape is ", shape());
  std::complex<double> element;
  download(detail::readable(*this, "item"), &element);
  const detail::StandardFloatMode mode;
  return Scalar::load(dtype(), &element);
}

std::vector<std::byte> Tensor::tobytes() const {
  if (detail::is_block_type(dtype())) return to_blocks(*this).tobytes();
  std::vector<std::byte> bytes(nbytes());
  read_as(dtype(), bytes.data());
  return bytes;
}

Tensor from_bytes(std::span<const std::byte> bytes, DType dtype, const Shape& shape,
                  const TensorOptions& options) {
  constexpr const char* function = "asarray";
  detail::check_shape(shape, function);
  if (detail::is_block_type(dtype)) {
    const Array blocks{Layout::row_major(shape), dtype, nullptr};
    check_whole_blocks(blocks, dtype, function);
    const Shape in_bytes = bytes_of_blocks(blocks).shape;
    return from_blocks(from_bytes(bytes, uint8, in_bytes, {.device = options.device}), dtype)
        .astype(options.dtype.value_or(dtype), {.copy = false});
  }
  if (std::ssize(bytes) != detail::element_count(shape) * dtype.itemsize()) {
    fail<ValueError>(function, bytes.size(), " bytes are not the size of ", dtype, ' ', shape);
  }
  Backend& backend = Backend::of(options.device.value_or(Device()));
  if (!backend.has(dtype) && options.dtype.value_or(dtype) != dtype) {
    return from_bytes(bytes, dtype, shape, {options.dtype}).to_device(backend.device());
  }
  backend.require(dtype, function);
  // Real memory even while tracing. To a trace these elements are a constant, and each replay
  // writes to a copy of its own.
  Array array = Array::allocate(backend, shape, dtype, function);
  upload(bytes.data(), array);
  return tensor_of(std::move(array))
      .astype(options.dtype.value_or(dtype), {.copy = detail::Trace::current() != nullptr});
}

Tensor from_memory(void* pointer, const Shape& shape, const MemoryOptions& options) {
  constexpr const char* function = "from_memory";
  detail::check_shape(shape, function);
  Layout layout{shape, options.strides.value_or(Layout::row_major(shape).strides)};
  if (layout.strides.size() != shape.size()) {
    fail<ValueError>(function, "the strides ", layout.strides, " do not suit the shape ", shape);
  }
  auto* memory = static_cast<std::byte*>(pointer);
  Backend& runtime = Backend::of(options.device.value_or(Device()));
  if (!runtime.has_addresses()) {
    fail<ValueError>(function, "memory on ", runtime.device(), " has no address");
  }
  if (layout.count() > 0) {
    // The host reads a complex number part by part, and a GPU whole.
    const int alignment =
        (runtime.is_host() ? detail::real_type(options.dtype) : options.dtype).itemsize();
    if (pointer == nullptr || reinterpret_cast<std::uintptr_t>(pointer) % alignment != 0) {
      fail<ValueError>(function, "the pointer ", pointer, " is null or misaligned for ",
                       options.dtype);
    }
    // With negative strides, the storage starts before the first element.
    layout.offset = -layout.extent().first;
    memory -= layout.offset * options.dtype.itemsize();
  }
  return detail::tensor_of(
      {layout, options.dtype, std::make_shared<detail::Storage>(runtime, memory, options.deleter)});
}

NestedList::NestedList(std::initializer_list<NestedList> items) {
  if (items.size() > 0) shape_ = items.begin()->shape_;
  for (const NestedList& item : items) {
    if (item.shape_ != shape_) {
      fail<ValueError>("asarray", "the lists are ragged: items have the shapes ", shape_, " and ",
                       item.shape_);
    }
    numbers_.insert(numbers_.end(), item.numbers_.begin(), item.numbers_.end());
  }
  shape_.insert(shape_.begin(), std::ssize(items));
}

NestedList::NestedList(const Shape& shape, std::vector<Scalar> numbers)
    : shape_(shape), numbers_(std::move(numbers)) {}

Tensor asarray(const NestedList& values, const TensorOptions& options) {
  const DType dtype = options.dtype ? *options.dtype : default_dtype(values.numbers());
  if (values.shape().empty() && detail::VariableNumber::of(values.numbers()[0]))
    return full({}, values.numbers()[0], {dtype, options.device});
  std::vector<std::byte> bytes(values.numbers().size() * dtype.itemsize());
  std::byte* element = bytes.data();
  const detail::StandardFloatMode mode;
  for (const Scalar& number : values.numbers()) {
    number.store(dtype, element, "asarray");
    element += dtype.itemsize();
  }
  return from_bytes(bytes, dtype, values.shape(), options);
}

}  // namespace plait
