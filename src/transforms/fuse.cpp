#include "plait/fuse.hpp"

#include <algorithm>
#include <map>

#include "core/lru_cache.hpp"
#include "dispatch/trace.hpp"
#include "ir/builder.hpp"
#include "ops/kit/map_call.hpp"
#include "ops/kit/rules.hpp"

namespace plait {
namespace detail {
namespace {

constexpr const char* fuse_name = "fuse";
constexpr std::size_t most_signatures = 64;

/// A traced function as kernels: one for each shape among its results.
struct FusedKernels {
  struct Kernel {
    Map map;
    /// For each input, a position among the arguments followed by the captured tensors.
    std::vector<int> operands;
    /// For each output, its position among the results.
    std::vector<std::size_t> results;
  };

  /// A tensor from outside, and how many handles it had once the trace was gone.
  struct Source {
    std::weak_ptr<TensorImpl> tensor;
    long handle_count = 0;
  };

  /// Whether host state has changed, or a source has lost a handle, which is all that shows of a
  /// variable being rebound.
  bool is_outdated() const {
    const auto lost_handle = [](const Source& x) { return x.tensor.use_count() < x.handle_count; };
    return std::ranges::any_of(sources, lost_handle) ||
           !std::ranges::all_of(guards, [](const Trace::Guard& guard) { return guard.holds(); });
  }

  /// Call it once the trace has gone. It lets go of the captured tensors that have other owners, so
  /// that those are not kept alive past their owners' rebinding them.
  void settle() {
    for (Tensor& x : captured) {
      if (borrowed.emplace_back(TensorAccess::handle(x)).use_count() > 1) x = {};
    }
    for (Source& source : sources) source.handle_count = source.tensor.use_count();
  }

  /// The operands after the arguments. Only the function's temporaries stay defined here.
  Tensors captured;
  std::vector<std::weak_ptr<TensorImpl>> borrowed;
  std::vector<Kernel> kernels;
  std::size_t result_count = 0;
  std::shared_ptr<void> tag;
  std::vector<Trace::Guard> guards;
  std::vector<Source> sources;
};

/// For each input of the program, whether a gradient can flow to it from the `given` outputs.
Flags reached_inputs(const Program& program, const Flags& given) {
  Flags is_reached(program.instructions.size(), false);
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i]) is_reached[program.outputs[i].value] = true;
  }
  Flags inputs(program.inputs.size(), false);
  for (std::size_t id = is_reached.size(); id-- > 0;) {
    const auto& [op, dtype, args, immediate] = program.instructions[id];
    if (!is_reached[id] || op == Op::stop_gradient || !dtype.is_inexact()) continue;
    if (op == Op::input) inputs[immediate] = true;
    for (const int arg : args) {
      if (arg >= 0) is_reached[arg] = true;
    }
  }
  return inputs;
}

/// As a map's, but an input that the used results do not depend on gets no gradient, not zeros.
const struct FusedMapRules final : Rules {
  void save(Node& node) const override { rules_of_map().save(node); }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    Flags reached = reached_inputs(*node.primitive<Map>().program, defined_flags(cotangents));
    for (std::size_t i = 0; i < wanted.size(); ++i) reached[i] = reached[i] && wanted[i];
    return rules_of_map().vjp(node, cotangents, reached);
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    return rules_of_map().jvp(node, tangents);
  }
} fused_map_rules;

/// Splices the maps of a trace into one program.
class Inliner {
 public:
  Inliner(const Tensors& arguments, FusedKernels& fused) : fused_(fused) {
    for (const Tensor& argument : arguments) define(argument, builder_.input(argument.dtype()));
  }

  void add(const Trace::Entry& step) {
    const auto* map = step.primitive->as<Map>();
    if (map == nullptr || step.writes_in_place || map->program->uses(Op::index)) {
      fail<ValueError>(fuse_name, step.primitive->function(), " is not element-wise",
                       step.writes_in_place ? ", or writes in place" : "",
                       "; call it outside the fused function");
    }
    Values inputs;
    for (const Tensor& input : step.inputs) inputs.push_back(value_of(input));
    const Values values = builder_.splice(*map->program, inputs);
    for (const std::uint64_t bits : map->scalars) scalars_.push_back(bits);
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      const Value& value = values[map->program->outputs[i].value];
      define(step.outputs[i], step.grad_enabled ? value : stop_gradient(value));
    }
  }

  void finish(const Tensors& results) {
    fused_.result_count = results.size();
    Flags done(results.size(), false);
    for (std::size_t first = 0; first < results.size(); ++first) {
      if (done[first]) continue;
      const Tensor& model = results[first];
      std::vector<std::size_t> positions;
      Values outputs;
      for (std::size_t i = first; i < results.size(); ++i) {
        if (results[i].shape() != model.shape() || results[i].device() != model.device()) continue;
        done[i] = true;
        positions.push_back(i);
        outputs.push_back(value_of(results[i]));
      }
      Code code = builder_.finish(outputs);
      std::vector<int> operands = drop_unused_inputs(code);
      Map map(fuse_name, *Program::intern(std::move(code)), model.shape());
      map.scalars = scalars_;
      map.device = model.device();
      fused_.kernels.push_back({std::move(map), std::move(operands), std::move(positions)});
    }
  }

 private:
  struct Definition {
    Tensor tensor;
    Value value;
  };

  void define(const Tensor& x, const Value& value) {
    defined_.emplace(array_of(x).storage.get(), Definition{x, value});
  }

  Value value_of(const Tensor& x) {
    const TensorImpl& impl = impl_of(x);
    const auto found = defined_.find(impl.array.storage.get());
    if (found == defined_.end()) return capture(x);

    const auto& [origin, value] = found->second;
    if (!is_broadcast_of(impl.array, array_of(origin))) {
      fail<ValueError>(fuse_name, "a view that turns ", origin.shape(), " into ", x.shape(),
                       " is not element-wise; take it outside the fused function");
    }
    const bool is_attached = &impl == &impl_of(origin) || impl.base.get() == &impl_of(origin);
    return is_attached ? value : stop_gradient(value);
  }

  static bool is_broadcast_of(const Array& view, const Array& origin) {
    if (view.dtype != origin.dtype || view.offset != 0 ||
        !broadcasts_to(origin.shape, view.shape)) {
      return false;
    }
    const Layout expected = origin.broadcast(view.shape);
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (view.shape[axis] > 1 && view.strides[axis] != expected.strides[axis]) return false;
    }
    return true;
  }

  Value capture(const Tensor& x) {
    const auto [entry, is_new] = captured_.try_emplace(&impl_of(x));
    if (is_new) {
      entry->second = builder_.input(x.dtype());
      fused_.captured.push_back(x);
    }
    return entry->second;
  }

  FusedKernels& fused_;
  Builder builder_{fuse_name};
  ScalarBits scalars_;
  std::map<const Storage*, Definition> defined_;
  std::map<const TensorImpl*, Value> captured_;
};

Dims signature_of(const Tensors& arguments) {
  Dims signature;
  for (const Tensor& x : arguments) {
    const Array& array = array_of(x);
    signature.push_back(reinterpret_cast<std::intptr_t>(&array.runtime()));
    signature.push_back(static_cast<int>(array.dtype.id()));
    signature.push_back(array.rank());
    for (const std::int64_t size : array.shape) signature.push_back(size);
  }
  return signature;
}

std::shared_ptr<FusedKernels> trace_kernels(const TaggedFunction& f, const Tensors& arguments) {
  auto fused = std::make_shared<FusedKernels>();
  Tensors placeholders;
  std::ranges::transform(arguments, std::back_inserter(placeholders), Trace::placeholder_like);

  const GradMode recording(true);  // The trace also serves later calls that need gradients.
  Trace trace;                     // NOLINT(misc-const-correctness): the dispatcher adds to it.
  const TaggedTensors results = f(placeholders);
  Inliner inliner(placeholders, *fused);
  for (const Trace::Entry& step : trace.steps()) inliner.add(step);
  if (!trace.host_reads().empty())
    fail<ValueError>(fuse_name,
                     "cannot set a seed or a learning rate; do that outside the fused function");
  inliner.finish(results.tensors);
  fused->tag = results.tag;
  fused->guards = trace.guards();
  for (const Trace::Captured& x : trace.captured()) fused->sources.push_back({x.tensor});
  return fused;
}

Tensors run_kernels(const FusedKernels& fused, const Tensors& arguments) {
  Tensors captured;
  for (const auto& weak : fused.borrowed) captured.push_back(TensorAccess::wrap(weak.lock()));
  Tensors results(fused.result_count);
  for (const FusedKernels::Kernel& kernel : fused.kernels) {
    MapCall call{kernel.map, {}};
    for (const std::size_t i : kernel.operands) {
      call.inputs.push_back(i < arguments.size() ? &arguments[i] : &captured[i - arguments.size()]);
    }
    Tensors outputs(kernel.results.size());
    dispatch(call.map, fused_map_rules, call.inputs, outputs);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      results[kernel.results[i]] = std::move(outputs[i]);
  }
  return results;
}

}  // namespace
}  // namespace detail

struct Fused::State {
  TaggedFunction f;
  detail::LruCache<const detail::FusedKernels> kernel_sets{detail::most_signatures};
};

Fused::Fused(Function f) : Fused(detail::with_null_tag(std::move(f))) {}
Fused::Fused(TaggedFunction f) : state_(new State{std::move(f)}) {}

TaggedTensors Fused::call_tagged(const Tensors& arguments) const {
  // Tracing holds no lock, since the function may wait for Python's.
  const auto trace = [&] {
    const auto traced = detail::trace_kernels(state_->f, arguments);
    traced->settle();
    return traced;
  };
  const Dims signature = detail::signature_of(arguments);
  auto fused = state_->kernel_sets.find(signature, trace);
  if (fused->is_outdated()) {
    state_->kernel_sets.erase(signature);
    fused = state_->kernel_sets.find(signature, trace);
  }
  return {run_kernels(*fused, arguments), fused->tag};
}

}  // namespace plait
