#pragma once

#include <string>

#include "io/elements.hpp"
#include "plait/io.hpp"

namespace plait::detail {

/// What the start of an `.npy` file says of the elements that follow.
struct NpyHeader {
  io::TensorInfo info() const;

  DType dtype;
  Shape shape;
  bool is_fortran_order = false;
  bool is_big_endian = false;
};

/// Reads the header of a file of `size` bytes, and checks that the elements fill the rest. Throws
/// `ValueError`, naming `subject`.
NpyHeader read_npy_header(const ByteSource& source, std::uint64_t size, const std::string& subject);

/// The bytes before x's elements. Throws `TypeError`, naming `subject`, for a dtype NumPy lacks.
std::string npy_header_of(const Tensor& x, const std::string& subject);

}  // namespace plait::detail
