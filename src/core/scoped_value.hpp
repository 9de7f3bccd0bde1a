#pragma once

#include <utility>

namespace plait::detail {

/// Gives a variable a value for a scope.
template <class T>
class Assignment {
 public:
  Assignment(T& variable, T value) : variable_(variable), old_(std::exchange(variable, value)) {}
  Assignment(const Assignment&) = delete;
  Assignment& operator=(const Assignment&) = delete;
  ~Assignment() { variable_ = old_; }

 private:
  T& variable_;
  T old_;
};

}  // namespace plait::detail
