// Launches `merged.cuh`.

#include "backends/cuda/runtime/merging.hpp"

#include "backends/cuda/runtime/merged_params.hpp"

namespace plait::detail::cuda {
namespace {

class KernelMerger final : public Merger {
 public:
  explicit KernelMerger(CudaBackend& backend) : backend_(backend) {}

 private:
  bool has_room(const Stages& stages, const HeldLaunch& launch) const override {
    constexpr std::size_t most_parameter_bytes = 4096;
    std::size_t bytes = sizeof(kernels::StageBlocks) * Merged::most_parts;
    for (const Stage& stage : stages) bytes += stage.launch.arguments.byte_count();
    return bytes + launch.arguments.byte_count() <= most_parameter_bytes;
  }

  void launch_together(Stages stages) override {
    const HeldLaunch& first = stages[0].launch;
    if (stages.size() == 1)
      return backend_.launch(first.spec, {stages[0].blocks}, first.arguments, first.function);
    KernelSpec kernel("backends/cuda/runtime/merged.cuh", "MergedKernel");
    Arguments arguments;
    std::int64_t chained = 0;
    for (int i = 0; i < std::ssize(stages); ++i) {
      kernel.with_stage(i, stages[i].launch.spec);
      chained |= std::int64_t{stages[i].is_chained ? 1 : 0} << i;
      arguments.append(kernels::StageBlocks{static_cast<kernels::uint32>(stages[i].first_block),
                                            static_cast<kernels::uint32>(stages[i].blocks)});
    }
    kernel.with("STAGES", std::ssize(stages)).with("CHAINED", chained);
    for (const Stage& stage : stages) arguments.append(stage.launch.arguments);
    backend_.launch(kernel, {stages.back().end_block()}, arguments, first.function);
  }

  CudaBackend& backend_;
};

}  // namespace

void CudaBackend::run_merged(const Merged& merged, Arrays inputs, Arrays outputs) {
  KernelMerger(*this).run(merged, *this, inputs, outputs);
}

}  // namespace plait::detail::cuda
