#include "core/storage.hpp"

#include <algorithm>

#include "core/buffer_pool.hpp"
#include "platform/errors.hpp"

namespace plait::detail {

Storage::Storage(Runtime& runtime, std::size_t bytes, const char* function)
    : Storage(runtime, bytes) {
  materialize(function);
}

void Storage::materialize(const char* function) {
  if (BufferPool* pool = runtime_.current_pool(); pool != nullptr && bytes_ > 0) [[unlikely]] {
    extras_ = std::make_unique<Extras>(Extras{.loan = pool->lend(bytes_, function)});
    buffer_.memory = extras_->loan->memory;
  } else if (bytes_ > 0) {
    buffer_ = runtime_.cache().acquire(bytes_, runtime_.current_stream(), function);
  }
  origin_ = Origin::cache;
}

Storage::Storage(Runtime& runtime, void* memory, std::function<void()> deleter)
    : runtime_(runtime),
      buffer_{.memory = memory},
      extras_(new Extras{std::move(deleter)}),
      origin_(Origin::foreign) {}

Storage::Storage(Runtime& runtime, std::size_t bytes)
    : runtime_(runtime), bytes_(bytes), origin_(Origin::placeholder) {}

Storage::~Storage() {
  if (extras_) finish_with_extras();
  if (buffer_.bin != nullptr) runtime_.cache().release(buffer_);
}

void Storage::finish_with_extras() noexcept {
  try {
    for (void* stream : extras_->streams) runtime_.order_after(buffer_.bin->stream, stream);
    if (extras_->deleter) runtime_.wait_idle();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The device has failed or the process is exiting, so no work is left to wait for. A failure
    // is lasting, and the next call reports it.
  }
  if (extras_->deleter) extras_->deleter();
}

void Storage::record_stream(void* stream) {
  if (buffer_.bin == nullptr || stream == buffer_.bin->stream) return;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (!extras_) extras_ = std::make_unique<Extras>();
  if (std::ranges::count(extras_->streams, stream) == 0) extras_->streams.push_back(stream);
}

}  // namespace plait::detail
