#include "compile/assumptions.hpp"
#include "compile/executable.hpp"
#include "compile/schedule_builder.hpp"
#include "plait/compile.hpp"

namespace plait {

using detail::Trace;
using namespace detail::compiler;

namespace {

bool is_same_gradient(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  const detail::Array& left = detail::array_of(a);
  const detail::Array& right = detail::array_of(b);
  return left.storage == right.storage && left.layout() == right.layout();
}

}  // namespace

struct Graph::State {
  State(Schedule schedule, std::deque<Trace::Gradient> uses, Assumptions assumed)
      : executable(std::move(schedule), 0, 0, "capture"),
        gradients(std::move(uses)),
        assumptions(std::move(assumed)) {}

  /// A graph cannot be traced again, so it refuses where a compiled function would do that.
  void check() const {
    if (const char* violation = assumptions.violation())
      detail::fail<ValueError>("replay", violation, " since the capture; capture it again");
    for (const Trace::Gradient& gradient : gradients) {
      const auto is_as_found = [&](const Tensor& now) {
        return is_same_gradient(now, gradient.first);
      };
      if (!gradient.is_read || gradient.leaf->with_gradient(is_as_found)) continue;
      detail::fail<ValueError>(
          "replay", "a grad that the function reads or adds to has been set, cleared or replaced ",
          "since it was captured; clear it inside the function, or set it to zeros before the ",
          "capture and only write to it in place");
    }
  }

  void run(bool follows_trace) {
    executable.run({}, follows_trace);
    for (const Trace::Gradient& gradient : gradients) {
      Tensor replaced = gradient.last;
      gradient.leaf->with_gradient([&](Tensor& own) { std::swap(own, replaced); });
    }
  }

  Executable executable;
  std::deque<Trace::Gradient> gradients;
  Assumptions assumptions;
};

Graph capture(const std::function<void()>& f) {
  constexpr const char* function = "capture";
  if (Trace::current() != nullptr) detail::fail<ValueError>(function, "cannot run while tracing");
  std::deque<Trace::Gradient> gradients;
  Assumptions assumptions;
  ScheduleBuilder builder = [&] {
    Trace trace([](const Tensor& gradient) { return gradient; });
    f();
    gradients = trace.gradients();
    assumptions = Assumptions(trace);
    return ScheduleBuilder(trace, trace.steps(), trace.host_reads(), {}, {}, function);
  }();
  assumptions.settle(function);
  assumptions.keep_tensors_alive();
  const auto state = std::make_shared<Graph::State>(std::move(builder).finish(),
                                                    std::move(gradients), std::move(assumptions));
  state->run(/*follows_trace=*/true);
  return Graph(state);
}

void Graph::replay() const {
  if (Trace::current() != nullptr) detail::fail<ValueError>("replay", "cannot run while tracing");
  state_->check();
  state_->run(/*follows_trace=*/false);
}

std::string Graph::explain() const { return state_->executable.explain(); }

}  // namespace plait
