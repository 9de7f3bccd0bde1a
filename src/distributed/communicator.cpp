#include <iomanip>

#include "distributed/mpi_session.hpp"
#include "distributed/pending_collective.hpp"
#include "plait/distributed.hpp"

namespace plait::distributed {
namespace {

using namespace detail::cluster;
using detail::fail;

Call reducing(const char* function, Pattern pattern, const CombineOptions& options) {
  return {function, pattern, reduction_named(options.op, function)};
}

Call all_reducing(const CombineOptions& options) {
  return reducing("all_reduce", Pattern::all_reduce, options);
}
Call reduce_scattering(const CombineOptions& options) {
  return reducing("reduce_scatter", Pattern::reduce_scatter, options);
}
Call broadcasting(int root) { return {"broadcast", Pattern::broadcast, {}, root}; }
Call all_gathering() { return {"all_gather", Pattern::all_gather}; }
Call exchanging() { return {"all_to_all", Pattern::all_to_all}; }
Call shifting(int offset, int size) {
  return {"shift", Pattern::shift, {}, (offset % size + size) % size};
}
Call sending(int destination) { return {"send", Pattern::send, {}, destination}; }
Call receiving(int source) { return {"recv", Pattern::recv, {}, source}; }

std::shared_ptr<PendingCollective> begin(const std::shared_ptr<Group>& group, const Call& call,
                                         const Tensor& x) {
  return std::make_shared<PendingCollective>(group, call, x, /*snapshots=*/true);
}

/// The ranks that differ from this one only along an axis, whose neighbours are `stride` apart.
Communicator along(const Communicator& comm, int stride, int length) {
  return comm.split(comm.rank() - comm.rank() / stride % length * stride);
}

/// The size of the data axis.
int data_size(const Communicator& comm, const MeshOptions& options) {
  const auto& [data, tensor, pipeline, expert] = options;
  const double others = 1.0 * tensor * pipeline * expert;
  const bool are_positive = std::min({data.value_or(1), tensor, pipeline, expert}) > 0;
  const int size = are_positive ? data.value_or(static_cast<int>(comm.size() / others)) : 0;
  if (size * others != comm.size()) {
    fail<ValueError>("Mesh", "the sizes (", data ? detail::text("data ", *data, ", ") : "",
                     "tensor ", tensor, ", pipeline ", pipeline, ", expert ", expert,
                     ") do not suit ", comm.size(), " ranks");
  }
  return size;
}

}  // namespace

Communicator init(const InitOptions& options) {
  constexpr const char* function = "init";
  const auto& [backend, timeout, check] = options;
  if (backend && backend != "mpi" && backend != "nccl") {
    fail<ValueError>(function, "backend is ", std::quoted(*backend),
                     R"( but must be "mpi" or "nccl")");
  }
  if (!(timeout > 0)) fail<ValueError>(function, "timeout is ", timeout, " but must be positive");
  Settings settings{backend != "mpi", backend == "nccl", timeout, check};
  const std::optional<Launch> launch = Launch::find();
  if (!launch && backend != "mpi") return Communicator(std::make_shared<Group>(settings, nullptr));

  std::unique_ptr<MpiGroup> all = MpiGroup::of_all(timeout);
  if (launch && launch->size != 0 && launch->size != all->size()) {
    fail<Error>(function, launch->variable, " is ", launch->size, ", but MPI has ", all->size(),
                " ranks; use the launcher of the MPI that the shim was built with");
  }
  settings.local_rank = all->split(MpiComm::by_host, 0, function)->rank();
  return Communicator(std::make_shared<Group>(settings, std::move(all)));
}

Mesh::Mesh(const Communicator& comm, const MeshOptions& options)
    : data([&] {
        const int size = data_size(comm, options);
        return along(comm, options.tensor * options.expert, size);
      }()),
      tensor(along(comm, 1, options.tensor)),
      pipeline(along(comm, comm.size() / options.pipeline, options.pipeline)),
      expert(along(comm, options.tensor, options.expert)) {}

Tensor Pending::wait() const { return pending_->get(); }

int Communicator::rank() const { return group_->rank(); }
int Communicator::local_rank() const { return group_->settings().local_rank; }
int Communicator::size() const { return group_->size(); }

std::string_view Communicator::transport(Device device) const {
  constexpr std::array<std::string_view, 4> names{"local", "mpi", "staged", "nccl"};
  return names[static_cast<int>(group_->transport(detail::Runtime::of(device), {}, "transport"))];
}

Communicator Communicator::split(int color, int key) const {
  if (color < 0) fail<ValueError>("split", "the color ", color, " is negative");
  return Communicator(group_->split(color, key, "split"));
}

Communicator Communicator::two_level(std::optional<int> host) const {
  if (host && *host < 0) fail<ValueError>("two_level", "the host ", *host, " is negative");
  return Communicator(group_->split(0, 0, "two_level", host.value_or(MpiComm::by_host)));
}

void Communicator::barrier() const {
  const Call call{.function = "barrier", .pattern = Pattern::barrier, .description = "barrier"};
  AsyncCollective(group_, call, {}, {}, Device()).land();
}

Tensor Communicator::all_reduce(const Tensor& x, const CombineOptions& options) const {
  return communicate(group_, all_reducing(options), x);
}
Tensor Communicator::broadcast(const Tensor& x, int root) const {
  return communicate(group_, broadcasting(root), x);
}
Tensor Communicator::all_gather(const Tensor& x) const {
  return communicate(group_, all_gathering(), x);
}
Tensor Communicator::reduce_scatter(const Tensor& x, const CombineOptions& options) const {
  return communicate(group_, reduce_scattering(options), x);
}
Tensor Communicator::all_to_all(const Tensor& x) const {
  return communicate(group_, exchanging(), x);
}
Tensor Communicator::shift(const Tensor& x, int offset) const {
  return communicate(group_, shifting(offset, size()), x);
}
Tensor Communicator::send(const Tensor& x, int destination) const {
  return communicate(group_, sending(destination), x);
}
Tensor Communicator::recv(const Tensor& like, int source) const {
  return communicate(group_, receiving(source), like);
}

Pending Communicator::all_reduce_async(const Tensor& x, const CombineOptions& options) const {
  return Pending(begin(group_, all_reducing(options), x));
}
Pending Communicator::broadcast_async(const Tensor& x, int root) const {
  return Pending(begin(group_, broadcasting(root), x));
}
Pending Communicator::all_gather_async(const Tensor& x) const {
  return Pending(begin(group_, all_gathering(), x));
}
Pending Communicator::reduce_scatter_async(const Tensor& x, const CombineOptions& options) const {
  return Pending(begin(group_, reduce_scattering(options), x));
}
Pending Communicator::all_to_all_async(const Tensor& x) const {
  return Pending(begin(group_, exchanging(), x));
}
Pending Communicator::shift_async(const Tensor& x, int offset) const {
  return Pending(begin(group_, shifting(offset, size()), x));
}
Pending Communicator::send_async(const Tensor& x, int destination) const {
  return Pending(begin(group_, sending(destination), x));
}
Pending Communicator::recv_async(const Tensor& like, int source) const {
  return Pending(begin(group_, receiving(source), like));
}

}  // namespace plait::distributed
