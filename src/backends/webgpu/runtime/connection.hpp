#pragma once

#include <optional>
#include <span>

#include "backends/webgpu/runtime/adapter.hpp"
#include "plait/small_vector.hpp"

namespace plait::detail::webgpu {

/// The bytes that a shader's uniforms may fill.
inline constexpr std::size_t uniform_bytes = 32 << 10;

/// What a tensor's storage points to.
struct Buffer {
  Owned<WGPUBuffer> handle;
  std::size_t bytes;
};

/// The bytes of a buffer that one binding shows.
struct Window {
  const Buffer* buffer;
  std::size_t offset;
  std::size_t bytes;
  bool is_written;

  friend bool operator==(const Window&, const Window&) = default;
};
using Windows = SmallVector<Window, 8>;

struct Pipeline {
  Owned<WGPUBindGroupLayout> layout;
  Owned<WGPUComputePipeline> handle;
};

/// What WebGPU calls a device: it makes objects, and turns their errors into exceptions. It is for
/// one thread at a time.
///
/// wgpu-native ends the process if an invalid object is submitted or a lost device is waited for.
/// So every call is followed by `check`, and nothing is used that has not passed it.
class Connection {
 public:
  explicit Connection(const Adapter& adapter);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  WGPUDevice device() const { return device_; }
  /// Throws, once, the first error since the last check. A lost device throws every time.
  void check(const char* function);

  /// Null if there is no room.
  std::unique_ptr<Buffer> new_buffer(std::size_t bytes, WGPUBufferUsage usage);
  /// A buffer of the queue's own, which copies fill. Throws `MemoryError` if there is no room.
  std::unique_ptr<Buffer> new_staging_buffer(std::size_t bytes, WGPUBufferUsage usage);
  /// Binding 0 has the uniforms, and the rest are written if those of `windows` are.
  Pipeline new_pipeline(const std::string& source, const Windows& windows, const char* function);
  Owned<WGPUBindGroup> new_bind_group(const Pipeline& pipeline, const Buffer& uniforms,
                                      const Windows& windows, const char* function);

 private:
  struct Failure {
    WGPUErrorType type;
    std::string message;
  };

  WGPUDevice device_ = nullptr;
  std::optional<Failure> failure_;
  std::optional<std::string> loss_;
};

}  // namespace plait::detail::webgpu
