#pragma once

#include "plait/packed.hpp"

// Weights [out, in] from the tensors of quantized checkpoints, as those are stored, and on their
// device. The tensors may have a leading axis of experts. Each function throws `TypeError` for
// other dtypes, and `ValueError` for shapes that do not fit.
#pragma GCC visibility push(default)
namespace plait {
namespace quant {

/// Options of `from_gptq`.
struct GptqOptions {
  /// Each input's group, [in], in any order. It is read on the host. Without it, groups are
  /// neighbours: all of one size or, if that cannot be, of a power of two with a partial last one.
  std::optional<Tensor> g_idx{};
  /// 2, 3, 4 or 8.
  int bits = 4;
};

/// scale * (code - zero) from GPTQ's `int32` qweight [in * bits / 32, out] and qzeros
/// [groups, out * bits / 32], which holds each zero less one, and floating scales [groups, out].
/// Throws `TypeError` for other dtypes, and `ValueError` for other shapes, bits or groups.
nn::PackedWeight from_gptq(const Tensor& qweight, const Tensor& qzeros, const Tensor& scales,
                           const GptqOptions& options = {});

/// scale * (code - zero) from AWQ's `int32` qweight [in, out / 8] and qzeros [groups, out / 8], in
/// its GEMM order, and floating scales [groups, out]. Throws as `from_gptq` does.
nn::PackedWeight from_awq(const Tensor& qweight, const Tensor& qzeros, const Tensor& scales);

/// E2M1(code) * 2^(scale - 127) from `uint8` blocks [out, in / 32, 16] or [out, in / 2], with
/// neighbours in a byte and the first in its low bits, and `uint8` scales [out, in / 32]. Throws as
/// `from_gptq` does.
nn::PackedWeight from_mxfp4(const Tensor& blocks, const Tensor& scales);

/// E2M1(code) * (scale * global_scale) from `uint8` codes [out, in / 2], paired as for
/// `from_mxfp4`, `float8_e4m3fn` scales [out, in / 16], and one global scale or one for each
/// expert. Throws as `from_gptq` does.
nn::PackedWeight from_nvfp4(const Tensor& codes, const Tensor& scales, const Scale& global_scale);

/// The weight that `dequantize` makes of FP8 or `int8` q [out, in] and its scale. Throws as that
/// does.
nn::PackedWeight from_scaled(const Tensor& q, const Scale& scale, const BlockOptions& options = {});

/// Options of `from_groups`.
struct GroupsOptions {
  /// Integers or floats like the scales, or one number for all. By default 0.
  std::optional<Scale> zeros{};
  /// 1, 2, 3, 4 or 8.
  int bits = 4;
};

/// scale * (code - zero) from `uint8` codes [out, in], one in each byte, and floating scales
/// [out, groups]. Throws as `from_gptq` does, and `ValueError` for a code of more than `bits` bits,
/// which a GPU reports at the next read or `synchronize`.
nn::PackedWeight from_groups(const Tensor& codes, const Tensor& scales,
                             const GroupsOptions& options = {});

}  // namespace quant
}  // namespace plait
#pragma GCC visibility pop
