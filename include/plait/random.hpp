#pragma once

#include <cstdint>
#include <memory>

#include "plait/tensor.hpp"

namespace PLAIT_API plait {

namespace detail {
struct GeneratorState;
}

namespace random {

/// A handle to a stream of random numbers (Philox 4x32-10). Copies share their state, and one
/// generator serves any device with the same bits.
class Generator {
 public:
  explicit Generator(std::uint64_t seed);

  /// A copy of the key and the counter, as a `uint64` vector.
  Tensor state() const;
  /// Continues from a saved state. Throws `ValueError` unless it is a `uint64` vector of two.
  void set_state(const Tensor& state) const;

 private:
  friend struct detail::GeneratorState;
  std::shared_ptr<detail::GeneratorState> state_;
};

/// The generator that draws on `device` use unless they are given one. Until `seed` is called, the
/// system seeds it.
Generator default_generator(Device device = {});
/// Restarts every device's default generator.
void seed(std::uint64_t seed);

/// What to draw. Parameters that are tensors broadcast to the shape and supply the defaults.
struct DrawOptions {
  std::optional<Shape> shape{};
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  std::optional<Generator> generator{};
};

/// Uniform numbers from `low` up to but never `high`. Throws `TypeError` unless the dtype is
/// floating.
Tensor uniform(const Operand& low, const Operand& high, const DrawOptions& options = {});
/// Uniform numbers from 0 up to but never 1.
Tensor uniform(const DrawOptions& options = {});

/// Normal numbers with mean `loc` and standard deviation `scale`. Throws `TypeError` unless the
/// dtype is floating, and `ValueError` if `scale` is a negative number.
Tensor normal(const Operand& loc, const Operand& scale, const DrawOptions& options = {});
/// Standard normal numbers.
Tensor normal(const DrawOptions& options = {});

/// Uniform integers from `low` up to but without `high`, by default `int64`. Throws `ValueError` if
/// there are none or they do not fit the dtype, and `TypeError` unless that is an integer.
Tensor integers(std::int64_t low, std::int64_t high, const DrawOptions& options = {});

/// For logits [..., classes], a class drawn from the softmax of each row. Throws `ValueError` if
/// there is no class.
Tensor categorical(const Tensor& logits, const DrawOptions& options = {});

}  // namespace random
}  // namespace plait
