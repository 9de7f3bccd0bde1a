#pragma once

// The autograd engine: reverse and forward mode as walks over the tape.

#include <set>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "dispatch/tape.hpp"

namespace plait::detail {

/// A derivative that the user may write to: contiguous, and with a storage of its own. Rules may
/// hand on a cotangent, or a broadcast of one.
Tensor unshared(const Tensor& derivative);

/// A tensor with this history and the shape and dtype of `spec`, and no elements.
Tensor history_stand_in(const Array& spec, const Edge& history);

/// The tensors from before the tape reached the sequence number `since` that some later results
/// depend on. This is how a transform finds what a function captures.
struct Ancestry {
  Ancestry(const Tensors& results, std::uint64_t since, const char* function);

  /// For each edge from a later node to an earlier one, a tensor with that history, shape and
  /// dtype, and no elements.
  Tensors inputs;
  /// Whether a backward pass has freed a later node.
  bool is_spent = false;
};

/// Each tensor's history.
std::vector<Edge> histories_of(const Tensors& tensors, const char* function);

/// The part of the tape that some results depend on, and the two ways of walking it. Neither
/// recurses, and both only call rules, so under grad mode their work is recorded like any other.
class Subgraph {
 public:
  /// Positions among the results.
  using Origins = std::set<std::size_t>;

  /// Everything between `results` and the leaves.
  explicit Subgraph(std::vector<Edge> results);
  /// Everything between `results` and `sources`, which are distinct, among the nodes whose sequence
  /// is at least `since`. A source may be older.
  Subgraph(std::vector<Edge> results, std::vector<Edge> sources, std::uint64_t since);

  const std::vector<Edge>& results() const { return results_; }
  const std::vector<Edge>& sources() const { return sources_; }
  /// Whether the results also depend on something tracked besides the sources, or through them.
  bool reaches_outside() const { return reaches_outside_; }

  /// Pulls a cotangent, or nothing, back from each result. Leaves add theirs to their `grad`, and
  /// those of the sources are returned. With `release`, saved tensors are freed as the pass goes.
  Tensors reverse(const Tensors& cotangents, bool release) const;
  /// As `reverse` without `release`, but each rule gets one cotangent at a time. No work then mixes
  /// two cotangents but their sum, so a trace of it can be cut down to any subset of them.
  /// `origins` gets, for each source, the results whose cotangents give it a term, even a zero.
  Tensors reverse_separably(const Tensors& cotangents, std::vector<Origins>& origins) const;
  /// Whether some node has several outputs, without which the two ways do the same work.
  bool has_multiple_outputs() const;
  /// The most elements that an output of its nodes has.
  std::int64_t largest_output() const;
  /// Pushes one tangent for each source to the results.
  Tensors forward(const Tensors& tangents) const;

 private:
  class ReversePass;

  Tensors run(ReversePass& pass, const Tensors& cotangents, bool release) const;
  void collect();
  void number_nodes();
  /// The position in `nodes_` of an edge's node, or -1 if it is outside.
  std::ptrdiff_t position_of(const Edge& edge) const;
  bool is_source(const Node* node) const { return source_nodes_.contains(node); }
  /// For each node, how many edges inside lead to it.
  std::vector<int> count_uses() const;

  std::vector<Edge> results_;
  std::vector<Edge> sources_;
  std::unordered_set<const Node*> source_nodes_;
  std::uint64_t since_ = 0;
  /// Oldest first.
  std::vector<Node*> nodes_;
  std::unordered_map<const Node*, std::ptrdiff_t> positions_;
  bool reaches_outside_ = false;
};

}  // namespace plait::detail
