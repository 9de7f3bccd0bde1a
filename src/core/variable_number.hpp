#pragma once

#include <atomic>
#include <memory>

#include "plait/scalar.hpp"

namespace plait::detail {

/// A float that a compiled function was given while it was traced. Its `scalar()`, and every copy
/// of that, reports when its value is read; a trace that has not read it serves any other value.
class VariableNumber {
 public:
  static std::shared_ptr<VariableNumber> make(double value);
  /// The number that `scalar` stands for, or null if it is a constant or that number has gone.
  static std::shared_ptr<VariableNumber> of(const Scalar& scalar);

  VariableNumber(const VariableNumber&) = delete;
  VariableNumber& operator=(const VariableNumber&) = delete;
  ~VariableNumber();

  const Scalar& scalar() const { return scalar_; }
  bool was_read() const { return was_read_; }
  void note_read() { was_read_ = true; }

 private:
  explicit VariableNumber(double value);

  Scalar scalar_;
  std::atomic<bool> was_read_ = false;
};

}  // namespace plait::detail
