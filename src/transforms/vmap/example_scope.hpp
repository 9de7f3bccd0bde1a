#pragma once

#include <optional>
#include <vector>

#include "dispatch/tensor.hpp"
#include "plait/autograd.hpp"

namespace plait::detail {

/// A scope in which this thread traces one example of several. Random draws ask it which.
class ExampleScope {
 public:
  /// One example among all those of some nested scopes.
  struct Position {
    std::int64_t count;
    /// A single `int64`, from 0.
    Tensor index;
  };

  explicit ExampleScope(std::int64_t size);
  ExampleScope(const ExampleScope&) = delete;
  ExampleScope& operator=(const ExampleScope&) = delete;
  ~ExampleScope();

  /// More than the number of every scope so far, and at most that of every later one.
  static std::uint64_t next_number();
  /// Among the open scopes whose number is at least `since`. Nothing if there is none.
  static std::optional<Position> position(std::uint64_t since, Device device);
  /// The placeholders that stand for this scope's own index, one for each device that asked.
  const Tensors& indices() const { return indices_; }

 private:
  Tensor index_on(Device device);

  std::int64_t size_;
  std::uint64_t number_;
  ExampleScope* outer_;
  Tensors indices_;
};

}  // namespace plait::detail
