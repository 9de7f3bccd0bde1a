// `PackedWeight`, and `pack`.

#include "nn/checks.hpp"
#include "nn/compressed_weight.hpp"
#include "plait/extend.hpp"
#include "plait/manipulation.hpp"

namespace plait::detail {

nn::PackedWeight PackedAccess::wrap(std::variant<Tensor, sparse::Sparse24> data) {
  nn::PackedWeight packed;
  packed.data_ = std::move(data);
  return packed;
}

nn::PackedWeight PackedAccess::wrap(const CompressedWeight& weight) {
  nn::PackedWeight packed = wrap(weight.data);
  packed.compression_ = std::make_shared<const Compression>(weight.compression);
  packed.columns_ = weight.columns;
  return packed;
}

namespace {

Tensor expanded(const CompressedWeight& weight, DType dtype) {
  const Shape& shape = weight.compression.outer_shape;
  if (dtype == weight.compression.dtype) {
    const Tensor bytes = weight.compression.is_packed ? weight.unpacked().data : weight.data.copy();
    return from_blocks(bytes, dtype).reshape(shape);
  }
  if (is_block_type(dtype)) return expanded(weight, float32).astype(dtype);
  const Tensor values = weight.decode(weight.whole(), dtype);
  return weight.in_column_order(values).reshape(shape);
}

}  // namespace
}  // namespace plait::detail

namespace plait::nn {

using detail::CompressedWeight;
using detail::Overloaded;
using detail::PackedAccess;

Shape PackedWeight::shape() const {
  if (compression_) return compression_->outer_shape;
  return std::visit([](const auto& data) -> Shape { return data.shape(); }, data_);
}

Device PackedWeight::device() const {
  return std::visit([](const auto& data) { return data.device(); }, data_);
}

std::int64_t PackedWeight::nbytes() const {
  return std::visit([](const auto& data) { return data.nbytes(); }, data_) +
         (columns_ ? columns_->nbytes() : 0);
}

Tensor PackedWeight::astype(DType dtype) const {
  return PackedAccess::visit(
      *this, "astype",
      Overloaded{
          [&](const Tensor& dense) { return dense.astype(dtype); },
          [&](const sparse::Sparse24& pruned) {
            return pruned.to_dense().astype(dtype, {.copy = false});
          },
          [&](const CompressedWeight& weight) { return detail::expanded(weight, dtype); },
      });
}

PackedWeight PackedWeight::to_device(Device device) const {
  if (device == this->device()) return *this;
  return PackedAccess::visit(
      *this, "to_device",
      Overloaded{
          [&](const auto& plain) { return PackedAccess::wrap(plain.to_device(device)); },
          [&](const CompressedWeight& weight) {
            CompressedWeight moved = weight.unpacked();
            moved.data = moved.data.to_device(device);
            if (moved.columns) moved.columns = moved.columns->to_device(device);
            return PackedAccess::adopt(moved);
          },
      });
}

PackedWeight pack(const Tensor& weight) {
  using namespace detail;
  constexpr const char* function = "pack";
  if (weight.ndim() != 2 && weight.ndim() != 3) {
    fail<ValueError>(function, "the weight is ", weight.shape(),
                     " but must be [out, in] or [experts, out, in]");
  }
  if (is_compressed(weight))
    return PackedAccess::wrap(CompressedWeight::of(weight, function).stored());
  if (is_block_type(weight.dtype())) return PackedAccess::wrap(weight.astype(float32));
  require_floating(weight, "the weight", function);
  return PackedAccess::wrap(weight.detach().copy());
}

PackedWeight pack(const sparse::Sparse24& weight) {
  const sparse::Sparse24 copied(weight.values().detach().copy(), weight.metadata().copy(),
                                weight.shape());
  return PackedAccess::wrap(copied);
}

}  // namespace plait::nn
