// An adapter's memory, and its reports of errors.

#include "backends/webgpu/runtime/backend.hpp"

#include <cstring>

#include "backends/webgpu/codegen/shader_launch.hpp"
#include "backends/webgpu/entry.hpp"
#include "core/scoped_value.hpp"
#include "platform/fork.hpp"
#include "primitives/indexing.hpp"

namespace plait::detail::webgpu {
namespace {

const Buffer& buffer_at(void* memory) { return *static_cast<const Buffer*>(memory); }

/// WebGPU's command buffers serve once, so a replay encodes the dispatches again.
struct RecordedDispatches final : Recording {
  RecordedDispatches(WebGpuBackend& device, std::vector<Dispatch> dispatches)
      : backend(device), list(device.queue().list_of(std::move(dispatches))) {}

  void replay() override { backend.queue().add(list); }

  WebGpuBackend& backend;
  DispatchList list;
};

thread_local std::vector<Dispatch>* recording = nullptr;

/// Throws, and so ends the recording, if there is one.
void refuse_to_record() {
  if (recording != nullptr) fail<Error>("replay", "work that involves the host cannot be recorded");
}

}  // namespace

const Discovery& discover() {
  static const Discovery* found = [] {
    auto* discovery = new Discovery();
    try {
      for (Adapter& adapter : Adapter::find_all()) {
        const int index = static_cast<int>(discovery->backends.size());
        discovery->backends.push_back(new WebGpuBackend(index, std::move(adapter)));
      }
    } catch (const Error& reason) {
      discovery->why_none = reason.what();
    }
    return discovery;
  }();
  return *found;
}

bool is_software(const Backend& backend) {
  return static_cast<const WebGpuBackend&>(backend).adapter().is_cpu();
}

Queue& WebGpuBackend::queue() {
  webgpu_driver.require_own();
  std::call_once(opening_, [&] {
    auto opened = std::make_unique<Queue>(adapter_);
    fault_record_ = words_of(opened->fault_record(), 0, sizeof(IndexFault));
    queue_ = opened.release();
  });
  return *queue_;
}

Array WebGpuBackend::words_of(const Buffer& buffer, std::size_t offset, std::size_t bytes) {
  const auto in_words = [](std::size_t count) { return static_cast<std::int64_t>(count / 4); };
  return {{{in_words(bytes)}, {1}, in_words(offset)},
          uint32,
          std::make_shared<Storage>(*this, const_cast<Buffer*>(&buffer), nullptr)};
}

Array WebGpuBackend::as_bits(Array array, const char* function) {
  require(array.dtype, function);
  array.dtype = unsigned_type(array.dtype.itemsize());
  return array;
}

DeviceInfo WebGpuBackend::info() {
  const auto largest = static_cast<std::int64_t>(adapter_.limits.maxBufferSize);
  return {adapter_.name, adapter_.api, largest, largest};
}

void* WebGpuBackend::allocate(std::size_t bytes) {
  if (bytes > adapter_.limits.maxBufferSize) {
    fail<MemoryError>("allocate", "out of memory on ", device(), ": ", bytes,
                      " bytes were asked for, and a buffer holds at most ",
                      adapter_.limits.maxBufferSize);
  }
  return queue().allocate(bytes);
}

void WebGpuBackend::deallocate(void* buffer, std::size_t /*bytes*/) noexcept {
  if (!webgpu_driver.is_inherited()) queue_.load()->deallocate(*static_cast<Buffer*>(buffer));
}

void WebGpuBackend::upload(const void* source, void* buffer, std::size_t offset,
                           std::size_t bytes) {
  refuse_to_record();
  const std::span all(static_cast<const std::byte*>(source), bytes);
  const std::size_t head = std::min(-offset % 4, bytes);
  const std::size_t words = (bytes - head) / 4 * 4;
  if (words > 0) queue().write(buffer_at(buffer), offset + head, all.subspan(head, words));
  patch(buffer_at(buffer), offset, all.first(head));
  patch(buffer_at(buffer), offset + head + words, all.subspan(head + words));
}

/// Writes bytes that lie within one word.
void WebGpuBackend::patch(const Buffer& buffer, std::size_t offset,
                          std::span<const std::byte> source) {
  if (source.empty()) return;
  std::uint32_t bytes = 0;
  std::memcpy(&bytes, source.data(), source.size());
  const std::size_t shift = 8 * (offset % 4);
  ShaderLaunch kernel(*this, "to_device");
  kernel.pass("bytes", bytes << shift);
  kernel.pass("mask", ((1U << 8 * source.size()) - 1) << shift);
  kernel.write("y", words_of(buffer, offset, 4));
  kernel.run("patch", 1, 1);
}

void WebGpuBackend::download(void* buffer, std::size_t offset, std::size_t bytes,
                             void* destination) {
  refuse_to_record();
  queue().read(buffer_at(buffer), offset, {static_cast<std::byte*>(destination), bytes});
}

void WebGpuBackend::wait_idle() {
  refuse_to_record();
  if (queue_ != nullptr) queue().wait();
}

std::shared_ptr<void> WebGpuBackend::create_event() { return std::make_shared<Queue::Mark>(); }

void WebGpuBackend::record_event(void* event, void* /*stream*/) {
  refuse_to_record();
  Queue::Mark mark = queue().mark();
  const std::scoped_lock lock(event_mutex_);
  static_cast<Queue::Mark*>(event)->swap(mark);
}

void WebGpuBackend::wait_for_event(void* event) {
  refuse_to_record();
  std::unique_lock lock(event_mutex_);
  const Queue::Mark mark = *static_cast<Queue::Mark*>(event);
  lock.unlock();
  if (mark != nullptr) queue().wait(*mark);
}

std::unique_ptr<Recording> WebGpuBackend::record_work(const std::function<void()>& work) {
  std::vector<Dispatch> dispatches;
  const ScopedValue writing_down(recording, &dispatches);
  work();
  return std::make_unique<RecordedDispatches>(*this, std::move(dispatches));
}

void WebGpuBackend::run(const Dispatch& dispatch, const char* function) {
  if (recording != nullptr) return recording->push_back(dispatch);
  queue().add(dispatch, function);
}

const Array& WebGpuBackend::fault_record() {
  queue();
  return fault_record_;
}

void WebGpuBackend::raise_deferred_error() {
  refuse_to_record();
  webgpu_driver.require_own();
  if (queue_ == nullptr) return;
  if (const auto fault = queue().take_fault())
    fail_index(fault->function, fault->index, fault->size);
}

}  // namespace plait::detail::webgpu
