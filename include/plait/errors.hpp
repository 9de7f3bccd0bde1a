#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)
namespace plait {

/// Base of everything Plait throws; thrown itself when a driver or vendor library fails.
///
/// Any function that takes tensors throws `ValueError` if they are on different devices or their
/// shapes do not fit, and `MemoryError` if its result does not fit in memory. A function's own
/// comment lists what it throws beyond that.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An argument has a wrong value, shape or device, or a gradient cannot be given.
class ValueError : public Error {
 public:
  using Error::Error;
};

/// An argument has a dtype that the function is not defined for.
class TypeError : public Error {
 public:
  using Error::Error;
};

/// An index or an axis is out of range.
class IndexError : public Error {
 public:
  using Error::Error;
};

/// A device is out of memory. The library stays usable.
class MemoryError : public Error {
 public:
  using Error::Error;
};

/// The system refused to read or write a file.
class OSError : public Error {
 public:
  /// `code` is the `errno` of the failure.
  OSError(const std::string& message, int code) : Error(message), code_(code) {}

  /// The `errno` of the failure.
  int code() const { return code_; }

 private:
  int code_;
};

}  // namespace plait
#pragma GCC visibility pop
