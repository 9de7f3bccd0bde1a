#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/errors.hpp"
#include "plait/options.hpp"
#include "plait/scalar.hpp"

#pragma GCC visibility push(default)
namespace plait {

namespace detail {
struct TensorImpl;
struct TensorAccess;
}  // namespace detail

class Operand;
class Stream;
struct Index;

/// What `register_hook` returns. Dropping it leaves the hook in place.
class Hook {
 public:
  /// Ends the hook's calls.
  void remove() const { remove_(); }

 private:
  friend class Tensor;
  explicit Hook(std::function<void()> remove) : remove_(std::move(remove)) {}

  std::function<void()> remove_;
};

/// A handle to an n-dimensional array on some device. Copies share storage and `=` rebinds; write
/// to the elements with `assign`, `set` and `+=`.
class Tensor {
 public:
  /// A handle to nothing, to be assigned later. Any other use throws `ValueError`.
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  // Only named handles can be rebound, so that `x[1] = y` cannot silently do nothing.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  ~Tensor() = default;

  /// Whether the handle refers to a tensor.
  bool defined() const { return impl_ != nullptr; }

  /// The size of each axis.
  const Shape& shape() const;
  /// The size of one axis; negative axes count from the end. Throws `IndexError`.
  std::int64_t shape(int axis) const;
  /// The distance between neighbours along each axis, in elements.
  const Strides& strides() const;
  /// Where the first element lies in the storage, in elements.
  std::int64_t offset() const;
  /// The number of axes.
  int ndim() const;
  /// The number of elements.
  std::int64_t size() const;
  /// The bytes that a contiguous copy takes.
  std::int64_t nbytes() const;
  /// How the elements are stored.
  DType dtype() const;
  /// Where the elements are.
  Device device() const;
  /// Whether the elements lie in row-major order without gaps.
  bool is_contiguous() const;
  /// Whether both are views of one allocation.
  bool shares_storage_with(const Tensor& other) const;

  /// The only element. Waits for the device. Throws `ValueError` unless there is exactly one.
  Scalar item() const;
  /// The only element, cast to `T`.
  template <Element T>
  T item() const {
    return item().to<T>();
  }
  /// The elements in row-major order, cast to `T`. Waits for the device.
  template <Element T>
  std::vector<T> to_vector() const;
  /// The elements' bytes in row-major order. Waits for the device.
  std::vector<std::byte> tobytes() const;
  /// The address of the first element, in the device's memory; the rest follow `strides()`.
  /// Gradients do not notice writes through it.
  void* data() const;
  /// As `data()`. Throws `TypeError` unless `T` is the tensor's dtype.
  template <Element T>
  T* data() const {
    return static_cast<T*>(typed_data(dtype_of<T>));
  }

  /// The tensor on `device`: itself if it is there, or else a copy. The source may be changed on
  /// return, and a copy on the CPU may be read.
  Tensor to_device(Device device, TransferOptions options = {}) const;
  /// Tells the allocator that work on `stream` uses this tensor, so that its memory is not reused
  /// before that work ends. Throws `ValueError` for a stream of another device.
  void record_stream(const Stream& stream) const;

  /// NumPy's indexing: a view, unless the index holds tensors. Throws `IndexError`.
  Tensor operator[](const Index& index) const;
  /// Writes `values`, broadcast and cast, to every element, as if they were read first.
  /// Throws `ValueError` for a broadcast view, and for a leaf that requires a gradient unless
  /// inside `no_grad`; `TypeError` for complex values in a real tensor.
  const Tensor& assign(const Operand& values) const;
  /// Writes `values` to the elements that `index` selects. Throws as `[]` and `assign` do.
  const Tensor& set(const Index& index, const Operand& values) const;

  /// Whether gradients flow back through this tensor.
  bool requires_grad() const;
  /// Makes this a leaf whose `grad()` `backward` fills, or ends that. Throws `TypeError` unless it
  /// is floating or complex, and `ValueError` for `false` on a computed tensor.
  const Tensor& set_requires_grad(bool required = true) const;
  /// The gradient that `backward` has accumulated in this leaf, if any.
  std::optional<Tensor> grad() const;
  /// Replaces or clears the gradient. Throws `ValueError` unless this is a leaf and the gradient
  /// has its shape, dtype and device.
  void set_grad(const std::optional<Tensor>& gradient) const;
  /// Adds this tensor's gradient to the `grad()` of every leaf that it depends on. `gradient` is
  /// needed unless the tensor is one real number. Throws `ValueError` if it requires no gradient or
  /// a tensor that the gradient needs was overwritten, or freed by an earlier pass.
  void backward(const std::optional<Tensor>& gradient = {}, BackwardOptions options = {}) const;
  /// Calls `hook` in each backward pass, as soon as this tensor's gradient is whole and before it
  /// is used. The hook must not write to it, but may return another in its place. Throws
  /// `ValueError` if the tensor requires no gradient.
  Hook register_hook(std::function<std::optional<Tensor>(const Tensor&)> hook) const;
  /// A view through which no gradient flows.
  Tensor detach() const;

  /// The transpose of a matrix. Throws `ValueError` unless there are two axes.
  Tensor T() const;
  /// The last two axes swapped. Throws `ValueError` if there are fewer.
  Tensor mT() const;

  // These are the free functions of the same names.
  Tensor astype(DType dtype, const CastOptions& options = {}) const;
  Tensor reshape(const Shape& shape, ReshapeOptions options = {}) const;
  Tensor transpose(int axis1, int axis2) const;
  Tensor flatten(int start_axis = 0, int end_axis = -1) const;
  Tensor contiguous() const;
  Tensor copy() const;
  Tensor sum(const SumOptions& options = {}) const;
  Tensor prod(const SumOptions& options = {}) const;
  Tensor mean(const ReduceOptions& options = {}) const;
  Tensor var(const VarianceOptions& options = {}) const;
  Tensor std(const VarianceOptions& options = {}) const;
  Tensor max(const ReduceOptions& options = {}) const;
  Tensor min(const ReduceOptions& options = {}) const;
  Tensor all(const ReduceOptions& options = {}) const;
  Tensor any(const ReduceOptions& options = {}) const;
  Tensor argmax(const SearchOptions& options = {}) const;
  Tensor argmin(const SearchOptions& options = {}) const;

 private:
  friend struct detail::TensorAccess;

  void* typed_data(DType expected) const;
  void read_as(DType dtype, void* destination) const;

  std::shared_ptr<detail::TensorImpl> impl_;
};

template <Element T>
std::vector<T> Tensor::to_vector() const {
  using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
  std::vector<Stored> elements(static_cast<std::size_t>(size()));
  read_as(dtype_of<T>, elements.data());
  if constexpr (std::is_same_v<T, bool>) {
    return {elements.begin(), elements.end()};
  } else {
    return elements;
  }
}

/// A parameter that takes a tensor or a number. It refers to the tensor, so do not store one.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  Operand(const Scalar& scalar) : scalar_(scalar) {}
  template <Element T>
  Operand(T number) : scalar_(number) {}

  /// The tensor, or null for a number.
  const Tensor* tensor() const { return tensor_; }
  /// The number, if `tensor()` is null.
  const Scalar& scalar() const { return scalar_; }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar scalar_;
};

/// A NumPy-like printout, shortened if the tensor is large. Waits for the device.
std::string to_string(const Tensor& x);
/// Writes `to_string(x)`.
std::ostream& operator<<(std::ostream& out, const Tensor& x);

}  // namespace plait
#pragma GCC visibility pop
