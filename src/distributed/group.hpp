#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "distributed/mpi_group.hpp"
#include "distributed/nccl_group.hpp"

namespace plait::detail::cluster {

enum class Transport : std::uint8_t { local, mpi, staged, nccl };

/// The settings that subgroups inherit.
struct Settings {
  bool allows_nccl;
  bool requires_nccl;
  double timeout;
  bool checks;
  int local_rank = 0;
};

/// What a `Communicator` refers to. It gives each call on arrays to the transport that suits it.
class Group {
 public:
  /// Without `mpi`, this process is alone.
  Group(const Settings& settings, std::unique_ptr<MpiGroup> mpi)
      : settings_(settings), mpi_(std::move(mpi)) {}

  const Settings& settings() const { return settings_; }
  int rank() const { return mpi_ ? mpi_->rank() : 0; }
  int size() const { return mpi_ ? mpi_->size() : 1; }

  /// As `MpiGroup::split`.
  std::shared_ptr<Group> split(int color, int key, const char* function,
                               std::optional<int> host = {});
  /// The transport between all ranks, or to one `peer`. Finding it may take a collective among
  /// those ranks.
  Transport transport(Runtime& runtime, std::optional<int> peer, const char* function);
  /// A call that has no input or output gets any array of the same device for it.
  Completion start(const Call& call, const Array& input, const Array& output);
  /// Throws `ValueError` on every rank unless all give the same description.
  void require_agreement(const std::string& description, const char* function);

 private:
  NcclGroup* nccl_for(Runtime& gpu, std::optional<int> peer, const char* function);
  Completion start_checked_pair(const Call& call, const Array& input, const Array& output);
  Completion start_unchecked(const Call& call, const Array& input, const Array& output);
  Completion start_local(const Call& call, const Array& input, const Array& output);
  Completion start_staged(const Call& call, const Array& input, const Array& output);

  Settings settings_;
  std::unique_ptr<MpiGroup> mpi_;

  std::mutex nccl_mutex_;
  Runtime* gpu_ = nullptr;
  /// Each pair of ranks has a transport of its own, so that no other rank need help to connect it.
  std::map<std::optional<int>, NcclGroup::Connection> nccl_;

  std::mutex mailbox_mutex_;
  /// This rank's sends to itself, or its receives, that have no match yet.
  std::deque<Array> unreceived_;
  std::deque<std::shared_ptr<std::optional<Array>>> unsent_;
};

}  // namespace plait::detail::cluster
