// Running an executable.

#include <utility>

#include "compile/executable.hpp"
#include "core/scoped_value.hpp"
#include "dispatch/dispatch.hpp"
#include "dispatch/profiler.hpp"
#include "dispatch/recompute_log.hpp"

namespace plait::detail::compiler {
namespace {

constexpr std::size_t most_variants = 8;

}  // namespace

std::vector<Array> Executable::run(std::span<const Array> inputs, bool follows_trace) {
  std::unique_lock lock(mutex_, std::defer_lock);
  std::shared_ptr<Arena> arena;
  std::unique_lock<std::recursive_mutex> arena_lock;
  std::optional<ScopedValue<bool>> running;
  if (!recorders_.empty()) {
    lock.lock();
    arena_lock = enter_arena(arena);
    running.emplace(arena_->is_running, true);
    arena_->expect(slot_bytes_);
  }
  std::call_once(is_materialized_, [&] {
    for (const std::weak_ptr<Storage>& weak : schedule_.kept) {
      if (const auto kept = weak.lock(); kept && kept->is_placeholder())
        kept->materialize(function_);
    }
  });
  const Bindings bindings = bind(inputs);
  check_borrowed(bindings);
  for (const External& external : externals_) {
    const std::shared_ptr<Storage>& storage = bindings[external.buffer].storage;
    if (RecomputeLog::is_open() && external.bytes)
      RecomputeLog::note_read(bytes_at(*external.bytes, bindings[external.buffer]));
    // Tracing has told the tape of the writes to captured tensors, but no recompute log.
    const bool is_noted = follows_trace && !RecomputeLog::is_open() &&
                          schedule_.buffers[external.buffer].role == Buffer::Role::captured;
    if (external.is_written && !is_noted) storage->note_write();
  }
  upload_host_reads(schedule_, bindings);
  for (Segment& segment : segments_) {
    const bool replays = segment.runtime != nullptr && !segment.refusal;
    replays ? replay(segment, bindings) : run_steps(segment, bindings);
  }

  std::vector<Array> results;
  results.reserve(schedule_.results.size());
  for (const BufferView& result : schedule_.results) {
    results.push_back(array_at(result, bindings[result.buffer]));
    if (RecomputeLog::is_open()) RecomputeLog::note_new(results.back().storage);
  }
  return results;
}

std::unique_lock<std::recursive_mutex> Executable::enter_arena(std::shared_ptr<Arena>& entered) {
  // The work of other streams may still be using their arena.
  entered = arena_ && arena_->is_current() ? arena_ : arenas_->current(recorders_);
  std::unique_lock lock(entered->mutex);
  if (entered->is_running) {
    // A custom kernel of another signature has made this call.
    lock.unlock();
    entered = Arenas().current(recorders_);
    lock = std::unique_lock(entered->mutex);
  }
  if (entered == arena_) return lock;
  std::map<std::pair<Runtime*, int>, int> ranks;
  for (std::size_t i = 0; i < places_.size(); ++i) {
    Runtime* runtime = memory_.slots[i].runtime;
    if (std::ranges::count(recorders_, runtime) > 0)
      places_[i] = &entered->place(*runtime, slot_kinds_[i], ranks[{runtime, slot_kinds_[i]}]++);
  }
  for (Segment& segment : segments_) {
    if (segment.runtime != nullptr) segment.recordings = entered->add_recordings();
  }
  arena_ = entered;
  return lock;
}

Bindings Executable::bind(std::span<const Array> inputs) {
  std::vector<std::shared_ptr<Storage>> slots(memory_.slots.size());
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const auto& [runtime, bytes, is_result] = memory_.slots[i];
    slots[i] = places_[i] != nullptr
                   ? arena_->take(*places_[i], *runtime, bytes, is_result, function_)
                   : std::make_shared<Storage>(*runtime, bytes, function_);
  }

  Bindings bindings(schedule_.buffers.size());
  for (std::size_t i = 0; i < bindings.size(); ++i) {
    const int slot = memory_.slot_of[i];
    bindings[i].storage = slot >= 0 ? slots[slot] : schedule_.buffers[i].captured;
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const BufferView& traced = schedule_.inputs[i];
    bindings[traced.buffer] = Binding::of(inputs[i], traced);
  }
  return bindings;
}

// The trace took all storages to be aligned and unrelated, which borrowed ones need not be.
void Executable::check_borrowed(const Bindings& bindings) const {
  const auto is_foreign = [&](const External& x) {
    return bindings[x.buffer].storage->is_foreign();
  };
  if (std::ranges::none_of(externals_, is_foreign)) return;
  std::vector<std::tuple<std::intptr_t, std::intptr_t, bool>> spans;
  for (const External& external : externals_) {
    const auto& [storage, shift] = bindings[external.buffer];
    const std::intptr_t base = reinterpret_cast<std::intptr_t>(storage->memory()) + shift;
    if (!storage->runtime().is_host() && storage->is_foreign() &&
        base % external.widest_element != 0)
      fail<ValueError>(function_, "borrowed memory is misaligned for a bitcast; pass a copy");
    if (external.bytes)
      spans.emplace_back(base + external.bytes->first, base + external.bytes->last,
                         external.is_written);
  }
  std::ranges::sort(spans);
  std::intptr_t last_used = 0;
  std::intptr_t last_written = 0;
  for (const auto& [first, last, is_written] : spans) {
    if (first <= (is_written ? last_used : last_written)) {
      fail<ValueError>(function_, "writes to borrowed memory that it also reaches through another ",
                       "tensor; borrow it once, and take views of that");
    }
    last_used = std::max(last_used, last);
    if (is_written) last_written = std::max(last_written, last);
  }
}

void Executable::run_steps(const Segment& segment, const Bindings& bindings) const {
  std::vector<Array> arrays;
  std::vector<const Array*> operands;
  for (std::size_t at = segment.begin; at < segment.end; ++at) {
    const Step& step = schedule_.steps[at];
    arrays.clear();
    operands.clear();
    for_each_view(step, [&](const BufferView& view, bool /*is_written*/) {
      arrays.push_back(array_at(view, bindings[view.buffer]));
    });
    for (const Array& array : arrays) operands.push_back(&array);
    execute(*step.primitive, Arrays(operands).first(step.inputs.size()),
            Arrays(operands).last(step.outputs.size()),
            Profiler::is_active() ? name_of(step) : std::string());
  }
}

ConstantWeights::Storages Executable::unwritten(const Bindings& bindings) const {
  ConstantWeights::Storages storages;
  for (const External& external : externals_) {
    if (!external.is_written) storages.insert(bindings[external.buffer].storage.get());
  }
  return storages;
}

void Executable::replay(Segment& segment, const Bindings& bindings) const {
  BufferPool& pool = arena_->pool(*segment.runtime);
  const auto work = [&] {
    const BufferPool::Scope scope(pool);
    run_steps(segment, bindings);
  };
  if (Profiler::is_active()) return work();
  if (!std::exchange(segment.is_prepared, true)) segment.runtime->prepare_work(work);
  std::vector<std::int64_t> addresses;
  for (const int buffer : segment.movable) {
    const auto& [storage, shift] = bindings[buffer];
    addresses.insert(addresses.end(), {reinterpret_cast<std::intptr_t>(storage->memory()), shift,
                                       storage->is_foreign() ? 1 : 0});
  }
  auto& variants = segment.recordings->variants;
  const auto known = std::ranges::find(variants, addresses, &Recordings::Variant::addresses);
  if (known == variants.end()) {
    variants.push_front({std::move(addresses), nullptr});
    if (variants.size() > most_variants) variants.pop_back();
    return work();
  }
  variants.splice(variants.begin(), variants, known);
  pool.keep_all();
  try {
    if (!known->recording) {
      const ConstantWeights constants(unwritten(bindings));
      known->recording = segment.runtime->record_work(work);
    }
  } catch (const std::exception& reason) {
    work();  // If this throws too, the fault is the work's, and a later call may record it.
    segment.refusal = reason.what();
    return;
  }
  known->recording->replay();
}

}  // namespace plait::detail::compiler
