#include "ops/kit/formula.hpp"
#include "plait/manipulation.hpp"
#include "plait/quant.hpp"

namespace plait::quant {

using detail::fail;
using detail::Formula;
using detail::Value;

namespace {

constexpr int byte_bits = 8;

/// Checks the arguments that both functions have.
int count_slabs(const Tensor& x, int bits, const char* function) {
  if (bits != 1 && bits != 2 && bits != 4 && bits != byte_bits) {
    fail<ValueError>(function, "bits is ", bits, " but must be 1, 2, 4 or 8");
  }
  if (x.ndim() == 0) fail<ValueError>(function, "the tensor needs at least one axis");
  return byte_bits / bits;
}

/// How far each slab is shifted, as a column.
Tensor slab_shifts(int bits, Device device) {
  return expand_dims(arange(byte_bits - bits, -1, -bits, {int32, device}), 1);
}

Shape with_rows(Shape shape, std::int64_t rows) {
  shape[0] = rows;
  return shape;
}

}  // namespace

Tensor pack_bits(const Tensor& x, int bits) {
  constexpr const char* function = "pack_bits";
  static const Formula field(function, [](Value number, Value shift, Value mask) {
    return (convert(number, uint32) & mask) << convert(shift, uint32);
  });
  if (x.dtype().is_inexact()) fail<TypeError>(function, "x must be integer, not ", x.dtype());
  const int slabs = count_slabs(x, bits, function);
  const Shape shape = with_rows(x.shape(), detail::ceil_div(x.shape(0), slabs));
  const std::int64_t size = detail::element_count(shape);
  Tensor flat = x.flatten();
  if (flat.size() < slabs * size) flat = pad(flat, {0, slabs * size - flat.size()});
  return field.bind(flat.reshape({slabs, size}), slab_shifts(bits, x.device()), (1 << bits) - 1)
      .reduce(detail::Combine::add, detail::AxisSet(0, 2, function), false, uint8)
      .reshape(shape);
}

Tensor unpack_bits(const Tensor& packed, int bits, std::int64_t rows) {
  constexpr const char* function = "unpack_bits";
  static const Formula field(function, [](Value byte, Value shift, Value mask) {
    return cast((byte >> shift) & mask, uint8);
  });
  if (packed.dtype() != uint8) {
    fail<TypeError>(function, "packed must be uint8, not ", packed.dtype());
  }
  const int slabs = count_slabs(packed, bits, function);
  const std::int64_t held = slabs * packed.shape(0);
  if (rows < 0 || rows > held) {
    fail<ValueError>(function, "rows is ", rows, ", but ", packed.shape(), " at ", bits,
                     " bits holds from 0 to ", held);
  }
  const Tensor fields =
      field(packed.flatten(), slab_shifts(bits, packed.device()), (1 << bits) - 1);
  return narrow(fields.reshape(with_rows(packed.shape(), held)), 0, 0, rows);
}

}  // namespace plait::quant
