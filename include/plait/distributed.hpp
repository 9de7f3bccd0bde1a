#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "plait/tensor.hpp"

#pragma GCC visibility push(default)
namespace plait {

namespace detail::cluster {
class Group;
class PendingCollective;
class Replica;
}  // namespace detail::cluster

namespace distributed {

/// A call that has started. It goes on in the background, also if this is dropped.
class Pending {
 public:
  /// The call's result, each time that it is asked for. With NCCL the current stream waits, and not
  /// the host. Throws what the call would, and `ValueError` in another trace than it started in.
  Tensor wait() const;

 private:
  friend class Communicator;
  explicit Pending(std::shared_ptr<detail::cluster::PendingCollective> pending)
      : pending_(std::move(pending)) {}

  std::shared_ptr<detail::cluster::PendingCollective> pending_;
};

/// Options of `init`.
struct InitOptions {
  /// `"mpi"` starts MPI under any launcher, and stages CUDA tensors through the host. `"nccl"`
  /// makes it an error that they cannot go by NCCL.
  std::optional<std::string_view> backend{};
  /// How many seconds a call waits for the other ranks.
  double timeout = 600;
  /// Whether ranks first compare each call, with its shape, dtype and type of device.
  bool check = false;
};

/// How the ranks' elements become one: `"sum"`, `"mean"`, `"prod"`, `"min"` or `"max"`.
struct CombineOptions {
  std::string_view op = "sum";
};

/// A group of processes. Copies refer to the same one.
///
/// All its ranks make the same collective calls in the same order, on tensors of one shape, dtype
/// and type of device. Gradients are those of the sum of all ranks' losses, so each rank must also
/// run the backward pass. A call throws `Error` if the others do not join it in time, and in the
/// checking mode `ValueError` if theirs differ.
class Communicator {
 public:
  /// This process's number in the group, from 0.
  int rank() const;
  /// This process's number among all the job's on its host.
  int local_rank() const;
  /// How many processes the group has.
  int size() const;
  /// How tensors on a device travel: `"mpi"`, `"nccl"`, `"staged"` through the host to MPI, or
  /// `"local"` in a group of one. For a CUDA device it is a collective call.
  std::string_view transport(Device device) const;

  /// The group of the ranks that give the same `color`, in the order of their `key` and then of
  /// their rank. Throws `ValueError` for a negative color.
  Communicator split(int color, int key = 0) const;
  /// The same ranks, whose `all_reduce` over MPI reduces within each host, and then between one
  /// rank of each. Ranks that give the same `host` count as one host; by default those that share
  /// memory do. Throws `ValueError` for a negative one.
  Communicator two_level(std::optional<int> host = {}) const;
  /// Returns once every rank has called it. It does not wait for devices.
  void barrier() const;

  /// The ranks' tensors combined element by element, in their dtype; the mean of integers is
  /// `float32`. Narrow floats combine in `float32`, integers wrap and NaN propagates. Throws
  /// `ValueError` for an unknown `op`, and `TypeError` for `min` or `max` of complex numbers.
  Tensor all_reduce(const Tensor& x, const CombineOptions& options = {}) const;
  /// The root's tensor. The others' give only the shape, dtype and device. Throws `ValueError` if
  /// there is no such rank.
  Tensor broadcast(const Tensor& x, int root = 0) const;
  /// The ranks' tensors joined along axis 0. Those without axes give a vector.
  Tensor all_gather(const Tensor& x) const;
  /// This rank's part, along axis 0, of what `all_reduce` gives. Throws as that does, and
  /// `ValueError` unless the axis divides among the ranks.
  Tensor reduce_scatter(const Tensor& x, const CombineOptions& options = {}) const;
  /// Cuts axis 0 into a part for each rank, and joins the parts that are for this one. Throws
  /// `ValueError` unless the axis divides among the ranks.
  Tensor all_to_all(const Tensor& x) const;
  /// Passes each rank's tensor `offset` ranks on, around a ring, and returns the one that arrives.
  Tensor shift(const Tensor& x, int offset = 1) const;
  /// Sends x to the matching `recv`, for which it may wait. Returns a zero without axes, whose
  /// backward pass receives x's gradient. Throws `ValueError` if there is no such rank.
  Tensor send(const Tensor& x, int destination) const;
  /// The next tensor from `source`, which has the shape, dtype and device of `like`. If `like`
  /// requires a gradient, backward sends the result's back. Throws as `send` does.
  Tensor recv(const Tensor& like, int source) const;

  /// Starts `all_reduce`. As after each of these, x may be changed on return.
  Pending all_reduce_async(const Tensor& x, const CombineOptions& options = {}) const;
  /// Starts `broadcast`.
  Pending broadcast_async(const Tensor& x, int root = 0) const;
  /// Starts `all_gather`.
  Pending all_gather_async(const Tensor& x) const;
  /// Starts `reduce_scatter`.
  Pending reduce_scatter_async(const Tensor& x, const CombineOptions& options = {}) const;
  /// Starts `all_to_all`.
  Pending all_to_all_async(const Tensor& x) const;
  /// Starts `shift`.
  Pending shift_async(const Tensor& x, int offset = 1) const;
  /// Starts `send`.
  Pending send_async(const Tensor& x, int destination) const;
  /// Starts `recv`.
  Pending recv_async(const Tensor& like, int source) const;

 private:
  friend Communicator init(const InitOptions& options);
  friend class DataParallel;
  explicit Communicator(std::shared_ptr<detail::cluster::Group> group) : group_(std::move(group)) {}

  std::shared_ptr<detail::cluster::Group> group_;
};

/// A new group of all the processes that `mpirun` or `srun` started, or of this one if it runs
/// alone. They talk over MPI, and over NCCL for CUDA tensors. Throws `ValueError` for a bad option
/// or if MPI cannot be loaded, and `Error` if the launcher's other processes do not join.
Communicator init(const InitOptions& options = {});

/// The sizes of a `Mesh`. By default `data` is what the others leave.
struct MeshOptions {
  std::optional<int> data{};
  int tensor = 1;
  int pipeline = 1;
  int expert = 1;
};

/// A group as a grid, with a communicator along each axis. Neighbouring ranks differ along
/// `tensor`, and then along `expert`, `data` and `pipeline`.
class Mesh {
 public:
  /// A collective call. Throws `ValueError` unless the sizes multiply to the group's.
  explicit Mesh(const Communicator& comm, const MeshOptions& options = {});

  Communicator data;
  Communicator tensor;
  Communicator pipeline;
  Communicator expert;
};

/// Options of `DataParallel`.
struct DataParallelOptions {
  /// About how many bytes of gradients are reduced together.
  std::int64_t bucket_bytes = std::int64_t{25} << 20;
};

/// Keeps the ranks' copies of a model alike. The averaging stays with the parameters, whether or
/// not this object is kept, until `remove`, or until a new one takes them all among the same ranks.
///
/// Each `backward` that reaches a parameter leaves in every `grad()` the mean of the ranks', with
/// what they had accumulated. Buckets are reduced from the last parameter to the first, while the
/// pass goes on. A rank that has no gradient for a parameter counts as zero. If none has, it stays
/// unset, except in a compiled function, where it is zero.
class DataParallel {
 public:
  /// A scope in which this thread's backward passes only accumulate.
  class [[nodiscard]] NoSync {
   public:
    explicit NoSync(const DataParallel& parallel);
    NoSync(const NoSync&) = delete;
    NoSync& operator=(const NoSync&) = delete;
    ~NoSync();

   private:
    std::int64_t number_;
  };

  /// Gives every rank the values of rank 0. Throws `ValueError` for a parameter that is computed or
  /// given twice, or if the ranks' lists differ. Thawing a parameter that is frozen now takes a new
  /// `DataParallel`, without which `backward` throws `ValueError`.
  DataParallel(const std::vector<Tensor>& params, const Communicator& comm,
               const DataParallelOptions& options = {});

  /// A scope for all passes of an accumulation but the last.
  NoSync no_sync() const { return NoSync(*this); }
  /// Averages the gradients now. A rank that skips a backward pass calls this in its place.
  void synchronize() const;
  /// Ends the averaging in `backward`.
  void remove() const;

 private:
  std::shared_ptr<detail::cluster::Replica> replica_;
};

}  // namespace distributed
}  // namespace plait
#pragma GCC visibility pop
