#include "nn/compressed_weight.hpp"

#include "ops/blocks/blocks.hpp"
#include "ops/blocks/parts.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/formula.hpp"
#include "plait/manipulation.hpp"
#include "plait/sorting.hpp"
#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

/// The fewest elements of a slab: on the CPU they stay in cache, and a GPU is busy for longer than
/// the launches take.
std::int64_t smallest_slab(Device device) { return device == Device() ? 1 << 20 : 1 << 22; }
/// With this many, a slab of `float32` is still smaller than the whole weight at 2 bits.
constexpr std::int64_t most_slabs = 32;
/// A product's kernels work on whole tiles of rows.
constexpr std::int64_t slab_alignment = 64;

/// `uint8` [experts, rows, blocks, bytes], of a weight that is not packed.
Tensor slab_bytes(const CompressedWeight& weight, const Slab& slab) {
  const Tensor rows = narrow(weight.data, 1, slab.first, slab.count);
  return slab.experts ? gather(rows, select_on_axis(rows, *slab.experts, 0, weight.function))
                      : rows;
}

/// The parts of some rows of a packed weight, with the leading axes of `rows`.
BlockParts unpack_rows(const CompressedWeight& weight, const Tensor& rows) {
  const PackedShape& shape = weight.compression.shape;
  const auto has = [&](BlockPart part) { return shape.format->has(part); };
  const Tensor listed = rows.flatten().contiguous();
  Tensors outputs(std::ranges::count_if(all_block_parts, has));
  dispatch(UnpackWeight(weight.function, shape), no_rules, {&weight.data, &listed}, outputs);
  BlockParts parts;
  auto output = outputs.begin();
  for (const BlockPart part : all_block_parts) {
    if (has(part))
      parts[part] =
          (output++)->reshape(joined(rows.shape(), {shape.in / shape.format->span(part)}));
  }
  return parts;
}

BlockParts unpack_slab(const CompressedWeight& weight, const Slab& slab) {
  // A negative expert gives negative rows, which count from the end likewise.
  static const Formula row_number(
      "pack", [](Value expert, Value out, Value row) { return expert * out + row; });
  const PackedShape& shape = weight.compression.shape;
  const TensorOptions options{int64, weight.data.device()};
  const Tensor rows = arange(slab.first, slab.first + slab.count, 1, options);
  if (shape.experts == 1 && !slab.experts) return unpack_rows(weight, expand_dims(rows, 0));
  const Tensor experts = slab.experts ? *slab.experts : arange(shape.experts, options);
  return unpack_rows(weight, row_number(expand_dims(experts, 1), shape.out, rows));
}

/// Whether whole tiles would add over a tenth to a matrix of few rows. The CPU packs such a one
/// quickly in each product, where a GPU would pay for a launch.
bool is_padded_too_much(const CompressedWeight& weight) {
  const PackedShape& shape = weight.compression.shape;
  return weight.data.device() == Device() && shape.out < 256 &&
         4 * Backend::of(Device()).packed_words(shape) > weight.data.nbytes() * 11 / 10;
}

Tensor decode_bytes(const Tensor& bytes, const Compression& compression, DType dtype) {
  const BlockCoding* coding = compression.coding;
  return coding != nullptr ? dequantize(read_parts(bytes, *coding), *coding->format, dtype)
                           : from_blocks(bytes, *compression.dtype).astype(dtype);
}

}  // namespace

CompressedWeight CompressedWeight::of(const Tensor& blocks, const char* function) {
  const BlockCoding* coding = block_type(blocks.dtype()).coding;
  const Tensor bytes = blocks.ndim() == 2 ? expand_dims(to_blocks(blocks), 0) : to_blocks(blocks);
  const PackedShape shape{coding != nullptr ? coding->format : nullptr, bytes.shape(0),
                          bytes.shape(1), blocks.shape(-1)};
  return {{blocks.shape(), shape, coding, blocks.dtype()}, bytes, function};
}

CompressedWeight CompressedWeight::of(const Shape& shape, const Tensor& bytes,
                                      const BlockCoding& coding, const char* function,
                                      const std::optional<Tensor>& columns) {
  const Tensor stack = bytes.ndim() == 3 ? expand_dims(bytes, 0) : bytes;
  const PackedShape stored{coding.format, stack.shape(0), stack.shape(1),
                           stack.shape(2) * coding.format->block};
  return {{shape, stored, &coding}, stack, function, columns};
}

bool CompressedWeight::can_pack() const {
  const PackedShape& shape = compression.shape;
  return shape.format != nullptr && shape.format->is_packable() &&
         Backend::of(data.device()).packed_words(shape) > 0;
}

CompressedWeight CompressedWeight::packed(const Slab& slab) const {
  const Tensor bytes = slab_bytes(*this, slab).contiguous();
  CompressedWeight result = *this;
  PackedShape& shape = result.compression.shape;
  shape.experts = bytes.shape(0);
  shape.out = slab.count;
  result.compression.is_packed = true;
  result.data = dispatch(PackWeight(function, shape, *compression.coding), no_rules, {&bytes});
  return result;
}

CompressedWeight CompressedWeight::stored() const {
  return can_pack() && !is_padded_too_much(*this)
             ? packed(whole())
             : CompressedWeight{compression, data.copy(), function, columns};
}

CompressedWeight CompressedWeight::unpacked() const {
  if (!compression.is_packed) return *this;
  Tensors pieces;
  for (const Slab& slab : slabs(0))
    pieces.push_back(write_parts(unpack_slab(*this, slab), *compression.coding));
  CompressedWeight result = *this;
  result.compression.is_packed = false;
  result.data = pieces.size() == 1 ? pieces[0] : concat(pieces, {.axis = 1});
  return result;
}

Tensor CompressedWeight::decode(const Slab& slab, DType dtype) const {
  return compression.is_packed
             ? dequantize(unpack_slab(*this, slab), *compression.shape.format, dtype)
             : decode_bytes(slab_bytes(*this, slab), compression, dtype);
}

Tensor CompressedWeight::decode_rows(const Tensor& rows, DType dtype) const {
  if (compression.is_packed)
    return dequantize(unpack_rows(*this, rows), *compression.shape.format, dtype);
  const Tensor matrix = squeeze(data, 0);
  return decode_bytes(gather(matrix, select_on_axis(matrix, rows, 0, function)), compression,
                      dtype);
}

Tensor CompressedWeight::in_column_order(const Tensor& values) const {
  if (!columns) return values;
  const std::int64_t in = compression.outer_shape.back();
  const Tensor places = expand_dims(narrow(argsort(*columns), 1, 0, in), 1);
  return gather(values, select_along_axis(values, places, -1, function));
}

std::vector<Slab> CompressedWeight::slabs(std::int64_t elements,
                                          const std::optional<Tensor>& experts,
                                          std::int64_t factor) const {
  const PackedShape& shape = compression.shape;
  const std::int64_t per_row = (experts ? experts->size() : shape.experts) * shape.in;
  const std::int64_t rows =
      factor * std::max(std::max(elements, smallest_slab(data.device())) / per_row,
                        ceil_div(shape.out, most_slabs));
  const std::int64_t step = rows > slab_alignment ? rows / slab_alignment * slab_alignment : rows;
  std::vector<Slab> all;
  for (std::int64_t first = 0; first < shape.out; first += step)
    all.push_back({first, std::min(step, shape.out - first), experts});
  return all;
}

}  // namespace plait::detail
