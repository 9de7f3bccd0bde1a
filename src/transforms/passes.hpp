#pragma once

#include <unordered_map>
#include <vector>

#include "dispatch/tape.hpp"

namespace plait::detail {

/// A derivative that the user may write to: contiguous, and with a storage of its own. Rules may
/// hand on a seed, or a broadcast of one.
Tensor unshared(const Tensor& derivative);

/// The part of the tape that some results depend on, and the two ways of walking it. Neither
/// recurses, and both only call rules, so under grad mode their work is recorded like any other.
class Subgraph {
 public:
  /// Everything between `results` and the leaves.
  explicit Subgraph(std::vector<Edge> results);
  /// Everything between `results` and `sources`, whose nodes have one output each.
  Subgraph(std::vector<Edge> results, std::vector<Edge> sources);

  /// Whether the results also depend on something tracked besides the sources, or through them.
  bool reaches_outside() const { return reaches_outside_; }

  /// Pulls one cotangent for each result back. Leaves add theirs to their `grad`, and those of the
  /// sources are returned. With `release`, saved tensors are freed as the pass goes.
  Tensors reverse(const Tensors& cotangents, bool release) const;
  /// Pushes one tangent for each source to the results.
  Tensors forward(const Tensors& tangents) const;

 private:
  void collect(std::uint64_t oldest);
  void number_nodes();
  /// The position in `nodes_` of an edge's node, or -1 if it is outside.
  std::ptrdiff_t position_of(const Edge& edge) const;
  bool is_source(const Node* node) const;
  /// For each node, how many edges inside lead to it.
  std::vector<int> count_uses() const;

  std::vector<Edge> results_;
  std::vector<Edge> sources_;
  /// Oldest first.
  std::vector<Node*> nodes_;
  std::unordered_map<const Node*, std::ptrdiff_t> positions_;
  bool reaches_outside_ = false;
};

}  // namespace plait::detail
