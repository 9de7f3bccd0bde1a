#pragma once

#include <functional>
#include <initializer_list>
#include <ranges>
#include <span>

#include "plait/tensor.hpp"

// Functions here throw `ValueError` for a negative size or more than `max_rank` axes. New tensors
// are `float32` and on the CPU unless the options or the comment say otherwise.
#pragma GCC visibility push(default)
namespace plait {

/// A tensor whose elements are not set.
Tensor empty(const Shape& shape, const TensorOptions& options = {});
/// A tensor of zeros.
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
/// A tensor of ones.
Tensor ones(const Shape& shape, const TensorOptions& options = {});
/// A tensor of one value, by default in the value's default dtype. Throws `ValueError` for an
/// integer that does not fit.
Tensor full(const Shape& shape, const Scalar& fill_value, const TensorOptions& options = {});

/// As `empty`, with the shape and by default the dtype and device of `x`.
Tensor empty_like(const Tensor& x, const TensorOptions& options = {});
/// As `zeros`, with the shape and by default the dtype and device of `x`.
Tensor zeros_like(const Tensor& x, const TensorOptions& options = {});
/// As `ones`, with the shape and by default the dtype and device of `x`.
Tensor ones_like(const Tensor& x, const TensorOptions& options = {});
/// As `full`, with the shape and by default the dtype and device of `x`.
Tensor full_like(const Tensor& x, const Scalar& fill_value, const TensorOptions& options = {});

/// `start`, `start + step`, ... up to but without `stop`; `int64` if all three are integers.
/// Throws `ValueError` for a step of 0 or a length that is not finite.
Tensor arange(const Scalar& start, const Scalar& stop, const Scalar& step = 1,
              const TensorOptions& options = {});
/// `0`, `1`, ... up to but without `stop`.
Tensor arange(const Scalar& stop, const TensorOptions& options = {});

/// Options of `linspace`.
struct LinspaceOptions {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  bool endpoint = true;
};

/// `num` evenly spaced numbers from `start` to `stop`.
Tensor linspace(const Scalar& start, const Scalar& stop, std::int64_t num,
                const LinspaceOptions& options = {});

/// Options of `eye`.
struct EyeOptions {
  std::int64_t k = 0;
  std::optional<DType> dtype{};
  std::optional<Device> device{};
};

/// A matrix with ones on diagonal `k`; square unless `n_cols` is given.
Tensor eye(std::int64_t n_rows, std::optional<std::int64_t> n_cols = {},
           const EyeOptions& options = {});

/// Options of `from_memory`.
struct MemoryOptions {
  DType dtype = float32;
  /// Row-major by default.
  std::optional<Strides> strides{};
  std::optional<Device> device{};
  /// Called when the last view is gone and the device has finished its queued work.
  std::function<void()> deleter{};
};

/// A tensor over the caller's memory, without a copy; `pointer` is its first element. Throws
/// `ValueError` if that is null or misaligned, and then does not call the deleter.
Tensor from_memory(void* pointer, const Shape& shape, const MemoryOptions& options = {});

/// A copy of row-major elements of `dtype` in host memory, cast if the options name another dtype.
/// Throws `ValueError` unless they fill the shape exactly.
Tensor from_bytes(std::span<const std::byte> bytes, DType dtype, const Shape& shape,
                  const TensorOptions& options = {});

/// A number, or a braced list of numbers or of such lists.
class NestedList {
 public:
  template <Element T>
  NestedList(T number) : numbers_{Scalar(number)} {}
  /// Throws `ValueError` if the items differ in shape.
  NestedList(std::initializer_list<NestedList> items);
  /// `numbers` holds the elements of `shape` in row-major order.
  NestedList(const Shape& shape, std::vector<Scalar> numbers);

  const Shape& shape() const { return shape_; }
  const std::vector<Scalar>& numbers() const { return numbers_; }

 private:
  Shape shape_;
  std::vector<Scalar> numbers_;
};

/// A tensor of literals, `asarray({{1.0, 2.0}, {3.0, 4.0}})`, by default in the default dtype of
/// their highest kind. Throws `ValueError` for an integer that does not fit.
Tensor asarray(const NestedList& values, const TensorOptions& options = {});

/// A vector with a copy of a span, `std::vector` or array, by default in its element's dtype.
template <std::ranges::contiguous_range Range>
  requires Element<std::ranges::range_value_t<Range>> && (!std::is_array_v<Range>)
Tensor asarray(const Range& values, const TensorOptions& options = {}) {
  const std::span elements(values);
  return from_bytes(std::as_bytes(elements), dtype_of<std::ranges::range_value_t<Range>>,
                    {std::ssize(elements)}, options);
}

}  // namespace plait
#pragma GCC visibility pop
