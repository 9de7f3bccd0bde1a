#include "platform/cores.hpp"

#if defined(__linux__)
#include <sched.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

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

std::int64_t physical_cores() {
#if defined(__linux__)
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
#elif defined(__APPLE__)
  int cores = 0;
  std::size_t length = sizeof cores;
  if (sysctlbyname("hw.physicalcpu", &cores, &length, nullptr, 0) == 0) return cores;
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

bool request_tile_registers() {
#if defined(__linux__) && defined(__x86_64__)
  // A process gets them only on request, since they enlarge its signal frames.
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}

bool has_arm_byte_dots() {
#if defined(__aarch64__) && defined(__linux__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__aarch64__) && defined(__APPLE__)
  return true;
#else
  return false;
#endif
}

bool has_arm_byte_matrices() {
#if defined(__aarch64__) && defined(__linux__)
  // HWCAP2_I8MM, which older C libraries lack.
  constexpr unsigned long i8mm = 1 << 13;
  return (getauxval(AT_HWCAP2) & i8mm) != 0;
#else
  return false;
#endif
}

}  // namespace plait::detail
