// Memory planning by liveness. Whole allocations are shared, not parts of one, since some devices'
// buffers are not addresses. The largest buffers choose first, as in Lee and others' "On-Device
// Neural Net Inference with Mobile GPUs" (2019).

#include <map>

#include "compile/passes/passes.hpp"

namespace plait::detail::compiler {
namespace {

using Role = Buffer::Role;

/// Where an executable keeps its slots anyway, a `grad` may have one that is this many times its
/// size.
constexpr std::size_t most_slack = 16;

/// The ranges of steps during which a slot is taken.
class Bookings {
 public:
  bool is_free(const Uses& during) const {
    const auto next = first_by_last_.lower_bound(during.first);
    return next == first_by_last_.end() || next->second > during.last;
  }
  void book(const Uses& during) { first_by_last_[during.last] = during.first; }

 private:
  std::map<int, int> first_by_last_;
};

}  // namespace

MemoryPlan plan_memory(const Schedule& schedule, std::size_t returned) {
  const std::vector<Buffer>& buffers = schedule.buffers;
  std::vector<Uses> lives = schedule.uses();
  const int end = static_cast<int>(schedule.steps.size());
  for (const BufferView& result : schedule.results) {
    Uses& life = lives[result.buffer];
    life = {.first = life.first < 0 ? end : life.first, .last = end};
  }
  std::vector<int> order;
  for (int i = 0; i < std::ssize(buffers); ++i) {
    if (buffers[i].role == Role::host_input) lives[i] = {.first = 0, .last = end};
    if ((buffers[i].is_own() || buffers[i].role == Role::host_input) && lives[i].first >= 0)
      order.push_back(i);
  }
  std::ranges::stable_sort(order, std::greater(), [&](int i) {
    return std::tuple(buffers[i].bytes, buffers[i].role == Role::result, lives[i].last);
  });

  std::vector<bool> is_returned(buffers.size(), false);
  for (const BufferView& result : std::span(schedule.results).first(returned))
    is_returned[result.buffer] = true;

  MemoryPlan memory{{}, std::vector(buffers.size(), -1)};
  std::vector<Bookings> bookings;
  for (const int i : order) {
    const Buffer& buffer = buffers[i];
    const bool is_result = buffer.role == Role::result;
    auto slot = std::ssize(memory.slots) - 1;
    while (slot >= 0 &&
           !(memory.slots[slot].runtime == buffer.runtime && bookings[slot].is_free(lives[i])))
      --slot;
    if (slot >= 0 && is_result) {
      const bool may_share = buffer.runtime->can_record() && !is_returned[i] &&
                             memory.slots[slot].bytes <= most_slack * buffer.bytes;
      if (may_share) memory.slots[slot].is_result = true;
      if (!may_share) slot = -1;
    }
    if (slot < 0) {
      slot = std::ssize(memory.slots);
      memory.slots.push_back({buffer.runtime, buffer.bytes, is_result});
      bookings.emplace_back();
    }
    bookings[slot].book(lives[i]);
    memory.slot_of[i] = static_cast<int>(slot);
  }
  return memory;
}

}  // namespace plait::detail::compiler
