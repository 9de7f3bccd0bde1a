#pragma once

#include <string>
#include <vector>

#include "primitives/primitive.hpp"

namespace plait::detail {

struct Attention;
struct AttentionGradient;
struct ExpertGradient;
struct ExpertMatmul;
struct Factorization;
struct FusedMatmul;
struct Fourier;
struct Generate;
struct Map;
struct Reduce;
struct Gather;
struct MapEach;
struct PackedProduct;
struct PackedShape;
struct PackWeight;
struct Prologue;
struct RowProduct;
struct UnpackWeight;
struct Scatter;
struct Matmul;
struct Scan;
struct RowMap;
struct Sort;
struct FindExtreme;
struct Search;
struct CountFlags;
struct LocateFlags;
struct SemiringMatmul;
struct Convolution;
struct Routine;
struct SampledMatmul;
struct SparsePair;
struct SparseMatmul;
struct SparseSolve;

/// A back end's answer to whether it has a kernel for an optional primitive.
struct KernelSupport {
  explicit operator bool() const { return has_kernel; }

  bool has_kernel = false;
  /// Whether outputs may also be views: of contiguous rows, each a whole number of rows from the
  /// start of the storage, with no negative stride.
  bool writes_views = false;
  /// Into how many splits the kernel would like the primitive's long axis divided.
  int splits = 1;
  /// Whether `Factorization::writes_whole_factor` may be set.
  bool writes_whole_factor = false;
};

/// One device: its runtime and its kernels.
///
/// A kernel gets checked operands, on this device and never empty, and queues its work on the
/// current stream. Inputs may be any view. One that is not overridden throws.
class Backend : public Runtime {
 public:
  using Runtime::Runtime;

  static Backend& of(Device device) { return static_cast<Backend&>(Runtime::of(device)); }

  /// `float64`, or `float32` on a device that has neither that nor `complex128`.
  virtual DType widest_float() const { return float64; }
  bool has(DType dtype) const {
    return (dtype != float64 && dtype != complex128) || widest_float() == float64;
  }
  /// Throws `TypeError`, naming `function`, unless the device has the dtype.
  void require(DType dtype, const char* function);
  /// Whether buffers are addresses, which other libraries can share.
  virtual bool has_addresses() const { return true; }
  /// The most inputs and outputs, together, that compiling fuses into one kernel.
  virtual std::size_t most_fused_operands() const { return 16; }
  /// Whether `convolve` is fastest on images that are stored channels-last, for operands of this
  /// dtype and so many output channels in a group.
  virtual bool prefers_channels_last(DType /*dtype*/, std::int64_t /*channels*/) const {
    return false;
  }

  /// An output may be any view without repeated elements, and may be exactly one of the inputs.
  virtual void map(const Map& map, Arrays inputs, Arrays outputs);
  /// By default, through `map`, one group of operands at a time.
  virtual void map_each(const MapEach& map, Arrays inputs, Arrays outputs);
  /// The inputs and outputs are contiguous.
  virtual void generate(const Generate& generate, Arrays inputs, Arrays outputs);
  /// The output is contiguous.
  virtual void reduce(const Reduce& reduce, Arrays inputs, const Array& output);
  /// The output is contiguous.
  virtual void gather(const Gather& gather, const Array& source, Arrays indices,
                      const Array& output);
  /// The outputs are contiguous. By default, in stages through `map` and `reduce`.
  virtual void map_rows(const RowMap& map, Arrays inputs, Arrays outputs);
  /// Updates `target` in place.
  virtual void scatter(const Scatter& scatter, const Array& values, Arrays indices,
                       const Array& target);
  /// The output is contiguous.
  virtual void matmul(const Matmul& matmul, const Array& a, const Array& b, const Array& output);
  /// The outputs are contiguous. By default, through `matmul` and `map` if it is plain.
  virtual void fused_matmul(const FusedMatmul& product, Arrays inputs, Arrays outputs);
  /// The outputs are contiguous.
  virtual void expert_matmul(const ExpertMatmul& product, Arrays inputs, Arrays outputs);
  /// The output is contiguous.
  virtual void expert_gradient(const ExpertGradient& gradient, Arrays inputs, const Array& output);
  /// How many words a weight takes in this back end's layout. It is 0 by default, which says that
  /// the back end lacks the next three kernels.
  virtual std::int64_t packed_words(const PackedShape& /*shape*/) const { return 0; }
  /// Sets every word, padding included.
  virtual void pack_weight(const PackWeight& pack, const Array& blocks, const Array& words);
  /// The outputs are contiguous.
  virtual void unpack_weight(const UnpackWeight& unpack, Arrays inputs, Arrays outputs);
  virtual void packed_matmul(const PackedProduct& product);
  /// The widest row of x that a product of single rows can compute for itself, or 0 for none.
  virtual std::int64_t widest_prologue() const { return 0; }
  /// Runs both as one kernel, or does nothing and returns false.
  virtual bool matmul_with_prologue(const Prologue&, const RowProduct&) { return false; }
  /// Both are contiguous.
  virtual void scan(const Scan& scan, const Array& input, const Array& output);
  /// Both are contiguous.
  virtual void sort(const Sort& sort, const Array& input, const Array& output);
  /// Both are contiguous.
  virtual void count_flags(const CountFlags& count, const Array& flags, const Array& output);
  /// All are contiguous.
  virtual void locate_flags(const LocateFlags& locate, const Array& flags, const Array& ends,
                            const Array& output);
  /// The output is contiguous.
  virtual void semiring_matmul(const SemiringMatmul& product, const Array& a, const Array& b,
                               const Array& output);
  /// The output is contiguous, or with `prefers_channels_last` may be any view.
  virtual void convolve(const Convolution& convolution, const Array& x, const Array& weight,
                        const Array& output);

  /// The outputs are contiguous.
  virtual void sparse_matmul(const SparseMatmul& product, Arrays inputs, Arrays outputs);
  /// The outputs are contiguous.
  virtual void sampled_matmul(const SampledMatmul& product, Arrays inputs, Arrays outputs);
  /// The outputs are contiguous.
  virtual void sparse_solve(const SparseSolve& solve, Arrays inputs, Arrays outputs);
  /// The output is contiguous. Each input is too, and has as many elements or else one.
  virtual void run_routine(const Routine& routine, Arrays inputs, const Array& output);

  /// The input and the output are contiguous.
  virtual void fourier(const Fourier& what, const Array& input, const Array& output);

  // The optional primitives. Callers ask `supports` first, and use a composition if the answer is
  // no, as it is by default. It reads only the inputs' layouts and dtypes, none of which is empty,
  // so inputs that do not exist yet may be left off the end.

  virtual KernelSupport supports(const Attention&, Arrays /*inputs*/) { return {}; }
  virtual KernelSupport supports(const AttentionGradient&, Arrays /*inputs*/) { return {}; }
  virtual KernelSupport supports(const Factorization&, Arrays /*inputs*/) { return {}; }
  virtual KernelSupport supports(const SparsePair&, Arrays /*inputs*/) { return {}; }
  virtual KernelSupport supports(const FindExtreme&, Arrays /*inputs*/) { return {}; }
  virtual KernelSupport supports(const Search&, Arrays /*inputs*/) { return {}; }
  /// Whether `map_rows` is fast for it even if a row's elements are far apart.
  virtual KernelSupport supports(const RowMap&, Arrays /*inputs*/) { return {}; }
  /// Only integer products and distances ask. The semirings themselves have no composition.
  virtual KernelSupport supports(const SemiringMatmul&, Arrays /*inputs*/) { return {}; }

  /// The outputs are contiguous. With one split and `writes_views`, the result may be a view.
  virtual void attention(const Attention& attention, Arrays inputs, Arrays outputs);
  /// The outputs are contiguous, or with `writes_views` may be views.
  virtual void attention_gradient(const AttentionGradient& gradient, Arrays inputs, Arrays outputs);
  /// The outputs are contiguous, and so are the inputs that are not copied to them.
  virtual void factor(const Factorization& what, Arrays inputs, Arrays outputs);
  /// The inputs and outputs are contiguous.
  virtual void sparse_pair(const SparsePair& pair, Arrays inputs, Arrays outputs);
  /// Both are contiguous.
  virtual void find_extreme(const FindExtreme& find, const Array& input, const Array& output);
  /// All are contiguous.
  virtual void search(const Search& search, const Array& sorted, const Array& sought,
                      const Array& output);

  /// Casts and copies `source`, broadcast, through `map`.
  void copy(const Array& source, const Array& destination, const char* function);
  /// A contiguous copy of `source` in `dtype`, through `map`.
  Array copy_as(const Array& source, DType dtype, const char* function);
  /// Sets every element, through `map`.
  void fill(const Array& destination, int value, const char* function);
};

/// The type for work that is done in `float64` where a device has it.
inline DType widest_float(Device device) { return Backend::of(device).widest_float(); }

/// Whether the device has a kernel for an optional primitive, whatever its inputs.
template <class Optional>
bool has_kernel(Device device, const Optional& primitive) {
  return Backend::of(device).supports(primitive, {}).has_kernel;
}

/// Where to work out a call's own numbers, never its tensors, if that takes `float64`.
inline Device device_for_float64(Device device) {
  return widest_float(device) == float64 ? device : Device();
}

/// What the search for one type of device found.
struct Discovery {
  std::vector<Backend*> backends;
  std::string why_none;
};

}  // namespace plait::detail
