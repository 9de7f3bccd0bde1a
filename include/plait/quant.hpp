#pragma once

#include <optional>
#include <utility>

#include "plait/optional_list.hpp"
#include "plait/tensor.hpp"

// Numbers of eight bits and fewer with scales, and their products. Nothing here reads a value on
// the host.
#pragma GCC visibility push(default)
namespace plait {
namespace quant {

// The block dtypes of GGUF, with its bytes. `register_dtype` says what their tensors can do.
inline constexpr DType q4_0{DType::Id{17}};
inline constexpr DType q4_1{DType::Id{18}};
inline constexpr DType q5_0{DType::Id{19}};
inline constexpr DType q5_1{DType::Id{20}};
inline constexpr DType q8_0{DType::Id{21}};
inline constexpr DType q2_k{DType::Id{22}};
inline constexpr DType q3_k{DType::Id{23}};
inline constexpr DType q4_k{DType::Id{24}};
inline constexpr DType q5_k{DType::Id{25}};
inline constexpr DType q6_k{DType::Id{26}};
inline constexpr DType iq4_nl{DType::Id{27}};
inline constexpr DType iq4_xs{DType::Id{28}};
inline constexpr DType mxfp4{DType::Id{29}};

/// A number, or a floating tensor such as `quantize` returns.
struct Scale {
  Scale(double value) : number(value) {}
  Scale(Tensor values) : tensor(std::move(values)) {}

  std::optional<Tensor> tensor;
  /// Used if there is no tensor.
  double number = 1;
};

/// Which elements share a scale.
struct BlockOptions {
  /// A block's size along each of the last axes, with -1 for a whole axis: `{1, -1}` is a row.
  /// Blocks at the edges may be partial. By default the whole tensor is one block.
  OptionalDims block{};
};

/// What `quantize` returns.
struct Quantized {
  Tensor q;
  Tensor scale;
};

/// q of `dtype`, an FP8 type or `int8`, and a `float32` scale for each block, with x ≈ q * scale.
/// A scale is its block's largest magnitude over the dtype's largest, or 1 for zeros, so a NaN or
/// an infinity spoils its block. No gradient flows through either. Throws `TypeError` for other
/// dtypes or unless x is floating, and `ValueError` for a wrong block.
Quantized quantize(const Tensor& x, DType dtype, const BlockOptions& options = {});

/// q * scale as the floating `dtype`. Without a block, the scale broadcasts to q. Throws
/// `TypeError` unless q is FP8 or `int8`, and `ValueError` if the scale does not fit the blocks.
Tensor dequantize(const Tensor& q, const Scale& scale, DType dtype,
                  const BlockOptions& options = {});

/// Options of `fp8_matmul`.
struct Fp8MatmulOptions {
  /// One for all of a, for each row as [..., M, 1], or for each block of (1, 128).
  Scale scale_a = 1;
  /// One for all of b, for each column as [..., 1, N], or for each block of (128, 128).
  Scale scale_b = 1;
  /// `float32`, `float16` or `bfloat16`.
  DType out_dtype = float32;
  /// Broadcasts to the result.
  std::optional<Tensor> bias{};
  /// Lets a GPU keep whole sums in the reduced precision of its FP8 units.
  bool fast_accumulation = false;
};

/// (a * scale_a) · (b * scale_b) + bias, for a [..., M, K] of either FP8 type and b [..., K, N] of
/// `float8_e4m3fn`. Leading axes broadcast. It is fastest if both are contiguous along K, as `w.T`
/// is. Throws `TypeError` for other dtypes, and `ValueError` for shapes that do not fit.
Tensor fp8_matmul(const Tensor& a, const Tensor& b, const Fp8MatmulOptions& options = {});

/// x · weightᵀ + bias in x's dtype, with each row of x and of `weight` [out, in] rounded to
/// `float8_e4m3fn` under its own scale. The gradient's two products are FP8 too, with the incoming
/// gradient as `float8_e5m2`. Throws `TypeError` unless all are floating, and `ValueError` for
/// shapes that do not fit.
Tensor fp8_linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {});

/// Options of `int8_matmul`.
struct Int8MatmulOptions {
  /// One for all of a, or for each row as [..., M, 1].
  std::optional<Scale> scale_a{};
  /// One for all of b, or for each column as [..., 1, N].
  std::optional<Scale> scale_b{};
  /// `float32`, `float16` or `bfloat16`; or, with no scale and no bias, `int32`.
  std::optional<DType> out_dtype{};
  /// Broadcasts to the result.
  std::optional<Tensor> bias{};
};

/// The product of `int8` a [..., M, K] and b [..., K, N] as `int32`, which is exact for K below
/// 131,072 and wraps on overflow. With a scale or a bias, it is scaled as in `fp8_matmul`, and by
/// default `float32`. Throws as that does.
Tensor int8_matmul(const Tensor& a, const Tensor& b, const Int8MatmulOptions& options = {});

/// Options of `hqq`.
struct HqqOptions {
  /// 1, 2, 3, 4 or 8.
  int bits = 4;
  /// How many neighbours along the last axis share a scale and a zero.
  std::int64_t group = 64;
};

/// What `hqq` returns.
struct Groups {
  Tensor codes;
  Tensor scales;
  Tensor zeros;
};

/// `uint8` codes in w's shape, and a `float32` scale and zero for each group, with w ≈ scale *
/// (code - zero), as `from_groups` takes them. They are found by half-quadratic quantization, and
/// no group loses more than by rounding to nearest. A NaN or an infinity spoils its group, and no
/// gradient flows. Throws `TypeError` unless w is floating, and `ValueError` for other bits or
/// unless its last axis is whole groups.
Groups hqq(const Tensor& w, const HqqOptions& options = {});

/// The lowest 1, 2, 4 or 8 bits of each integer, packed into `uint8`. Axis 0 is padded with zeros
/// and cut into 8 / bits slabs, of which the first takes the highest bits. Throws `TypeError`
/// unless x is integer or boolean, and `ValueError` for other bits or if x has no axis.
Tensor pack_bits(const Tensor& x, int bits);

/// The first `rows` rows of what `pack_bits` packed, as `uint8`. Throws as that does, `TypeError`
/// unless `packed` is `uint8`, and `ValueError` if it does not hold so many rows.
Tensor unpack_bits(const Tensor& packed, int bits, std::int64_t rows);

}  // namespace quant
}  // namespace plait
#pragma GCC visibility pop
