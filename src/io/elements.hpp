#pragma once

// Moving a tensor's elements to and from a file in pieces, so that no second copy is ever whole.

#include <functional>
#include <optional>
#include <span>

#include "plait/tensor.hpp"
#include "platform/files.hpp"

namespace plait::detail {

/// Fills the next bytes of a file's content.
using ByteSource = std::function<void(std::span<std::byte>)>;

/// The bytes of `file` from `position` on.
ByteSource bytes_from(const InputFile& file, std::uint64_t position);

/// A tensor of the next row-major elements of `source`, which is asked for whole elements.
Tensor read_elements(const ByteSource& source, const Shape& shape, DType dtype, Device device);

/// A mapping of the file, or null if the device cannot use one.
Mapping mapping_for(const InputFile& file, Device device);
/// A tensor over the row-major elements at `position`, which keeps the mapping alive, and gives its
/// own pages back when it goes. There is none for a null mapping, misaligned elements or no
/// element.
std::optional<Tensor> map_elements(const Mapping& mapping, std::uint64_t position,
                                   const Shape& shape, DType dtype);

/// A tensor's bytes in row-major order.
class ElementPieces {
 public:
  explicit ElementPieces(const Tensor& x);

  /// The next piece, valid until the next call. It is empty only at the end.
  std::span<const std::byte> next();

 private:
  /// What is left, the last first.
  std::vector<Tensor> pending_;
  Tensor current_;
  std::vector<std::byte> copy_;
};

/// Appends x's elements in row-major order.
void write_elements(const Tensor& x, AtomicOutputFile& file);

/// What to do about a dtype that a format lacks: `usual`, unless it is a block dtype.
std::string advice_for(DType dtype, const char* usual);

}  // namespace plait::detail
