#pragma once

#include <bit>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

#include "backends/cuda/codegen/arguments.hpp"
#include "backends/cuda/codegen/kernel_spec.hpp"
#include "backends/cuda/runtime/libraries.hpp"
#include "primitives/backend.hpp"
#include "primitives/loop_map.hpp"
#include "primitives/merged.hpp"

namespace plait::detail::cuda {

class Blas;

/// Every launch hashes a key, so this avoids a chain of multiplications.
struct KeyHash {
  std::size_t operator()(const KernelKey& key) const {
    std::size_t hash = 0;
    for (const std::int64_t word : key) hash = std::rotl(hash, 7) + word;
    return hash;
  }
};

/// Compares keys by `memcmp`, which is faster than the loop of their own `==`.
struct KeyEqual {
  bool operator()(const KernelKey& a, const KernelKey& b) const {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }
};

struct LaunchShape {
  std::int64_t blocks_x;
  std::int64_t blocks_y = 1;
  int threads_x = threads_in_block;
  int threads_y = 1;
  /// Dynamic shared memory.
  int shared_bytes = 0;
  /// The blocks in a thread block cluster.
  int cluster = 1;
  /// Whether `merged.cuh` can run the kernel as one of its stages.
  bool is_mergeable = false;
};

/// One GPU, in its primary context. Each kernel is defined in the file of its name.
class CudaBackend final : public Backend, public LoopMapper, public MergingBackend {
 public:
  /// Makes the GPU's context current, and leaves the caller's as it was.
  class Scope {
   public:
    explicit Scope(CudaBackend& backend);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool pushed_;
  };

  CudaBackend(int index, CUdevice handle);

  DeviceInfo info() override;
  void* allocate(std::size_t bytes) override;
  void deallocate(void* buffer, std::size_t bytes) noexcept override;
  void upload(const void* source, void* buffer, std::size_t offset, std::size_t bytes) override;
  void download(void* buffer, std::size_t offset, std::size_t bytes, void* destination) override;
  void wait_idle() override;
  void raise_deferred_error() override;
  std::shared_ptr<void> create_stream() override;
  void wait_for_stream(void* stream) override;
  std::shared_ptr<void> create_event() override;
  void record_event(void* event, void* stream) override;
  void queue_wait_for_event(void* event, void* stream) override;
  void wait_for_event(void* event) override;
  void upload_without_waiting(const void* source, void* buffer, std::size_t offset,
                              std::size_t bytes) override;
  std::shared_ptr<void> mark_time() override;
  double seconds_between(void* earlier, void* later) override;
  bool can_record() const override { return true; }
  std::unique_ptr<Recording> record_work(const std::function<void()>& work) override;
  void prepare_work(const std::function<void()>& work) override;
  /// Whether this thread's launches are being captured in a CUDA graph instead of run.
  static bool is_recording();

  void map(const Map& map, Arrays inputs, Arrays outputs) override;
  void run_merged(const Merged& merged, Arrays inputs, Arrays outputs) override;
  void map_each(const MapEach& map, Arrays inputs, Arrays outputs) override;
  void generate(const Generate& generate, Arrays inputs, Arrays outputs) override;
  void reduce(const Reduce& reduce, Arrays inputs, const Array& output) override;
  void gather(const Gather& gather, const Array& source, Arrays indices,
              const Array& output) override;
  void map_rows(const RowMap& map, Arrays inputs, Arrays outputs) override;
  void scatter(const Scatter& scatter, const Array& values, Arrays indices,
               const Array& target) override;
  void matmul(const Matmul& matmul, const Array& a, const Array& b, const Array& output) override;
  void fused_matmul(const FusedMatmul& fused, Arrays inputs, Arrays outputs) override;
  void expert_matmul(const ExpertMatmul& matmul, Arrays inputs, Arrays outputs) override;
  void expert_gradient(const ExpertGradient& gradient, Arrays inputs, const Array& output) override;
  std::int64_t packed_words(const PackedShape& shape) const override;
  void pack_weight(const PackWeight& pack, const Array& blocks, const Array& words) override;
  void unpack_weight(const UnpackWeight& unpack, Arrays inputs, Arrays outputs) override;
  void packed_matmul(const PackedProduct& product) override;
  std::int64_t widest_prologue() const override;
  bool matmul_with_prologue(const Prologue& prologue, const RowProduct& product) override;
  void scan(const Scan& scan, const Array& input, const Array& output) override;
  void sort(const Sort& sort, const Array& input, const Array& output) override;
  void fourier(const Fourier& what, const Array& input, const Array& output) override;
  void count_flags(const CountFlags& count, const Array& flags, const Array& output) override;
  void locate_flags(const LocateFlags& locate, const Array& flags, const Array& ends,
                    const Array& output) override;
  void semiring_matmul(const SemiringMatmul& product, const Array& a, const Array& b,
                       const Array& output) override;
  void convolve(const Convolution& convolution, const Array& x, const Array& weight,
                const Array& output) override;
  bool prefers_channels_last(DType dtype, std::int64_t channels) const override;
  using Backend::supports;
  KernelSupport supports(const RowMap& map, Arrays inputs) override;
  KernelSupport supports(const SemiringMatmul&, Arrays) override { return {.has_kernel = true}; }
  KernelSupport supports(const Search&, Arrays) override { return {.has_kernel = true}; }
  void search(const Search& search, const Array& sorted, const Array& sought,
              const Array& output) override;
  KernelSupport supports(const Factorization& what, Arrays inputs) override;
  void factor(const Factorization& what, Arrays inputs, Arrays outputs) override;
  void sparse_matmul(const SparseMatmul& product, Arrays inputs, Arrays outputs) override;
  void sampled_matmul(const SampledMatmul& product, Arrays inputs, Arrays outputs) override;
  void sparse_solve(const SparseSolve& solve, Arrays inputs, Arrays outputs) override;
  void run_routine(const Routine& routine, Arrays inputs, const Array& output) override;
  std::int64_t most_steps(const Program& program, std::int64_t examples) const override;
  void map_loop(const LoopMap& loop_map, Arrays inputs, Arrays outputs) override;
  KernelSupport supports(const Attention& attention, Arrays inputs) override;
  KernelSupport supports(const AttentionGradient& gradient, Arrays inputs) override;
  void attention(const Attention& attention, Arrays inputs, Arrays outputs) override;
  void attention_gradient(const AttentionGradient& gradient, Arrays inputs,
                          Arrays outputs) override;

  /// 90 for compute capability 9.0.
  int capability() const { return capability_; }
  /// Whether kernels may use what only Hopper has. `PLAIT_CUDA_PORTABLE` forbids it.
  bool is_hopper() const;
  int multiprocessors() const { return multiprocessors_; }
  /// Whether `float64` has half the rate of `float32`, and not a 32nd or less.
  bool has_fast_doubles() const {
    return attribute(CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO) <= 2;
  }
  /// The most shared memory that a block can have.
  int shared_bytes() const { return shared_bytes_; }
  CUstream stream() const { return static_cast<CUstream>(current_stream()); }

  /// Queues a kernel, which is compiled if this is its first use.
  void launch(const KernelSpec& spec, LaunchShape shape, const Arguments& arguments,
              const char* function);
  /// Where a kernel that runs for `function` reports an index that is out of range.
  kernels::Faults faults(const char* function);

 private:
  /// Pinned host memory, and the end of the last copy from it.
  struct Staging {
    void* memory;
    std::shared_ptr<void> copied;
  };

  void matmul_by_cublaslt(const Matmul& matmul, const Array& a, const Array& b,
                          const Array& output);
  int attribute(CUdevice_attribute which) const;
  /// The primary context is retained on first use, since it costs time and memory.
  CUcontext context();
  CUfunction find_kernel(const KernelKey& key);
  /// Within `prepare_work` it returns null, and the kernel compiles on another thread.
  CUfunction load_kernel(const KernelKey& key, const std::string& source);
  CUfunction load_code(const KernelKey& key, const std::string& code);
  /// Whether `prepare_work` has taken the kernel on.
  bool compiles_later(const KernelKey& key, const std::string& source) const;
  /// Captures the launches of `work` as a CUDA graph. If that fails, the exception says why.
  std::shared_ptr<CUgraph_st> capture(const std::function<void()>& work);
  /// Throws, and so ends the recording, if there is one.
  static void refuse_to_record();
  void launch_kernel(CUfunction kernel, LaunchShape shape, const Arguments& arguments,
                     const char* function) const;

  CUdevice handle_;
  int capability_;
  int multiprocessors_;
  int shared_bytes_;
  std::once_flag context_taken_;
  CUcontext context_ = nullptr;

  /// Waiting for the whole context is an error while any thread records. Taken before `mutex_`.
  std::shared_mutex recording_mutex_;
  std::mutex staging_mutex_;
  /// The least recently used comes first.
  std::vector<Staging> stagings_;
  std::mutex mutex_;
  std::unordered_map<KernelKey, CUfunction, KeyHash, KeyEqual> kernels_;
  std::vector<CUstream> idle_streams_;
  volatile kernels::IndexFault* fault_ = nullptr;
  CUdeviceptr fault_claim_ = 0;
  std::once_flag blas_opened_;
  Blas* blas_ = nullptr;
};

}  // namespace plait::detail::cuda
