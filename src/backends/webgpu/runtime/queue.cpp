#include "backends/webgpu/runtime/queue.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "platform/fork.hpp"

namespace plait::detail::webgpu {
namespace {

/// A batch has 4 dispatches, and twice as many for each batch in flight, up to this many times. So
/// an idle GPU starts soon, and a busy one pays for few submissions.
constexpr std::size_t first_batch = 4;
constexpr std::size_t doublings = 4;
constexpr std::size_t most_in_flight = 16;
constexpr std::size_t batch_uniform_bytes = 128 << 10;
constexpr std::size_t most_bind_groups = 8192;
/// A driver may keep a megabyte for each.
constexpr std::size_t most_pipelines = 2048;
/// Copies pass through memory of the driver's, in pieces of this size.
constexpr std::size_t piece_bytes = 32 << 20;
constexpr std::size_t record_bytes = 32;
static_assert(sizeof(IndexFault) <= record_bytes);
/// How many buffers a mark copies at most, and how long they may be.
constexpr std::size_t most_watched = 8;
constexpr std::size_t longest_watched = 4096;

}  // namespace

std::size_t Queue::Hash::operator()(const Bound& bound) const {
  auto hash = reinterpret_cast<std::uintptr_t>(bound.pipeline.get());
  for (const Window& window : bound.windows) {
    hash = hash * 1000003 + reinterpret_cast<std::uintptr_t>(window.buffer) + window.offset;
  }
  return hash;
}

Queue::Queue(const Adapter& adapter)
    : connection_(adapter),
      queue_(wgpu().wgpuDeviceGetQueue(connection_.device())),
      uniform_alignment_(adapter.limits.minUniformBufferOffsetAlignment),
      slice_steps_(adapter.slice.steps),
      spinning_time_(adapter.is_cpu() ? 20 : 3000),
      uniforms_(connection_.new_staging_buffer(batch_uniform_bytes + 2 * uniform_bytes,
                                               WGPUBufferUsage_Uniform)),
      readback_(std::make_unique<Readback>(connection_, longest_watched)),
      fault_record_(connection_.new_staging_buffer(
          record_bytes, WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc)) {}

Buffer* Queue::allocate(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const std::unique_ptr<Buffer> made = connection_.new_buffer(
      bytes, WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst);
  if (made == nullptr) return nullptr;
  const auto vacant = std::ranges::find_if(buffers_, [&](const Buffer& buffer) {
    return buffer.handle == nullptr && buffer.bytes == bytes;
  });
  if (vacant == buffers_.end()) return &buffers_.emplace_back(std::move(*made));
  return &(*vacant = std::move(*made));
}

void Queue::deallocate(Buffer& buffer) noexcept {
  const std::scoped_lock lock(mutex_);
  // Cached bind groups would keep the memory alive, and mistake the next buffer at this address for
  // this one.
  bind_groups_.clear();
  std::erase_if(watched_, [&](const Watched& watched) { return watched.buffer == &buffer; });
  buffer.handle.reset();
}

void Queue::write(const Buffer& buffer, std::size_t offset, std::span<const std::byte> source) {
  const std::scoped_lock lock(mutex_);
  upload(buffer, offset, source);
}

void Queue::upload(const Buffer& buffer, std::size_t offset, std::span<const std::byte> source) {
  constexpr const char* function = "to_device";
  note_write(buffer);
  // A write goes before the next submission, so the batch must go first.
  if (batch_size_ > 0) submit(function);
  for (std::size_t done = 0; done < source.size(); done += piece_bytes) {
    if (uploaded_ >= 4 * piece_bytes) finish(function);
    const std::size_t bytes = std::min(piece_bytes, source.size() - done);
    wgpu().wgpuQueueWriteBuffer(queue_, buffer.handle.get(), offset + done, &source[done], bytes);
    connection_.check(function);
    uploaded_ += bytes;
  }
}

void Queue::note_write(const Buffer& buffer) {
  for (Watched& watched : watched_) {
    if (watched.buffer == &buffer) watched.mark = nullptr;
  }
}

void Queue::read(const Buffer& buffer, std::size_t offset, std::span<std::byte> destination) {
  constexpr const char* function = "read";
  const std::scoped_lock lock(mutex_);
  if (buffer.bytes <= longest_watched) {
    const auto known = std::ranges::find(watched_, &buffer, &Watched::buffer);
    if (known != watched_.end()) {
      std::rotate(known, known + 1, watched_.end());
    } else {
      if (watched_.size() == most_watched) watched_.erase(watched_.begin());
      watched_.push_back({&buffer});
    }
    if (const Watched& watched = watched_.back(); watched.mark != nullptr) {
      const std::byte* copy = await(*watched.mark, function) + watched.offset;
      std::memcpy(destination.data(), copy + offset, destination.size());
      return;
    }
  }
  // Only whole words can be copied.
  const std::size_t skipped = offset % 4;
  for (std::size_t done = 0; done < destination.size();) {
    const std::size_t bytes = std::min(piece_bytes - record_bytes - 4, destination.size() - done);
    const std::size_t copied = round_up(skipped + bytes, 4);
    if (readback_->capacity() < record_bytes + copied)
      readback_ = std::make_unique<Readback>(connection_, std::bit_ceil(record_bytes + copied));
    begin(*readback_);
    const std::size_t at = readback_->add(encoder(), buffer, offset + done - skipped, copied);
    send(*readback_, function);
    std::memcpy(&destination[done], await(*readback_, function) + at + skipped, bytes);
    done += bytes;
  }
}

Queue::Mark Queue::mark() {
  const std::scoped_lock lock(mutex_);
  const auto spare = std::ranges::find_if(
      marks_, [](const Mark& old) { return old.use_count() == 1 && !old->is_on_its_way(); });
  constexpr std::size_t bytes = record_bytes + most_watched * longest_watched;
  Mark made = spare != marks_.end()
                  ? *spare
                  : marks_.emplace_back(std::make_shared<Readback>(connection_, bytes));
  begin(*made);
  // The copies count only once they have been submitted.
  std::vector<Watched> copied = watched_;
  for (Watched& watched : copied) {
    const Buffer& buffer = *watched.buffer;
    if (watched.mark == nullptr)
      watched = {&buffer, made, made->add(encoder(), buffer, 0, buffer.bytes)};
  }
  send(*made, "Event");
  watched_ = std::move(copied);
  return made;
}

void Queue::wait(Readback& mark) {
  const std::scoped_lock lock(mutex_);
  await(mark, "synchronize");
}

void Queue::wait() {
  const std::scoped_lock lock(mutex_);
  finish("synchronize");
}

void Queue::finish(const char* function) {
  connection_.check(function);
  if (batch_size_ == 0 && uploaded_ == 0 && in_flight_.empty()) return;
  begin(*readback_);
  send(*readback_, function);
  await(*readback_, function);
}

void Queue::begin(Readback& readback) {
  readback.clear();
  end_pass();
  readback.add(encoder(), *fault_record_, 0, record_bytes);
}

void Queue::send(Readback& readback, const char* function) {
  submit(function);
  readback.request(last_submission_);
}

const std::byte* Queue::await(Readback& readback, const char* function) {
  const WGPUSubmissionIndex submission = readback.submission();
  const auto until = std::chrono::steady_clock::now() + spinning_time_;
  while (readback.is_on_its_way()) {
    const bool sleeps = std::chrono::steady_clock::now() >= until;
    wgpu().wgpuDevicePoll(connection_.device(), sleeps ? 1 : 0, sleeps ? &submission : nullptr);
  }
  connection_.check(function);
  std::erase_if(in_flight_, [&](WGPUSubmissionIndex batch) { return batch <= submission; });
  if (&readback == readback_.get()) uploaded_ = 0;

  const std::byte* bytes = readback.bytes();
  IndexFault fault{};
  std::memcpy(&fault, bytes, sizeof fault);
  if (fault.is_set != 0 && submission > last_stale_) fault_ = fault;
  return bytes;
}

std::optional<IndexFault> Queue::take_fault() {
  const std::scoped_lock lock(mutex_);
  if (!fault_) return std::nullopt;
  upload(*fault_record_, 0, std::array<std::byte, record_bytes>{});
  last_stale_ = last_submission_;
  return std::exchange(fault_, std::nullopt);
}

std::shared_ptr<const Pipeline> Queue::pipeline_of(const Shader& shader, const Windows& windows,
                                                   const char* function) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = pipelines_.find(shader); found != pipelines_.end()) {
    found->second.last_use = ++pipeline_uses_;
    return found->second.pipeline;
  }
  if (pipelines_.size() >= most_pipelines) evict_pipelines();
  // A recording may be the last owner, also in a forked child.
  const auto release = [](const Pipeline* pipeline) {
    if (!webgpu_driver.is_inherited()) delete pipeline;
  };
  const std::shared_ptr<const Pipeline> made(
      new Pipeline(connection_.new_pipeline(shader.source(function), windows, function)), release);
  pipelines_.emplace(shader, Compiled{made, ++pipeline_uses_});
  return made;
}

void Queue::evict_pipelines() {
  std::vector<std::uint64_t> uses;
  uses.reserve(pipelines_.size());
  for (const auto& [shader, compiled] : pipelines_) uses.push_back(compiled.last_use);
  const auto median = uses.begin() + std::ssize(uses) / 2;
  std::ranges::nth_element(uses, median);
  std::erase_if(pipelines_, [&](const auto& entry) { return entry.second.last_use < *median; });
  bind_groups_.clear();
}

void Queue::add(const Dispatch& dispatch, const char* function) {
  const std::scoped_lock lock(mutex_);
  if (4 * batch_uniforms_.size() >= batch_uniform_bytes) submit(function);
  encode(dispatch, *uniforms_, append_uniforms(dispatch, batch_uniforms_), function);
}

DispatchList Queue::list_of(std::vector<Dispatch> dispatches) {
  std::unique_lock lock(mutex_);
  std::vector<std::uint32_t> words;
  for (const Dispatch& dispatch : dispatches) append_uniforms(dispatch, words);
  std::unique_ptr<Buffer> uniforms =
      connection_.new_staging_buffer(4 * words.size() + uniform_bytes, WGPUBufferUsage_Uniform);
  upload(*uniforms, 0, std::as_bytes(std::span(words)));
  lock.unlock();
  const auto release = [this](Buffer* buffer) {
    if (webgpu_driver.is_inherited()) return;
    deallocate(*std::unique_ptr<Buffer>(buffer));
  };
  return {std::move(dispatches), {uniforms.release(), release}};
}

void Queue::add(const DispatchList& list) {
  const std::scoped_lock lock(mutex_);
  std::uint32_t offset = 0;
  for (const Dispatch& dispatch : list.dispatches) {
    encode(dispatch, *list.uniforms, offset, "replay");
    offset += round_up(4 * dispatch.uniforms.size(), uniform_alignment_);
  }
}

std::uint32_t Queue::append_uniforms(const Dispatch& dispatch,
                                     std::vector<std::uint32_t>& words) const {
  const auto offset = static_cast<std::uint32_t>(4 * words.size());
  words.insert(words.end(), dispatch.uniforms.begin(), dispatch.uniforms.end());
  words.resize(round_up(words.size(), uniform_alignment_ / 4));
  return offset;
}

WGPUBindGroup Queue::bind_group_of(const Dispatch& dispatch, const Buffer& uniforms,
                                   const char* function) {
  const Bound key{dispatch.pipeline, &uniforms, dispatch.windows};
  if (const auto found = bind_groups_.find(key); found != bind_groups_.end()) {
    return found->second.get();
  }
  if (bind_groups_.size() >= most_bind_groups) bind_groups_.clear();
  auto made = connection_.new_bind_group(*key.pipeline, uniforms, key.windows, function);
  return bind_groups_.emplace(key, std::move(made)).first->second.get();
}

void Queue::encode(const Dispatch& dispatch, const Buffer& uniforms, std::uint32_t offset,
                   const char* function) {
  WGPUBindGroup bind_group = bind_group_of(dispatch, uniforms, function);
  for (const Window& window : dispatch.windows) {
    if (window.is_written) note_write(*window.buffer);
  }
  if (pass_ == nullptr) pass_.reset(wgpu().wgpuCommandEncoderBeginComputePass(encoder(), nullptr));
  wgpu().wgpuComputePassEncoderSetPipeline(pass_.get(), dispatch.pipeline->handle.get());
  wgpu().wgpuComputePassEncoderSetBindGroup(pass_.get(), 0, bind_group, 1, &offset);
  wgpu().wgpuComputePassEncoderDispatchWorkgroups(pass_.get(), dispatch.grid[0], dispatch.grid[1],
                                                  1);
  batch_steps_ += dispatch.steps;
  if (++batch_size_ >= first_batch << std::min(in_flight_.size(), doublings) ||
      batch_steps_ >= slice_steps_ / 2) {
    submit(function);
  }
}

WGPUCommandEncoder Queue::encoder() {
  if (encoder_ == nullptr) {
    encoder_.reset(wgpu().wgpuDeviceCreateCommandEncoder(connection_.device(), nullptr));
  }
  return encoder_.get();
}

void Queue::end_pass() {
  if (pass_ != nullptr) wgpu().wgpuComputePassEncoderEnd(pass_.get());
  pass_.reset();
}

void Queue::submit(const char* function) {
  end_pass();
  if (!batch_uniforms_.empty()) {
    wgpu().wgpuQueueWriteBuffer(queue_, uniforms_->handle.get(), 0, batch_uniforms_.data(),
                                4 * batch_uniforms_.size());
  }
  WGPUCommandBuffer commands = wgpu().wgpuCommandEncoderFinish(encoder(), nullptr);
  const Owned<WGPUCommandBuffer> owner(commands, wgpu().wgpuCommandBufferRelease);
  encoder_.reset();
  batch_uniforms_.clear();
  batch_size_ = 0;
  batch_steps_ = 0;
  connection_.check(function);
  last_submission_ = wgpu().wgpuQueueSubmitForIndex(queue_, 1, &commands);
  in_flight_.push_back(last_submission_);
  if (in_flight_.size() > most_in_flight) {
    wgpu().wgpuDevicePoll(connection_.device(), 1, &in_flight_.front());
    in_flight_.pop_front();
  }
}

}  // namespace plait::detail::webgpu
