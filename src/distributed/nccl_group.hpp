#pragma once

#include <memory>
#include <vector>

#include "distributed/call.hpp"

namespace plait::detail::cluster {

/// Ranks whose GPUs talk over NCCL, on a stream that events order with the caller's. All groups of
/// a GPU share that stream, so their calls run in the order in which they were made.
///
/// The host does not wait for NCCL, so it has no call to fail. If one times out or breaks, a thread
/// ends the process, since the work behind it would go on with wrong values.
class NcclGroup {
 public:
  /// Gives each member's note, in their order.
  using Share = std::function<std::vector<std::string>(const std::string&)>;

  struct Connection {
    std::unique_ptr<NcclGroup> group;
    /// If there is none. All members agree on that.
    std::string why_none;
  };

  /// All members call this together. `rank` is this one's place among them.
  static Connection connect(Runtime& gpu, int rank, const Share& share, double timeout,
                            const char* function);

  virtual ~NcclGroup() = default;
  /// `call.peer` counts among the members.
  virtual Completion start(const Call& call, const Array& input, const Array& output) = 0;
};

}  // namespace plait::detail::cluster
