#pragma once

#include "ops/kit/map_call.hpp"

namespace plait::detail {

/// In-place maps that are gathered first and then run in few kernels: those with the same program,
/// numbers and device become one `MapEach`. Nothing is recorded.
class MapBatch {
 public:
  /// Adds what `call.run_into(destinations)` would do. Its inputs must span its shape, and its
  /// program must not use the index.
  void add(const MapCall& call, std::span<const Tensor> destinations);
  /// Gives the results of running the calls in their order.
  void run() const;

 private:
  struct Call {
    Map map;
    Tensors inputs;
    Tensors destinations;
  };

  /// Whether a call might write what another reads or writes.
  bool has_conflicts() const;
  static void run_together(std::span<const Call* const> calls);

  std::vector<Call> calls_;
};

}  // namespace plait::detail
