#pragma once

#include "compile/executable.hpp"
#include "compile/schedule_builder.hpp"
#include "core/lru_cache.hpp"
#include "transforms/autograd_engine.hpp"

namespace plait::detail::compiler {

/// The backward pass of a compiled function whose results still require gradients when it returns.
/// It is traced right after the function, and is an executable of its own.
class Pullback : public std::enable_shared_from_this<Pullback> {
 public:
  /// Goes on with the trace. Null if no result requires a gradient.
  static std::shared_ptr<Pullback> trace(const Trace& trace, const Tensors& arguments,
                                         const Tensors& results);

  /// What the function's executable must also return, for `record`. Only the first call gives it.
  std::vector<Array> take_saved() { return std::move(saved_); }
  /// Makes the schedules, once the trace has gone.
  void finish(std::shared_ptr<Arenas> arenas);
  /// Puts one call on the tape.
  void record(const Tensors& arguments, const Tensors& results, std::span<const Array> saved) const;

 private:
  struct Call;
  struct CallRules;

  /// One trace of the pass. Its inputs are a cotangent for each tracked result, and then `saved_`.
  struct Pass {
    std::size_t first_step;
    std::size_t end_step;
    std::vector<Array> cotangents;
    /// One for each source, or undefined if it has none.
    Tensors gradients;
    /// One for each source, if the pass is separable.
    std::vector<Subgraph::Origins> origins;
  };
  /// The pass for one set of cotangents.
  struct Variant {
    Variant(Schedule schedule, Flags present, const Pullback& owner);

    Executable executable;
    /// For each source, whether the executable returns its gradient.
    Flags has_gradient;
  };

  static Pass trace_pass(const Trace& trace, const Tensors& outputs, const Subgraph& graph,
                         bool is_separable);
  void trace_gradients(const Trace& trace, const Tensors& outputs, const Tensors& sources);
  std::shared_ptr<Variant> variant_for(const Flags& is_given) const;

  /// The positions of the results that have gradients.
  std::vector<std::size_t> tracked_;
  /// What those depend on: arguments by position, and then captured tensors.
  std::vector<std::size_t> arguments_;
  Tensors captured_;
  /// For each tracked result, the positions among those sources of the ones that it depends on.
  std::vector<std::vector<std::size_t>> sources_of_;
  std::vector<Array> saved_;
  /// The pass for when every cotangent is given and, if it differs, the one for when some are not.
  std::vector<ScheduleBuilder> builders_;
  std::vector<Schedule> schedules_;
  std::shared_ptr<Arenas> arenas_;
  /// For each schedule and source, whether it has that gradient among its results.
  std::vector<Flags> has_gradient_;
  mutable LruCache<Variant> variants_{8};
  /// What tracing the pass threw, which matters only to a caller who runs it.
  std::exception_ptr failure_;
};

}  // namespace plait::detail::compiler
