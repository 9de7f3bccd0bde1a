// Dispatches `merged.wgsl`.

#include "backends/webgpu/codegen/shader_launch.hpp"

namespace plait::detail::webgpu {

class ShaderMerger final : public Merger {
 public:
  explicit ShaderMerger(WebGpuBackend& backend) : backend_(backend) {}

 private:
  bool has_room(const Stages& stages, const HeldLaunch& launch) const override {
    std::size_t operands = launch.shader.operands_.size();
    std::size_t bytes = launch.shader.workgroup_bytes_;
    for (const Stage& stage : stages) {
      operands += stage.launch.shader.operands_.size();
      bytes += stage.launch.shader.workgroup_bytes_;
    }
    const WGPULimits& limits = backend_.adapter().limits;
    return operands <= limits.maxStorageBuffersPerShaderStage &&
           bytes <= limits.maxComputeWorkgroupStorageSize;
  }

  void launch_together(Stages stages) override {
    if (stages.size() == 1)
      return stages[0].launch.shader.run(stages[0].launch.file, stages[0].blocks);
    ShaderLaunch all(backend_, stages[0].launch.shader.function());
    all.define("STAGES", std::ssize(stages));
    std::vector<ShaderLaunch::Stage> called;
    for (std::size_t i = 0; i < stages.size(); ++i) {
      all.define({"IS_CHAINED", i}, stages[i].is_chained);
      all.pass({"first", i}, stages[i].first_block);
      called.push_back({&stages[i].launch.shader, stages[i].launch.file, stages[i].blocks});
    }
    all.run_stages("merged", called, stages.back().end_block());
  }

  WebGpuBackend& backend_;
};

void WebGpuBackend::run_merged(const Merged& merged, Arrays inputs, Arrays outputs) {
  ShaderMerger(*this).run(merged, *this, inputs, outputs);
}

}  // namespace plait::detail::webgpu
