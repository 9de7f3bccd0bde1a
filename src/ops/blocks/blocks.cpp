#include "ops/blocks/blocks.hpp"

#include "dispatch/tensor.hpp"
#include "ops/blocks/encode.hpp"
#include "ops/blocks/parts.hpp"

namespace plait {
namespace detail {
namespace {

const BlockType& type_of(DType dtype, const char* function) {
  if (!is_block_type(dtype)) fail<TypeError>(function, dtype, " is not a block dtype");
  return block_type(dtype);
}

/// What a user has registered, or null for a built-in dtype.
const BlockFormat* format_of(const BlockType& type) {
  return static_cast<const BlockFormat*>(type.codec.get());
}

/// Checks the result of `encode` or `decode`, which changes only the last axis of `given`.
Tensor checked(const Tensor& result, const Tensor& given, std::int64_t length, DType dtype) {
  const Shape expected = joined(sublist(given.shape(), 0, -1), {length});
  if (result.shape() != expected || result.device() != given.device()) {
    fail<ValueError>("astype", "a function of ", dtype, " made ", result.shape(), " on ",
                     result.device(), ", not ", expected, " on ", given.device());
  }
  return result;
}

Tensor encoded(const Tensor& x, DType dtype) {
  const BlockType& type = block_type(dtype);
  const BlockFormat* format = format_of(type);
  check_whole_blocks(Layout::row_major(x.shape()), dtype, "astype");
  if (format == nullptr || !format->encode)
    return from_blocks(encode_blocks(x.detach(), *type.coding), dtype);
  const Shape shape = joined(sublist(x.shape(), 0, -1), {x.shape(-1) / type.size, type.size});
  const Tensor blocks = x.detach().astype(float32, {.copy = false}).reshape(shape);
  return from_blocks(checked(format->encode(blocks), blocks, type.bytes, dtype), dtype);
}

Tensor decoded(const Tensor& x, DType dtype) {
  const BlockType& type = block_type(x.dtype());
  const BlockFormat* format = format_of(type);
  const Tensor bytes = to_blocks(x);
  if (format == nullptr || !format->decode)
    return dequantize(read_parts(bytes, *type.coding), *type.coding->format, dtype);
  return checked(format->decode(bytes), bytes, type.size, x.dtype())
      .reshape(x.shape())
      .astype(dtype, {.copy = false});
}

/// The inverse of `to_blocks`, for bytes whose strides and offset are whole blocks.
Tensor view_as_blocks(const Tensor& bytes, DType dtype) {
  const BlockType& type = block_type(dtype);
  Layout layout{sublist(bytes.shape(), 0, -1), sublist(bytes.strides(), 0, -1),
                bytes.offset() / type.bytes * type.size};
  for (std::int64_t& stride : layout.strides) stride = stride / type.bytes * type.size;
  layout.shape.back() *= type.size;
  layout.strides.back() = 1;
  return tensor_of({layout, dtype, array_of(bytes).storage});
}

}  // namespace

BlockTensors::BlockTensors(const Tensors& tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].defined() && is_block_type(array_of(tensors[i]).dtype)) [[unlikely]]
      dtypes_.emplace_back(i, tensors[i].dtype());
  }
}

Tensors BlockTensors::as_bytes(Tensors tensors) const {
  for (const auto& [i, dtype] : dtypes_) tensors[i] = to_blocks(tensors[i]);
  return tensors;
}

Tensors BlockTensors::as_blocks(Tensors tensors) const {
  for (const auto& [i, dtype] : dtypes_) tensors[i] = view_as_blocks(tensors[i], dtype);
  return tensors;
}

Tensor cast_blocks(const Tensor& x, DType dtype) {
  const Tensor result = is_block_type(dtype) ? encoded(x, dtype) : decoded(x, dtype);
  // A user's function may give a view of its argument.
  return array_of(result).storage == array_of(x).storage ? result.copy() : result;
}

}  // namespace detail

DType register_dtype(BlockFormat format) {
  constexpr const char* function = "register_dtype";
  if (format.name.empty() || format.block_size < 1 || format.block_bytes < 1 ||
      !(format.layout || (format.encode && format.decode))) {
    detail::fail<ValueError>(function, "needs a name, a positive block_size and block_bytes, ",
                             "and a layout or else encode and decode");
  }
  const detail::BlockCoding* coding =
      format.layout ? &detail::BlockCoding::of(*format.layout, format.block_size,
                                               format.block_bytes, function)
                    : nullptr;
  const auto kept = std::make_shared<const BlockFormat>(std::move(format));
  return detail::add_block_type({kept->name, kept->block_size, kept->block_bytes, coding, kept});
}

Tensor to_blocks(const Tensor& x) {
  detail::type_of(x.dtype(), "to_blocks");
  return detail::tensor_of(bytes_of_blocks(detail::array_of(x)));
}

Tensor from_blocks(const Tensor& bytes, DType dtype) {
  using namespace detail;
  constexpr const char* function = "from_blocks";
  const BlockType& type = type_of(dtype, function);
  if (bytes.dtype() != uint8) fail<TypeError>(function, "needs uint8, not ", bytes.dtype());
  if (bytes.ndim() < 2 || bytes.shape(-1) != type.bytes) {
    fail<ValueError>(function, "the bytes of ", dtype, " are [..., blocks, ", type.bytes, "], not ",
                     bytes.shape());
  }
  const bool is_in_place = bytes.is_contiguous() && bytes.offset() % type.bytes == 0;
  return view_as_blocks(is_in_place ? bytes : bytes.copy(), dtype);
}

}  // namespace plait
