#include "distributed/group.hpp"

#include "primitives/backend.hpp"
#include "primitives/movement.hpp"

namespace plait::detail::cluster {
namespace {

Backend& backend_of(const Array& array) { return static_cast<Backend&>(array.runtime()); }

Array host_array_like(const Array& array, const char* function) {
  return Array::allocate(Runtime::of(Device()), array.shape, array.dtype, function);
}

/// Copies the elements of a contiguous array to one of as many.
void copy_flat(const Array& from, const Array& to, const char* function) {
  if (from.count() == 0 || same_elements(from, to)) return;
  backend_of(to).copy(from.with_layout(*from.reshaped(to.shape)), to, function);
}

}  // namespace

std::shared_ptr<Group> Group::split(int color, int key, const char* function,
                                    std::optional<int> host) {
  if (settings_.checks) require_agreement(function, function);
  return std::make_shared<Group>(settings_,
                                 mpi_ ? mpi_->split(color, key, function, host) : nullptr);
}

Transport Group::transport(Runtime& runtime, std::optional<int> peer, const char* function) {
  if (peer == rank()) return Transport::local;
  const bool tries_nccl = settings_.requires_nccl || (settings_.allows_nccl && size() > 1);
  if (tries_nccl && runtime.type() == "cuda" && nccl_for(runtime, peer, function) != nullptr)
    return Transport::nccl;
  if (size() == 1) return Transport::local;
  return runtime.is_host() ? Transport::mpi : Transport::staged;
}

NcclGroup* Group::nccl_for(Runtime& gpu, std::optional<int> peer, const char* function) {
  const std::scoped_lock lock(nccl_mutex_);
  if (gpu_ != nullptr && gpu_ != &gpu) {
    fail<ValueError>(function, "this communicator uses ", gpu_->device(), ", and the tensor is on ",
                     gpu.device());
  }
  gpu_ = &gpu;
  if (!nccl_.contains(peer)) {
    const auto share = [&](const std::string& note) {
      return mpi_ ? mpi_->share(note, peer, function) : std::vector{note};
    };
    const int place = !peer ? rank() : rank() < *peer ? 0 : 1;
    nccl_[peer] = NcclGroup::connect(gpu, place, share, settings_.timeout, function);
  }
  const auto& [group, why_none] = nccl_[peer];
  if (!group && settings_.requires_nccl)
    fail<ValueError>(function, R"(the backend is "nccl", but )", why_none);
  return group.get();
}

void Group::require_agreement(const std::string& description, const char* function) {
  if (size() == 1) return;
  const std::vector<std::string> all = mpi_->share(description, {}, function);
  const auto odd = std::ranges::find_if(all, [&](const auto& other) { return other != all[0]; });
  if (odd == all.end()) return;
  fail<ValueError>(function, "the ranks disagree: rank 0 has ", all[0], ", but rank ",
                   odd - all.begin(), " has ", *odd);
}

Completion Group::start(const Call& call, const Array& input, const Array& output) {
  if (settings_.checks && !call.is_pairwise()) require_agreement(call.description, call.function);
  return settings_.checks && call.is_pairwise() && call.peer != rank()
             ? start_checked_pair(call, input, output)
             : start_unchecked(call, input, output);
}

Completion Group::start_checked_pair(const Call& call, const Array& input, const Array& output) {
  const Array note = note_array(call.description);
  const Completion described = mpi_->start(call, note, note, Tag::description);
  return [call, note, described, finish = start_unchecked(call, input, output)] {
    described();
    if (note_in(note) == call.description) return finish();
    fail<ValueError>(call.function, "rank ", call.peer, " sends ", note_in(note),
                     ", but this one expects ", call.description);
  };
}

Completion Group::start_unchecked(const Call& call, const Array& input, const Array& output) {
  const auto peer = call.is_pairwise() ? std::optional(call.peer) : std::nullopt;
  const Transport way = transport(input.runtime(), peer, call.function);
  if (way == Transport::local) return start_local(call, input, output);
  if (way == Transport::staged) return start_staged(call, input, output);
  if (way == Transport::mpi) {
    // Compiled code reuses the input's memory whether or not a detached send is over.
    const bool copies = call.is_detached && input.count() > 0;
    return mpi_->start(
        call, copies ? backend_of(input).copy_as(input, input.dtype, call.function) : input,
        output);
  }
  Call among_members = call;
  if (peer) among_members.peer = *peer < rank() ? 0 : 1;
  return nccl_for(input.runtime(), peer, call.function)->start(among_members, input, output);
}

Completion Group::start_local(const Call& call, const Array& input, const Array& output) {
  if (!call.is_pairwise()) {
    copy_flat(input, output, call.function);
    return [] {};
  }
  const std::scoped_lock lock(mailbox_mutex_);
  const auto letter = std::make_shared<std::optional<Array>>();
  if (call.pattern == Pattern::send) {
    unreceived_.push_back(
        Array::allocate(input.runtime(), input.shape, input.dtype, call.function));
    copy_flat(input, unreceived_.back(), call.function);
  } else {
    unsent_.push_back(letter);
  }
  if (!unreceived_.empty() && !unsent_.empty()) {
    *unsent_.front() = std::move(unreceived_.front());
    unsent_.pop_front();
    unreceived_.pop_front();
  }
  if (call.pattern == Pattern::send) return [] {};
  return [this, letter, output, function = call.function] {
    const std::scoped_lock relock(mailbox_mutex_);
    if (std::erase(unsent_, letter) > 0)
      fail<ValueError>(function, "this rank has sent itself nothing");
    const Array& sent = **letter;
    if (sent.shape != output.shape || sent.dtype != output.dtype ||
        &sent.runtime() != &output.runtime()) {
      fail<ValueError>(function, "this rank has sent itself ", sent.dtype, ' ', sent.shape, " on ",
                       sent.runtime().device(), ", which is not like the tensor given");
    }
    copy_flat(sent, output, function);
  };
}

Completion Group::start_staged(const Call& call, const Array& input, const Array& output) {
  const Array from = host_array_like(input, call.function);
  const Array to = same_elements(input, output) ? from : host_array_like(output, call.function);
  const bool is_read =
      call.pattern != Pattern::recv && (call.pattern != Pattern::broadcast || call.peer == rank());
  if (is_read) download(input, from.data());
  Completion finish = mpi_->start(call, from, to);
  if (call.pattern == Pattern::send) return finish;
  return [finish = std::move(finish), to, output] {
    finish();
    upload(to.data(), output);
  };
}

}  // namespace plait::detail::cluster
