#include "dispatch/host_input.hpp"

#include "dispatch/recompute_log.hpp"
#include "dispatch/trace.hpp"

namespace plait::detail {

HostInput read_host_input(const HostSource& source, Device device) {
  return RecomputeLog::take([&] {
    Trace* trace = Trace::current();
    return trace != nullptr ? HostInput{.traced = trace->add_host_input(source, device)}
                            : HostInput{source()};
  });
}

}  // namespace plait::detail
