#pragma once

// LAPACK and BLAS, opened on first use so that neither the build nor other functions need them.

#include <array>
#include <initializer_list>

#include "core/array.hpp"
#include "plait/scalar.hpp"

namespace plait::detail::cpu {

/// One argument of a Fortran routine, which takes them all by address.
class FortranArgument {
 public:
  FortranArgument(std::int64_t number) : form_(Form::number), number_(static_cast<int>(number)) {}
  FortranArgument(int number) : form_(Form::number), number_(number) {}
  FortranArgument(char letter) : form_(Form::letter), letter_(letter) {}
  FortranArgument(const void* address) : form_(Form::address), address_(address) {}

  /// An argument that only a routine's real or complex version has.
  static FortranArgument only_if(bool is_there, FortranArgument argument) {
    if (!is_there) argument.form_ = Form::absent;
    return argument;
  }

 private:
  friend class LapackRoutine;
  enum class Form : std::uint8_t { number, letter, address, absent };

  Form form_;
  char letter_ = 0;
  int number_ = 0;
  const void* address_ = nullptr;
};

/// A number in a routine's dtype.
class alignas(double) FortranNumber {
 public:
  FortranNumber(int number, DType dtype) { Scalar(number).store(dtype, bytes_.data(), "linalg"); }

 private:
  std::array<std::byte, 2 * sizeof(double)> bytes_{};
};

class LapackRoutine {
 public:
  /// `name` lacks the dtype's letter. Throws `ValueError`, naming `function`, without LAPACK.
  LapackRoutine(DType dtype, const char* name, const char* function);

  void operator()(std::initializer_list<FortranArgument> arguments) const;

 private:
  void* address_;
};

/// A scope in which OpenBLAS uses this many threads. That setting belongs to the whole process, so
/// of overlapping scopes the first decides, and the last puts back what it found.
class BlasThreads {
 public:
  BlasThreads(int count, const char* function);
  BlasThreads(const BlasThreads&) = delete;
  BlasThreads& operator=(const BlasThreads&) = delete;
  ~BlasThreads();
};

}  // namespace plait::detail::cpu
