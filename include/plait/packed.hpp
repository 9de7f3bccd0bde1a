#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>

#include "plait/sparse24.hpp"

#pragma GCC visibility push(default)
namespace plait {

namespace detail {
struct Compression;
struct PackedAccess;
}  // namespace detail

namespace nn {

/// A weight [out, in] or [experts, out, in] in the layout that its device multiplies fastest, for
/// `linear`, `expert_linear` and `embedding`. It is a handle to memory that never changes, and gets
/// no gradient.
class PackedWeight {
 public:
  /// [out, in] or [experts, out, in].
  Shape shape() const;
  /// Where the weight is.
  Device device() const;
  /// The bytes that it holds.
  std::int64_t nbytes() const;

  /// The values as a new tensor. The block dtype that it was packed from gives the same blocks.
  Tensor astype(DType dtype) const;
  /// The same values on `device`: itself if it is there, or else a copy that is packed for it.
  PackedWeight to_device(Device device) const;

  /// Copies of its numbers, still compressed and in a form that any device reads, to be saved.
  std::map<std::string, Tensor> state_dict() const;
  /// The weight again, on the device of the state's tensors. Throws `ValueError` if they do not
  /// fit.
  static PackedWeight from_state_dict(const std::map<std::string, Tensor>& state);

 private:
  friend struct detail::PackedAccess;
  PackedWeight() = default;

  /// With a `compression_`, the tensor holds bytes or words.
  std::variant<Tensor, sparse::Sparse24> data_;
  std::shared_ptr<const detail::Compression> compression_;
  std::optional<Tensor> columns_;
};

/// A copy of a dense or block tensor [out, in] or [experts, out, in], with the same values and at
/// most 1.1 times the bytes. Throws `ValueError` for other shapes, and `TypeError` unless it is
/// floating or has a block dtype.
PackedWeight pack(const Tensor& weight);
/// As above, for a 2:4 matrix.
PackedWeight pack(const sparse::Sparse24& weight);

}  // namespace nn
}  // namespace plait
#pragma GCC visibility pop
