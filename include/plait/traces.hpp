#pragma once

// What `compile` is made of, for the templates of `compile.hpp` and for bindings.

#include "plait/tagged.hpp"
#include "plait/trees.hpp"

#pragma GCC visibility push(default)
namespace plait {
namespace detail {

/// A function of the `tensors` and `floats` of some `Leaves`.
using FlatFunction = std::function<TaggedTensors(const Tensors&, const std::vector<Scalar>&)>;

/// The arguments of one call.
struct FlatArguments : Leaves {
  struct End {
    std::size_t tensors, floats, words;
  };

  template <class Tree>
  void add_argument(const Tree& tree) {
    add_leaves(tree, *this);
    ends.push_back({tensors.size(), floats.size(), words.size()});
  }

  /// Where the leaves of each argument end, so that a warning can name it.
  SmallVector<End, 8> ends{};
};

/// A handle to the traces of one function, which share their memory.
class Traces {
 public:
  /// With `warns`, the first trace past that many is reported on `std::clog`. Throws `ValueError`
  /// unless `max_signatures` is positive.
  Traces(std::int64_t max_signatures, bool warns);

  /// Replays the trace that fits the arguments, or else traces `f`.
  TaggedTensors call(const FlatArguments& arguments, const FlatFunction& f) const;
  /// Drops the traces for arguments with these words.
  void forget(const std::vector<std::uint64_t>& words) const;
  /// The kernels of the latest call, with the functions fused into each, and its memory.
  std::string explain() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// `operation(a, b)` of two real numbers. If either comes from a float argument of the function
/// that is being traced, each replay computes it anew, and reading it ties the trace to this result
/// only, not to `a` and `b`. The operation must be pure.
Scalar combine_floats(const Scalar& a, const Scalar& b, double (*operation)(double, double));

}  // namespace detail
}  // namespace plait
#pragma GCC visibility pop
