#include "dispatch/host_input.hpp"

#include "dispatch/recompute_log.hpp"
#include "dispatch/trace.hpp"

namespace plait::detail {

Live take_live(const LiveSource& source, Device device) {
  return Journal::take([&] {
    Trace* trace = Trace::current();
    return trace != nullptr ? Live{.traced = trace->add_live(source, device)} : Live{source()};
  });
}

}  // namespace plait::detail
