#pragma once

#include <atomic>

#include "backends/webgpu/runtime/queue.hpp"
#include "primitives/backend.hpp"
#include "primitives/loop_map.hpp"
#include "primitives/merged.hpp"

namespace plait::detail::webgpu {

/// One adapter. It has a single queue, so all its streams are one. Each kernel is launched from the
/// file beside its `.wgsl`.
class WebGpuBackend final : public Backend, public LoopMapper, public MergingBackend {
 public:
  WebGpuBackend(int index, Adapter adapter)
      : Backend("webgpu", index), adapter_(std::move(adapter)) {}

  DeviceInfo info() override;
  void* allocate(std::size_t bytes) override;
  void deallocate(void* buffer, std::size_t bytes) noexcept override;
  void upload(const void* source, void* buffer, std::size_t offset, std::size_t bytes) override;
  void download(void* buffer, std::size_t offset, std::size_t bytes, void* destination) override;
  void wait_idle() override;
  void raise_deferred_error() override;
  void wait_for_stream(void* /*stream*/) override { wait_idle(); }
  std::shared_ptr<void> create_event() override;
  void record_event(void* event, void* stream) override;
  void wait_for_event(void* event) override;
  bool can_record() const override { return true; }
  std::unique_ptr<Recording> record_work(const std::function<void()>& work) override;

  DType widest_float() const override { return float32; }
  bool has_addresses() const override { return false; }

  void map(const Map& map, Arrays inputs, Arrays outputs) override;
  void run_merged(const Merged& merged, Arrays inputs, Arrays outputs) override;
  void generate(const Generate& generate, Arrays inputs, Arrays outputs) override;
  void reduce(const Reduce& reduce, Arrays inputs, const Array& output) override;
  void gather(const Gather& gather, const Array& source, Arrays indices,
              const Array& output) override;
  void map_rows(const RowMap& map, Arrays inputs, Arrays outputs) override;
  void scatter(const Scatter& scatter, const Array& values, Arrays indices,
               const Array& target) override;
  void matmul(const Matmul& matmul, const Array& a, const Array& b, const Array& output) override;
  void fused_matmul(const FusedMatmul& product, Arrays inputs, Arrays outputs) override;
  void expert_matmul(const ExpertMatmul& product, Arrays inputs, Arrays outputs) override;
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
  KernelSupport supports(const SemiringMatmul& product, Arrays inputs) override;
  void semiring_matmul(const SemiringMatmul& product, const Array& a, const Array& b,
                       const Array& output) override;
  void convolve(const Convolution& convolution, const Array& x, const Array& weight,
                const Array& output) override;
  void sparse_matmul(const SparseMatmul& product, Arrays inputs, Arrays outputs) override;
  void sampled_matmul(const SampledMatmul& product, Arrays inputs, Arrays outputs) override;
  void sparse_solve(const SparseSolve& solve, Arrays inputs, Arrays outputs) override;
  void run_routine(const Routine& routine, Arrays inputs, const Array& output) override;
  std::int64_t most_steps(const Program& program, std::int64_t examples) const override;
  void map_loop(const LoopMap& loop_map, Arrays inputs, Arrays outputs) override;
  using Backend::supports;
  KernelSupport supports(const Factorization& what, Arrays inputs) override;
  void factor(const Factorization& what, Arrays inputs, Arrays outputs) override;
  KernelSupport supports(const Attention& attention, Arrays inputs) override;
  KernelSupport supports(const AttentionGradient& gradient, Arrays inputs) override;
  void attention(const Attention& attention, Arrays inputs, Arrays outputs) override;
  void attention_gradient(const AttentionGradient& gradient, Arrays inputs,
                          Arrays outputs) override;

  const Adapter& adapter() const { return adapter_; }
  /// An estimate of how many workgroups keep the adapter busy, which WebGPU does not report.
  std::int64_t wanted_workgroups() const { return adapter_.is_cpu() ? 8 : 512; }
  /// How far to unroll a loop. On a CPU, the time to compile it would outweigh the gain.
  int unrolling(int on_gpu) const { return adapter_.is_cpu() ? 1 : on_gpu; }
  /// Opens the device on first use, since that costs time and memory.
  Queue& queue();
  /// Queues a dispatch, or writes it down if this thread is recording.
  void run(const Dispatch& dispatch, const char* function);
  /// Some words of a buffer as a `uint32` vector, which does not keep the buffer.
  Array words_of(const Buffer& buffer, std::size_t offset, std::size_t bytes);
  /// The same elements as unsigned integers, for kernels that only move them.
  Array as_bits(Array array, const char* function);
  /// The words in which kernels report an index out of range.
  const Array& fault_record();

 private:
  void patch(const Buffer& buffer, std::size_t offset, std::span<const std::byte> source);

  Adapter adapter_;
  std::once_flag opening_;
  std::atomic<Queue*> queue_{nullptr};
  Array fault_record_;
  std::mutex event_mutex_;
};

}  // namespace plait::detail::webgpu
