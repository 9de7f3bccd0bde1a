#pragma once

// Operations and storage types of a user's own. `backend.hpp` has devices.

#include <map>
#include <span>
#include <string>

#include "plait/block_layout.hpp"
#include "plait/transforms.hpp"

#pragma GCC visibility push(default)
namespace plait {

/// A tensor without its elements.
struct TensorSpec {
  Shape shape;
  DType dtype;
};

/// Contiguous elements in a device's memory.
struct KernelOperand : TensorSpec {
  /// Of the first element. It may be null if there is none.
  void* data = nullptr;
};

/// What a kernel of a custom operation gets.
struct KernelCall {
  std::span<const KernelOperand> inputs;
  /// Their elements are not set. One at least is not empty.
  std::span<const KernelOperand> outputs;
  /// On CUDA it need not be the thread's current device.
  Device device;
  /// Where the work is to be queued: a `cudaStream_t` on CUDA, and null on the CPU.
  void* stream = nullptr;
};

/// An operation with kernels of its own.
struct CustomOp {
  /// For errors and profiles.
  std::string name{};
  /// The outputs that some inputs have. It throws for those that it does not take.
  std::function<std::vector<TensorSpec>(const std::vector<TensorSpec>& inputs)> outputs{};
  /// For each type of device, such as `"cpu"` or `"cuda"`. A kernel must not write its inputs.
  std::map<std::string, std::function<void(const KernelCall&)>, std::less<>> kernels{};
  /// As `custom_gradient` takes them. Either may be left out.
  DerivativeRule vjp{};
  DerivativeRule jvp{};
};

/// The operation as a function of one tensor or more, of any layout. `compile` takes it, and calls
/// its kernel on each run. Throws `ValueError` without a name, `outputs` or a kernel. The function
/// throws `ValueError` on a device that has no kernel or, as WebGPU, no addresses.
Function custom_op(CustomOp definition);

/// A storage type that holds blocks of elements in some bytes each.
struct BlockFormat {
  std::string name{};
  /// How many neighbours along the last axis are a block.
  std::int64_t block_size = 0;
  std::int64_t block_bytes = 0;
  /// From `float32` [..., block_size] to `uint8` [..., block_bytes]. Written in Plait's functions,
  /// it serves every device.
  UnaryFunction encode{};
  /// From those bytes to floats [..., block_size].
  UnaryFunction decode{};
  /// With a layout, `encode` and `decode` may be left out, and products read the blocks with the
  /// kernels of the built-in formats. A `decode` must agree with it.
  std::optional<BlockLayout> layout{};
};

/// A new dtype. Its tensors can be cast from and to with `astype`, assigned, copied, moved to other
/// devices, and viewed in ways that keep each block whole. Other views throw `ValueError`, and
/// other functions, `DType::kind` and `DType::itemsize` among them, `TypeError`; but they serve as
/// the weights of `linear`, `expert_linear` and `embedding`. No gradient passes a cast to it.
/// Throws `ValueError` if a field is missing, the layout is wrong, the name is taken, or there are
/// 200 already.
DType register_dtype(BlockFormat format);

/// The bytes of a block dtype's tensor, as a `uint8` view [..., blocks, block_bytes]. Throws
/// `TypeError` for another dtype.
Tensor to_blocks(const Tensor& x);
/// The tensor [..., blocks * block_size] that has those bytes. It shares them if they are
/// contiguous and start a whole number of blocks into their storage. Throws `TypeError` unless they
/// are `uint8` and the dtype is a block dtype, and `ValueError` for another shape.
Tensor from_blocks(const Tensor& bytes, DType dtype);

}  // namespace plait
#pragma GCC visibility pop
