#pragma once

#include "backends/webgpu/runtime/connection.hpp"

namespace plait::detail::webgpu {

/// A buffer through which the host reads. Its copies arrive once their submission has run, while
/// later ones may still be running. The library holds its address from `request` until it has
/// arrived.
class Readback {
 public:
  /// Throws `MemoryError` if there is no room.
  Readback(Connection& connection, std::size_t bytes);
  Readback(const Readback&) = delete;
  Readback& operator=(const Readback&) = delete;

  std::size_t capacity() const { return staging_->bytes; }
  /// Forgets the copies. They must have arrived, if they were requested.
  void clear();
  /// Encodes a copy of whole words, and returns its offset in `bytes`.
  std::size_t add(WGPUCommandEncoder encoder, const Buffer& source, std::size_t offset,
                  std::size_t bytes);
  /// Asks for the copies, which have just been submitted.
  void request(WGPUSubmissionIndex submission);
  WGPUSubmissionIndex submission() const { return submission_; }
  /// This changes only while the device is polled or given work.
  bool is_on_its_way() const { return is_on_its_way_; }
  /// The copies, which have arrived. Throws if they could not be mapped.
  const std::byte* bytes();

 private:
  std::unique_ptr<Buffer> staging_;
  std::size_t filled_ = 0;
  WGPUSubmissionIndex submission_ = 0;
  bool is_on_its_way_ = false;
  bool is_mapped_ = false;
  const void* mapping_ = nullptr;
};

}  // namespace plait::detail::webgpu
