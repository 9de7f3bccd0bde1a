#include "platform/cores.hpp"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <set>
#include <string>
#include <thread>

#include "platform/integers.hpp"

namespace plait::detail {
namespace {

/// Hyperthreads count once, since they share the vector units and caches that kernels saturate.
std::int64_t physical_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    std::set<std::string> cores;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (!CPU_ISSET(cpu, &allowed)) continue;
      std::string siblings = std::to_string(cpu);
      std::ifstream("/sys/devices/system/cpu/cpu" + siblings + "/topology/thread_siblings_list") >>
          siblings;
      cores.insert(siblings);
    }
    return std::ssize(cores);
  }
#endif
  return std::thread::hardware_concurrency();
}

constexpr std::int64_t no_quota = std::numeric_limits<std::int64_t>::max();

/// One group's own quota, in cores. Version 2 of cgroups has one file for it, and version 1 two.
std::int64_t quota_of(const std::filesystem::path& group) {
  std::int64_t time = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> time >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> time;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? ceil_div(time, period) : no_quota;
}

/// The least quota of this process's groups and their ancestors.
std::int64_t cgroup_quota() {
  std::int64_t least = no_quota;
  std::ifstream groups("/proc/self/cgroup");
  // A line is "number:controllers:path", and version 2 names no controllers.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (!controllers.empty() && (',' + controllers + ',').find(",cpu,") == std::string::npos)
      continue;
    const std::filesystem::path root =
        controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      least = std::min(least, quota_of(root / group));
      if (group.empty()) break;
    }
  }
  return least;
}

}  // namespace

int usable_cores() {
  return std::max(1, static_cast<int>(std::min(physical_cores(), cgroup_quota())));
}

}  // namespace plait::detail
