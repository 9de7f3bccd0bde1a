// What would make wgpu-native end the process is an exception.

#include <gtest/gtest.h>

#include "backends/webgpu/runtime/queue.hpp"

namespace plait::detail::webgpu {
namespace {

class WebGpuErrors : public testing::Test {
 protected:
  void SetUp() override {
    try {
      adapter = Adapter::find_all().front();
    } catch (const Error& reason) {
      GTEST_SKIP() << reason.what();
    }
  }

  /// It sets the word `y` to its uniform `bytes`.
  static Shader patch() {
    Shader shader;
    shader.define("THREADS", 1);
    for (const char* field : {"end_workgroup", "bytes", "mask", "first_workgroup", "grid_width"})
      shader.add_uniform(field);
    shader.add_binding(1, 1, 16, true);
    shader.add_operand("y", uint32, Access::single, 0);
    shader.include("patch");
    return shader;
  }

  Adapter adapter{};
};

TEST_F(WebGpuErrors, AnInvalidShaderThrows) {
  Connection connection(adapter);
  EXPECT_THROW(connection.new_pipeline("fn main( {", {}, "test"), Error);
  EXPECT_NE(connection.new_buffer(64, WGPUBufferUsage_Storage), nullptr);
}

TEST_F(WebGpuErrors, TheQueueWorksAfterInvalidWork) {
  Queue queue(adapter);
  const Buffer& buffer = *queue.allocate(64);
  const Windows whole{{&buffer, 0, 64, true}};
  const Dispatch valid{
      queue.pipeline_of(patch(), whole, "test"), whole, {1, 7, ~0U, 0, 1, 0, 0}, {1, 1}};

  Dispatch invalid = valid;
  invalid.windows[0].bytes = 128;
  EXPECT_THROW(queue.add(invalid, "test"), Error);
  invalid = valid;
  invalid.grid[1] = ~0U;
  EXPECT_THROW((queue.add(invalid, "test"), queue.wait()), Error);
  std::array<std::uint32_t, 32> words{};
  EXPECT_THROW(queue.write(buffer, 0, std::as_bytes(std::span(words))), Error);
  EXPECT_THROW(queue.read(buffer, 0, std::as_writable_bytes(std::span(words))), Error);

  queue.add(valid, "test");
  queue.read(buffer, 0, std::as_writable_bytes(std::span(words).first(1)));
  EXPECT_EQ(words[0], 7U);
}

TEST_F(WebGpuErrors, ADispatchOutlivesItsPipelinesEviction) {
  Queue queue(adapter);
  const Buffer& buffer = *queue.allocate(64);
  const Windows whole{{&buffer, 0, 64, true}};
  const Dispatch kept{
      queue.pipeline_of(patch(), whole, "test"), whole, {1, 7, ~0U, 0, 1, 0, 0}, {1, 1}};
  for (int i = 0; i < 1 << 12 && kept.pipeline.use_count() > 1; ++i) {
    Shader other = patch();
    other.define("VARIANT", i);
    queue.pipeline_of(other, whole, "test");
  }
  EXPECT_EQ(kept.pipeline.use_count(), 1);

  queue.add(kept, "test");
  std::array<std::uint32_t, 1> word{};
  queue.read(buffer, 0, std::as_writable_bytes(std::span(word)));
  EXPECT_EQ(word[0], 7U);
}

TEST_F(WebGpuErrors, ALostDeviceKeepsThrowing) {
  Connection connection(adapter);
  reinterpret_cast<WGPUProcDeviceDestroy>(wgpu().symbol("wgpuDeviceDestroy"))(connection.device());
  EXPECT_THROW(connection.new_buffer(64, WGPUBufferUsage_Storage), Error);
  EXPECT_THROW(connection.check("test"), Error);
}

}  // namespace
}  // namespace plait::detail::webgpu
