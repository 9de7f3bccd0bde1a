#include <mutex>
#include <ranges>
#include <set>
#include <unordered_map>

#include "distributed/pending_collective.hpp"
#include "ops/kit/formula.hpp"
#include "ops/kit/map_batch.hpp"
#include "plait/creation.hpp"
#include "plait/distributed.hpp"
#include "plait/manipulation.hpp"
#include "transforms/backward_scope.hpp"

namespace plait::detail::cluster {
namespace {

constexpr const char* data_parallel_name = "DataParallel";
/// Gradients end as views of their bucket, and kernels are fastest on aligned ones.
constexpr std::int64_t alignment = 64;

std::atomic<std::int64_t> replica_count{0};

/// A parameter, which is not kept alive, since its hook keeps the replica alive.
struct Member {
  explicit Member(const Tensor& x)
      : tensor(TensorAccess::handle(x)), leaf(impl_of(x).history.node), shape(x.shape()) {}

  /// Undefined once the parameter is gone.
  Tensor lock() const { return TensorAccess::wrap(tensor.lock()); }

  std::weak_ptr<TensorImpl> tensor;
  /// This keeps the node's address from being used again.
  std::weak_ptr<Node> leaf;
  Shape shape;
};

/// Parameters whose gradients are reduced together, as one vector: each one's elements, and at the
/// end for each a 1 if this rank has a gradient.
struct Bucket {
  /// The part of the vector for a parameter's gradient.
  Tensor part(const Tensor& vector, std::size_t i) const {
    const Shape& shape = parameters[i].shape;
    return narrow(vector, 0, offsets[i], element_count(shape)).reshape(shape);
  }
  Tensor flags(const Tensor& vector) const {
    return narrow(vector, 0, length, std::ssize(parameters));
  }

  DType dtype;
  Device device;
  std::vector<Member> parameters{};
  std::vector<std::int64_t> offsets{};
  /// Without the flags.
  std::int64_t length = 0;
};

/// From the last parameter to the first, as their gradients are likely to arrive.
std::vector<Bucket> buckets_of(const Tensors& parameters, std::int64_t bucket_bytes) {
  std::vector<Bucket> buckets;
  for (const Tensor& x : std::views::reverse(parameters)) {
    if (!x.requires_grad()) continue;
    const DType dtype = compute_type(x.dtype());
    if (buckets.empty() || buckets.back().dtype != dtype || buckets.back().device != x.device() ||
        buckets.back().length * dtype.itemsize() >= bucket_bytes)
      buckets.push_back({dtype, x.device()});
    Bucket& bucket = buckets.back();
    bucket.parameters.emplace_back(x);
    bucket.offsets.push_back(bucket.length);
    bucket.length += round_up(x.size(), alignment);
  }
  return buckets;
}

/// This rank's share of the mean. Nothing reads the gaps between the parts.
Tensor pack(const Bucket& bucket, int ranks) {
  static const Formula share(data_parallel_name,
                             [](Value g, Value count) { return widen(g) / count; });
  const Tensor vector = allocate({bucket.length + std::ssize(bucket.parameters)}, bucket.dtype,
                                 bucket.device, data_parallel_name);
  bucket.flags(vector).assign(1);
  MapBatch batch;
  for (std::size_t i = 0; i < bucket.parameters.size(); ++i) {
    const Tensor part = bucket.part(vector, i);
    const Tensor x = bucket.parameters[i].lock();
    if (const std::optional<Tensor> gradient = x.defined() ? x.grad() : std::nullopt) {
      batch.add(share.bind(*gradient, ranks), {&part, 1});
    } else {
      part.assign(0);
      narrow(bucket.flags(vector), 0, i, 1).assign(0);
    }
  }
  batch.run();
  return vector;
}

void unpack(const Bucket& bucket, const Tensor& vector) {
  // Only a rank that lacks a gradient needs the flags, so only it waits for the device.
  std::vector<bool> is_used;
  for (std::size_t i = 0; i < bucket.parameters.size(); ++i) {
    const Tensor x = bucket.parameters[i].lock();
    if (!x.defined() || !x.requires_grad()) continue;
    if (!x.grad() && Trace::current() == nullptr) {
      if (is_used.empty()) is_used = bucket.flags(vector).to_vector<bool>();
      if (!is_used[i]) continue;
    }
    x.set_grad(bucket.part(vector, i).astype(x.dtype(), {.copy = false}).detach());
  }
}

void check_parameters(const Tensors& parameters, Group& group) {
  std::set<const TensorImpl*> seen;
  std::uint64_t digest = 0;
  std::int64_t elements = 0;
  for (const Tensor& x : parameters) {
    if (x.requires_grad() && !impl_of(x).is_leaf)
      fail<ValueError>(data_parallel_name, "parameter ", seen.size(),
                       " is computed from others, not a leaf");
    if (!seen.insert(&impl_of(x)).second)
      fail<ValueError>(data_parallel_name, "parameter ", seen.size(), " is also given earlier");
    for (const char c : text(describe(x), x.requires_grad())) digest = digest * 1000003 + c;
    elements += x.size();
  }
  group.require_agreement(text(parameters.size(), " parameters of ", elements,
                               " elements (shapes and dtypes ", std::hex, digest, ')'),
                          data_parallel_name);
}

}  // namespace

/// What a `DataParallel` and the hooks on its parameters refer to.
class Replica {
 public:
  Replica(std::shared_ptr<Group> among, const Tensors& parameters, std::int64_t bucket_bytes)
      : group(std::move(among)), buckets(buckets_of(parameters, bucket_bytes)) {
    for (std::size_t i = 0; i < buckets.size(); ++i) {
      for (const Member& x : buckets[i].parameters) bucket_of[x.leaf.lock().get()] = i;
    }
    for (const Tensor& x : parameters) {
      if (!x.requires_grad()) frozen.emplace_back(x);
    }
  }

  void remove_hooks() const {
    for (const Hook& hook : hooks) hook.remove();
  }

  /// Whether `other` averages all that this one does, among the same ranks.
  bool is_covered_by(const Replica& other) const {
    const auto covers = [&](const Member& x) {
      const Tensor alive = x.lock();
      return !alive.defined() || !alive.requires_grad() ||
             other.bucket_of.contains(impl_of(alive).history.node.get());
    };
    return group == other.group && std::ranges::all_of(buckets, [&](const Bucket& bucket) {
             return std::ranges::all_of(bucket.parameters, covers);
           });
  }

  bool has_thawed() const {
    return std::ranges::any_of(frozen, [](const Member& member) {
      const Tensor x = member.lock();
      return x.defined() && x.requires_grad();
    });
  }

  bool is_paused() const { return std::ranges::count(BackwardScope::modes(), number) > 0; }

  const std::int64_t number = ++replica_count;
  std::shared_ptr<Group> group;
  std::vector<Bucket> buckets;
  std::unordered_map<const Node*, std::size_t> bucket_of;
  /// The parameters that are in no bucket.
  std::vector<Member> frozen;
  std::vector<Hook> hooks;
};

namespace {

/// The averaging of one backward pass. Buckets leave in their order, whichever is complete first,
/// since that may differ between ranks.
class Averaging final : public BackwardListener {
 public:
  explicit Averaging(std::shared_ptr<const Replica> replica)
      : replica_(std::move(replica)), arrived_(replica_->buckets.size(), 0) {}

  void after_leaf(const Node& leaf) override {
    const auto found = replica_->bucket_of.find(&leaf);
    if (found == replica_->bucket_of.end()) return;
    ++arrived_[found->second];
    while (has_more() && arrived_[flights_.size()] == next_bucket().parameters.size()) send_next();
  }

  void after_pass() override {
    while (has_more()) send_next();
    for (std::size_t i = 0; i < flights_.size(); ++i)
      unpack(replica_->buckets[i], flights_[i].land());
  }

 private:
  bool has_more() const { return flights_.size() < replica_->buckets.size(); }
  const Bucket& next_bucket() const { return replica_->buckets[flights_.size()]; }

  void send_next() {
    const Tensor vector = pack(next_bucket(), replica_->group->size());
    Call call{data_parallel_name, Pattern::all_reduce};
    if (replica_->group->settings().checks)
      call.description = text("a bucket of gradients, ", describe(vector));
    flights_.emplace_back(replica_->group, std::move(call), vector, vector, vector.device());
  }

  std::shared_ptr<const Replica> replica_;
  std::vector<std::size_t> arrived_;
  std::deque<AsyncCollective> flights_;
};

void join_backward(const std::shared_ptr<const Replica>& replica) {
  if (replica->is_paused()) return;
  BackwardScope::listen(replica.get(), [&] {
    if (is_grad_enabled()) {
      fail<ValueError>(data_parallel_name,
                       "averaged gradients cannot keep their graph; use create_graph ",
                       "inside no_sync, or use grad");
    }
    if (replica->has_thawed()) {
      fail<ValueError>(data_parallel_name, "a parameter that was frozen now requires a gradient, ",
                       "which would not be averaged; make a new DataParallel");
    }
    return std::make_unique<Averaging>(replica);
  });
}

/// Ends the earlier replicas that would only repeat this one's work, or ignore its `no_sync`.
void replace_earlier(const std::shared_ptr<const Replica>& replica) {
  static std::mutex mutex;
  static auto& known = *new std::vector<std::weak_ptr<const Replica>>();
  std::unique_lock lock(mutex);
  std::erase_if(known, [](const auto& weak) { return weak.expired(); });
  const auto earlier = known;
  known.push_back(replica);
  lock.unlock();
  for (const auto& weak : earlier) {
    if (const auto other = weak.lock(); other && other->is_covered_by(*replica))
      other->remove_hooks();
  }
}

}  // namespace
}  // namespace plait::detail::cluster

namespace plait::distributed {

using namespace detail::cluster;
using detail::BackwardScope;

DataParallel::DataParallel(const std::vector<Tensor>& params, const Communicator& comm,
                           const DataParallelOptions& options) {
  if (options.bucket_bytes < 1)
    detail::fail<ValueError>(data_parallel_name, "bucket_bytes is ", options.bucket_bytes);
  check_parameters(params, *comm.group_);
  // Alone there is nothing to do, unless NCCL is asked for by name.
  const bool is_idle = comm.size() == 1 && !comm.group_->settings().requires_nccl;
  replica_ =
      std::make_shared<Replica>(comm.group_, is_idle ? Tensors() : params, options.bucket_bytes);
  if (is_idle) return;
  const auto scope = no_grad();
  for (const Tensor& x : params) {
    x.assign(communicate(comm.group_, {data_parallel_name, Pattern::broadcast}, x));
    if (!x.requires_grad()) continue;
    replica_->hooks.push_back(x.register_hook([replica = replica_](const Tensor&) {
      join_backward(replica);
      return std::nullopt;
    }));
  }
  replace_earlier(replica_);
}

void DataParallel::remove() const { replica_->remove_hooks(); }

void DataParallel::synchronize() const {
  const auto scope = no_grad();
  Averaging(replica_).after_pass();
}

DataParallel::NoSync::NoSync(const DataParallel& parallel) : number_(parallel.replica_->number) {
  BackwardScope::modes().push_back(number_);
}

DataParallel::NoSync::~NoSync() {
  std::vector<std::int64_t>& modes = BackwardScope::modes();
  if (const auto own = std::ranges::find(modes, number_); own != modes.end()) modes.erase(own);
}

}  // namespace plait::distributed
