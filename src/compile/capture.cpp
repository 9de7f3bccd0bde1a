#include "compile/executable.hpp"
#include "compile/schedule_builder.hpp"
#include "plait/compile.hpp"

namespace plait {

using detail::Trace;
using namespace detail::compiler;

struct Graph::State : Executable {
  using Executable::Executable;
};

Graph capture(const std::function<void()>& f) {
  constexpr const char* function = "capture";
  if (Trace::current() != nullptr) detail::fail<ValueError>(function, "cannot run while tracing");
  std::deque<Trace::Gradient> gradients;
  ScheduleBuilder draft = [&] {
    Trace trace([](const Tensor& gradient) { return gradient; });
    f();
    gradients = trace.gradients();
    return ScheduleBuilder(trace, trace.steps(), trace.host_reads(), {}, {}, function);
  }();
  const auto state = std::make_shared<Graph::State>(std::move(draft).finish(), 0, 0, function);
  state->run({}, /*follows_trace=*/true);
  for (Trace::Gradient& gradient : gradients)
    gradient.leaf->with_gradient([&](Tensor& own) { std::swap(own, gradient.last); });
  return Graph(state);
}

void Graph::replay() const {
  if (Trace::current() != nullptr) detail::fail<ValueError>("replay", "cannot run while tracing");
  state_->run({});
}

std::string Graph::explain() const { return state_->explain(); }

}  // namespace plait
