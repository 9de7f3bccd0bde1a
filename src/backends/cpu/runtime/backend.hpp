#pragma once

#include "primitives/backend.hpp"
#include "primitives/loop_map.hpp"

namespace plait::detail::cpu {

/// The kernels are defined in the folders beside this one, by technique.
class CpuBackend final : public Backend, public LoopMapper {
 public:
  CpuBackend() : Backend("cpu", 0) {}

  DeviceInfo info() override;
  bool is_host() const override { return true; }
  void* allocate(std::size_t bytes) override;
  void deallocate(void* buffer, std::size_t bytes) noexcept override;
  void upload(const void* source, void* buffer, std::size_t offset, std::size_t bytes) override;
  void download(void* buffer, std::size_t offset, std::size_t bytes, void* destination) override;

  void map(const Map& map, Arrays inputs, Arrays outputs) override;
  void map_each(const MapEach& map, Arrays inputs, Arrays outputs) override;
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
  void scan(const Scan& scan, const Array& input, const Array& output) override;
  void sort(const Sort& sort, const Array& input, const Array& output) override;
  KernelSupport supports(const FindExtreme&, Arrays) override { return {.has_kernel = true}; }
  void find_extreme(const FindExtreme& find, const Array& input, const Array& output) override;
  KernelSupport supports(const Search&, Arrays) override { return {.has_kernel = true}; }
  void search(const Search& search, const Array& sorted, const Array& sought,
              const Array& output) override;
  void fourier(const Fourier& what, const Array& input, const Array& output) override;
  void count_flags(const CountFlags& count, const Array& flags, const Array& output) override;
  void locate_flags(const LocateFlags& locate, const Array& flags, const Array& ends,
                    const Array& output) override;
  KernelSupport supports(const SemiringMatmul&, Arrays) override { return {.has_kernel = true}; }
  void semiring_matmul(const SemiringMatmul& product, const Array& a, const Array& b,
                       const Array& output) override;
  void convolve(const Convolution& convolution, const Array& x, const Array& weight,
                const Array& output) override;
  KernelSupport supports(const Factorization& what, Arrays inputs) override;
  void factor(const Factorization& what, Arrays inputs, Arrays outputs) override;
  void sparse_matmul(const SparseMatmul& product, Arrays inputs, Arrays outputs) override;
  void sampled_matmul(const SampledMatmul& product, Arrays inputs, Arrays outputs) override;
  KernelSupport supports(const SparsePair&, Arrays /*inputs*/) override {
    return {.has_kernel = true};
  }
  void sparse_pair(const SparsePair& pair, Arrays inputs, Arrays outputs) override;
  void sparse_solve(const SparseSolve& solve, Arrays inputs, Arrays outputs) override;
  void run_routine(const Routine& routine, Arrays inputs, const Array& output) override;
  std::int64_t most_steps(const Program& program, std::int64_t examples) const override;
  void map_loop(const LoopMap& loop_map, Arrays inputs, Arrays outputs) override;
  KernelSupport supports(const Attention& attention, Arrays inputs) override;
  KernelSupport supports(const AttentionGradient& gradient, Arrays inputs) override;
  void attention(const Attention& attention, Arrays inputs, Arrays outputs) override;
  void attention_gradient(const AttentionGradient& gradient, Arrays inputs,
                          Arrays outputs) override;
};

}  // namespace plait::detail::cpu
