#include "distributed/call.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>

#include "dispatch/profiler.hpp"

namespace plait::detail::cluster {

void run_profiled(const Call& call, const Array& input, const Array& output,
                  const std::function<void()>& work) {
  if (!Profiler::is_active()) return work();
  Profiler::Span span(output.runtime());
  work();
  span.end(call.function, "Communicate", std::array{&input}, std::array{&output});
}

void end_process(const std::string& reason, int status) {
  std::fprintf(stderr, "plait: ending the process, since %s\n", reason.c_str());
  std::fflush(nullptr);
  std::_Exit(status);
}

std::string timeout_message(const char* function, double seconds) {
  return text(function, ": timed out after ", seconds,
              " s; another rank has died, or has not made this call");
}

}  // namespace plait::detail::cluster
