// The transforms over flat lists, and scopes. `plait/_transforms.py` adds nested arguments, and
// `plait/_scopes.py` the `with` blocks.

#include "plait/transforms.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>

#include <cmath>
#include <map>

#include "binding.hpp"
#include "plait/compile.hpp"
#include "plait/control.hpp"
#include "plait/creation.hpp"
#include "plait/extend.hpp"
#include "plait/fuse.hpp"
#include "plait/profile.hpp"
#include "plait/runtime.hpp"

namespace plait::python {
namespace {

void bind_scopes(nb::module_& m) {
  nb::class_<Open<GradMode>>(m, "_GradMode")
      .def("__init__", [](Open<GradMode>* self,
                          bool enabled) { new (self) Open<GradMode>{optional<GradMode>(enabled)}; })
      .def("close", &Open<GradMode>::close);
  def(m, "is_grad_enabled", is_grad_enabled);

  using Frozen = Open<FrozenAllocations>;
  nb::class_<Frozen>(m, "_FrozenAllocations")
      .def(
          "__init__",
          [](Frozen* self, const DeviceArgument& device) {
            new (self) Frozen{optional<FrozenAllocations>(resolve_or_cpu(device))};
          },
          "device"_a.none())
      .def("close", &Frozen::close);

  nb::class_<Profile> profile(m, "_Profile");
  profile.def(nb::init<const std::filesystem::path&>(),
              nb::sig("def __init__(self, path: str | os.PathLike[str], /) -> None"));
  def(profile, "close", &Profile::finish);
}

using OptionalRule =
    std::function<std::vector<optional<Tensor>>(const Tensors&, const Tensors&, const Tensors&)>;

/// Turns each None that the rule returns into an undefined tensor.
DerivativeRule to_rule(const optional<OptionalRule>& rule) {
  if (!rule) return nullptr;
  return [rule](const Tensors& inputs, const Tensors& outputs, const Tensors& directions) {
    Tensors results;
    for (const optional<Tensor>& x : (*rule)(inputs, outputs, directions))
      results.push_back(x.value_or(Tensor()));
    return results;
  };
}

template <class T>
using AuxFunction = std::function<std::pair<T, Tensors>(const Tensors&)>;

template <class T>
std::function<WithAux<T>(const Tensors&)> with_aux(const AuxFunction<T>& f) {
  return [&f](const Tensors& arguments) {
    auto [value, aux] = f(arguments);
    return WithAux<T>{std::move(value), std::move(aux)};
  };
}

thread_local int open_transforms = 0;

struct Differentiating {
  Differentiating() { ++open_transforms; }
  Differentiating(const Differentiating&) = delete;
  Differentiating& operator=(const Differentiating&) = delete;
  ~Differentiating() { --open_transforms; }
};

void bind_derivatives(nb::module_& m) {
  const auto def_transform = [&](const char* name, auto transform) {
    m.def(name, transform, nb::call_guard<GilRelease, Differentiating>());
  };
  nb::class_<Pullback> pullback(m, "_Pullback");
  def(pullback, "__call__",
      [](const Pullback& self, const Tensors& cotangents) { return self.function(cotangents); });
  def_transform("_vjp", [](const AuxFunction<Tensors>& f, const Tensors& primals) {
    auto [result, aux] = vjp(with_aux(f), primals);
    return std::tuple(std::move(result.out), Pullback{std::move(result.pullback)}, std::move(aux));
  });
  def_transform("_jvp", [](const Function& f, const Tensors& primals, const Tensors& tangents) {
    JvpResult result = jvp(f, primals, tangents);
    return std::pair(std::move(result.out), std::move(result.tangent));
  });
  // Python's side has already chosen the arguments that vary.
  const auto all_of = [](const Tensors& x) {
    GradOptions options{{}};
    while (options.argnums.size() < x.size())
      options.argnums.push_back(std::ssize(options.argnums));
    return options;
  };
  def_transform("_grad", [=](const AuxFunction<Tensor>& f, const Tensors& x) {
    auto [gradients, aux] = grad(with_aux(f), all_of(x))(x);
    return std::pair(std::move(gradients), std::move(aux));
  });
  def_transform("_value_and_grad", [=](const AuxFunction<Tensor>& f, const Tensors& x) {
    auto [result, aux] = value_and_grad(with_aux(f), all_of(x))(x);
    return std::tuple(std::move(result.value), std::move(result.grad), std::move(aux));
  });
  def_transform("_jacobian",
                [=](const AuxFunction<Tensors>& f, const Tensors& x, std::string_view mode) {
                  auto [blocks, aux] = jacobian(with_aux(f), {all_of(x).argnums, mode})(x);
                  return std::pair(std::move(blocks), std::move(aux));
                });
  def_transform("_hessian", [=](const ScalarFunction& f, const Tensors& x) {
    return hessian(f, all_of(x))(x);
  });
  def_transform("_hvp", hvp);
  def(m, "_checkpoint", [](const Function& f, const Tensors& x) { return checkpoint(f)(x); });
  def(
      m, "_custom_gradient",
      [](const Function& forward, const optional<OptionalRule>& reverse,
         const optional<OptionalRule>& ahead, const Tensors& x) {
        return custom_gradient(forward, to_rule(reverse), to_rule(ahead))(x);
      },
      "forward"_a, "vjp"_a.none(), "jvp"_a.none(), "inputs"_a);
}

/// The function returns its results with their axes.
Tensors call_vmapped(const std::function<std::pair<Tensors, VmapAxes>(const Tensors&)>& f,
                     const Tensors& arguments, const VmapAxes& in_axes) {
  VmapAxes out_axes;
  const auto noting_axes = [&](const Tensors& example) {
    Tensors results;
    std::tie(results, out_axes) = f(example);
    return results;
  };
  return detail::call_vmapped(noting_axes, arguments, in_axes, [&] { return out_axes; });
}

/// A kernel of `custom_op`, which writes to its second list. The tensors last only for the call.
using TensorKernel = std::function<void(const Tensors&, const Tensors&)>;
using Spec = std::pair<Shape, DType>;

Tensors borrowed(std::span<const KernelOperand> operands, Device device) {
  Tensors tensors;
  for (const KernelOperand& x : operands) {
    tensors.push_back(x.data == nullptr
                          ? empty(x.shape, {x.dtype, device})
                          : from_memory(x.data, x.shape, {.dtype = x.dtype, .device = device}));
  }
  return tensors;
}

Tensors call_custom_op(const std::string& name, const std::vector<Spec>& outputs,
                       const std::map<std::string, TensorKernel>& kernels,
                       const optional<OptionalRule>& reverse, const optional<OptionalRule>& ahead,
                       const Tensors& inputs) {
  CustomOp op{.name = name, .vjp = to_rule(reverse), .jvp = to_rule(ahead)};
  op.outputs = [outputs](const std::vector<TensorSpec>& /*inputs*/) {
    std::vector<TensorSpec> specs;
    specs.reserve(outputs.size());
    for (const auto& [shape, dtype] : outputs) specs.push_back({shape, dtype});
    return specs;
  };
  for (const auto& [type, kernel] : kernels) {
    op.kernels[type] = [kernel](const KernelCall& call) {
      kernel(borrowed(call.inputs, call.device), borrowed(call.outputs, call.device));
    };
  }
  return custom_op(std::move(op))(inputs);
}

void bind_control(nb::module_& m) {
  using Pair = std::pair<Tensors, Tensors>;
  def(
      m, "_scan",
      [](const std::function<Pair(const Tensors&, const Tensors&)>& f, const Tensors& init,
         const Tensors& xs, optional<std::int64_t> length, bool reverse, bool checkpoint) {
        const auto step = [&](const Tensors& carry, const Tensors& x) {
          auto [next, ys] = f(carry, x);
          return ScanResult{std::move(next), std::move(ys)};
        };
        auto [carry, ys] = scan(step, init, xs, {length, reverse, checkpoint});
        return Pair(std::move(carry), std::move(ys));
      },
      "f"_a, "init"_a, "xs"_a, "length"_a.none(), "reverse"_a, "checkpoint"_a);
  def(m, "_while_loop", [](const ScalarFunction& test, const Function& body, const Tensors& init) {
    return while_loop(test, body, init);
  });
  def(m, "_cond",
      [](const Tensor& predicate, const Function& if_true, const Function& if_false,
         const Tensors& operands) { return cond(predicate, if_true, if_false, operands); });
}

/// Python wraps the hook, so that a trace in which it runs guards the state that it reaches.
Hook register_watched_hook(const Tensor& x,
                           const nb::typed<nb::callable, optional<Tensor>(Tensor)>& hook) {
  auto watched = nb::cast<std::function<optional<Tensor>(const Tensor&)>>(
      call_python(nb::module_::import_("plait._traced").attr("watched"), hook));
  const GilRelease unlocked;
  return x.register_hook(std::move(watched));
}

/// Stands for one trace. Python keeps how that trace's results were nested while the tag lives.
struct TraceTag {};
using TaggedPair = std::pair<Tensors, std::shared_ptr<TraceTag>>;

TaggedTensors to_tagged(TaggedPair pair) { return {std::move(pair.first), std::move(pair.second)}; }

TaggedPair to_pair(TaggedTensors tagged) {
  return {std::move(tagged.tensors), std::static_pointer_cast<TraceTag>(std::move(tagged.tag))};
}

void bind_fused(nb::module_& m) {
  nb::class_<Fused> fused(m, "_Fused");
  fused.def("__init__", [](Fused* self, std::function<TaggedPair(const Tensors&)> f) {
    new (self) Fused([f = std::move(f)](const Tensors& given) { return to_tagged(f(given)); });
  });
  def(fused, "__call__",
      [](const Fused& self, const Tensors& given) { return to_pair(self.call_tagged(given)); });
}

/// A Python function for one nesting of its arguments and one state. Its traces lie among those for
/// the others, and go when it does.
class CompiledVariant {
 public:
  using Body = std::function<TaggedPair(const Tensors&, const std::vector<TracedFloat>&)>;

  CompiledVariant(detail::Traces traces, Body body)
      : traces_(std::move(traces)),
        f_([body = std::move(body)](const Tensors& tensors, const std::vector<Scalar>& floats) {
          std::vector<TracedFloat> traced;
          traced.reserve(floats.size());
          for (const Scalar& x : floats) traced.push_back({x});
          return to_tagged(body(tensors, traced));
        }) {}
  CompiledVariant(const CompiledVariant&) = delete;
  CompiledVariant& operator=(const CompiledVariant&) = delete;
  ~CompiledVariant() { traces_.forget(words()); }

  TaggedPair call(Tensors tensors, std::vector<Scalar> floats) const {
    return to_pair(traces_.call({{std::move(tensors), std::move(floats), words()}}, f_));
  }

 private:
  std::vector<std::uint64_t> words() const { return {reinterpret_cast<std::uintptr_t>(this)}; }

  detail::Traces traces_;
  detail::FlatFunction f_;
};

template <class Operator>
double on_floats(double a, double b) {
  return static_cast<double>(Operator()(a, b));
}

TracedFloat combine_floats(std::string_view name, const Scalar& a, const Scalar& b) {
  static const std::map<std::string_view, double (*)(double, double)> operations{
      {"add", on_floats<std::plus<>>},
      {"sub", on_floats<std::minus<>>},
      {"mul", on_floats<std::multiplies<>>},
      {"truediv", on_floats<std::divides<>>},
      {"pow", [](double x, double y) { return std::pow(x, y); }},
      {"neg", [](double x, double /*unused*/) { return -x; }},
      {"abs", [](double x, double /*unused*/) { return std::abs(x); }},
      {"lt", on_floats<std::less<>>},
      {"le", on_floats<std::less_equal<>>},
      {"eq", on_floats<std::equal_to<>>},
      {"ne", on_floats<std::not_equal_to<>>},
      {"gt", on_floats<std::greater<>>},
      {"ge", on_floats<std::greater_equal<>>}};
  return {detail::combine_floats(a, b, operations.at(name))};
}

void bind_compiled(nb::module_& m) {
  nb::class_<TracedFloat>(m, "_Float")
      .def(nb::init<const TracedFloat&>())
      .def("_read", [](const TracedFloat& self) { return self.value.to<double>(); });
  m.def("_combine_floats", combine_floats);

  nb::class_<detail::Traces> traces(m, "_Traces");
  traces.def(nb::init<int64_t, bool>(), "max_signatures"_a, "warns"_a);
  def(traces, "explain", &detail::Traces::explain);
  nb::class_<CompiledVariant> compiled(m, "_Compiled");
  compiled.def(nb::init<detail::Traces, CompiledVariant::Body>());
  def(compiled, "__call__", &CompiledVariant::call);
}

}  // namespace

bool is_differentiating() { return open_transforms > 0; }

void bind_transforms(nb::module_& m, TensorClass& tensor) {
  bind_scopes(m);
  bind_derivatives(m);
  def(m, "_vmap", call_vmapped);
  def(m, "_custom_op", call_custom_op, "name"_a, "outputs"_a, "kernels"_a, "vjp"_a.none(),
      "jvp"_a.none(), "inputs"_a);
  bind_control(m);

  nb::class_<Hook> hook(m, "Hook", docstring(m, "Hook"));
  def(hook, "remove", &Hook::remove);
  tensor.def("register_hook", register_watched_hook, "hook"_a, docstring(tensor, "register_hook"));

  nb::class_<TraceTag>(m, "_TraceTag", nb::is_weak_referenceable()).def(nb::init<>());
  bind_fused(m);
  bind_compiled(m);

  nb::class_<Graph> graph(m, "_Graph");
  def(graph, "replay", &Graph::replay);
  def(graph, "explain", &Graph::explain);
  m.def("_capture", [](const nb::typed<nb::callable, void()>& f) {
    const Callable callable(f);
    const GilRelease unlocked;
    return capture([&] { callable.call<void>(); });
  });
}

}  // namespace plait::python
