// What the launches of all attention kernels have in common: most of their parameters, and most of
// their `Config`.

#pragma once

#include "backends/cuda/attention/attention_plan.hpp"
#include "backends/cuda/attention/params.hpp"

namespace plait::detail::cuda {

/// The copies and workspaces that it makes live as long as it does.
class AttentionLauncher {
 public:
  /// Fills the parameters that no plan affects. For a padding mask it queues `key_spans.cuh`.
  AttentionLauncher(CudaBackend& backend, const AttentionForm& form, Arrays inputs,
                    const char* function);

  /// Describes q, k and v for TMA's tiles of so many rows, or for no TMA if that is 0.
  void describe_operands(int query_rows, int key_rows);
  /// x is [batch, heads, rows, columns]. It is copied if its rows are not aligned.
  kernels::GlobalTensor describe(const Array& x, int tile_rows);
  kernels::AttentionOutput describe_output(const Array& output) const;

  template <class T>
  T* allocate(const Shape& size, DType dtype, bool zeroed = false) {
    const Array& array = kept_.emplace_back(Array::allocate(backend_, size, dtype, function_));
    if (zeroed) backend_.fill(array, 0, function_);
    return array.data<T>();
  }

  /// A kernel with the part of its `Config` that `scores.cuh` lists, and its operands' types.
  KernelSpec kernel(const char* header, const char* name, DType result) const;
  /// The same for a plan of warpgroups' tiles, whose work tiles it also puts in the parameters.
  KernelSpec tiled_kernel(const char* header, const char* name, DType result,
                          const AttentionPlan& plan);
  void launch(const KernelSpec& kernel, LaunchShape grid) const;

  kernels::AttentionParams params{};
  const AttentionOperands operands;
  const AttentionShape shape;

 private:
  void describe_pages();
  void describe_mask();
  /// Whether the mask is the same for all heads and queries.
  bool masks_keys() const;

  CudaBackend& backend_;
  const AttentionForm& form_;
  const char* function_;
  /// In whole chunks, and q in the tensor cores' type.
  Array q_, k_, v_;
  std::vector<Array> kept_;
};

}  // namespace plait::detail::cuda
