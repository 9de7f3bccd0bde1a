// Uploads through pinned memory, which the GPU reads when its stream gets that far.

#include <algorithm>

#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {
namespace {

/// The driver puts a copy this small into the stream itself.
constexpr std::size_t inline_bytes = 64 << 10;
constexpr std::size_t staging_bytes = 4 << 20;
constexpr std::size_t most_stagings = 64;

}  // namespace

void CudaBackend::upload_without_waiting(const void* source, void* buffer, std::size_t offset,
                                         std::size_t bytes) {
  refuse_to_record();
  if (bytes <= inline_bytes) return upload(source, buffer, offset, bytes);
  const Scope scope(*this);
  const std::scoped_lock lock(staging_mutex_);
  for (std::size_t done = 0; done < bytes; done += staging_bytes) {
    const bool is_busy =
        stagings_.empty() ||
        driver().cuEventQuery(static_cast<CUevent>(stagings_[0].copied.get())) != CUDA_SUCCESS;
    if (is_busy && stagings_.size() < most_stagings) {
      Staging added{nullptr, create_event()};
      check(driver().cuMemHostAlloc(&added.memory, staging_bytes, 0), "to_device");
      stagings_.push_back(std::move(added));
    } else {
      wait_for_event(stagings_[0].copied.get());
      std::ranges::rotate(stagings_, stagings_.begin() + 1);
    }
    const auto& [memory, copied] = stagings_.back();
    const std::size_t length = std::min(staging_bytes, bytes - done);
    std::memcpy(memory, static_cast<const std::byte*>(source) + done, length);
    check(driver().cuMemcpyHtoDAsync(reinterpret_cast<CUdeviceptr>(buffer) + offset + done, memory,
                                     length, stream()),
          "to_device");
    record_event(copied.get(), stream());
  }
}

}  // namespace plait::detail::cuda
