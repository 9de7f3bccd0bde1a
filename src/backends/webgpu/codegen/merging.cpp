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
    for (std::size_t i = 0; i < stages.size(); ++i) {
      const ShaderLaunch& own = stages[i].launch.shader;
      all.define({"IS_CHAINED", i}, stages[i].is_chained);
      all.pass({"first", i}, stages[i].first_block);
      for (const ShaderOperand& operand : own.operands_) all.operands_.push_back(operand);
      all.steps_in_thread_ = std::max(all.steps_in_thread_, own.steps_in_thread_);
    }
    const ShaderLaunch::Grid grid = all.pass_grid(stages.back().end_block(), workgroup_size);
    const Bindings bindings(backend_, all.operands_, all.function());
    bindings.describe_bindings(all);
    all.include("merged");
    all.finish_uniforms();
    std::size_t first_operand = 0;
    for (Stage& stage : stages) {
      ShaderLaunch& own = stage.launch.shader;
      own.pass_grid(stage.blocks, workgroup_size);
      bindings.describe_operands(own, own.fields_, first_operand, own.operands_.size());
      first_operand += own.operands_.size();
      own.include(stage.launch.file);
      // An array cannot be empty.
      if (own.table_.empty()) own.table_.resize(4);
      all.add_stage(own, std::ssize(own.table_) / 4);
      own.finish_uniforms();
      for (const std::uint32_t word : own.fields_) all.fields_.push_back(word);
    }
    all.dispatch(bindings, grid);
  }

  WebGpuBackend& backend_;
};

void WebGpuBackend::run_merged(const Merged& merged, Arrays inputs, Arrays outputs) {
  ShaderMerger(*this).run(merged, *this, inputs, outputs);
}

}  // namespace plait::detail::webgpu
