#include "platform/cores.hpp"

#include <windows.h>

#include <algorithm>
#include <thread>
#include <vector>

namespace plait::detail {

int usable_cores() {
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes / sizeof parts.front());
  GetLogicalProcessorInformation(parts.data(), &bytes);
  const auto cores = std::ranges::count_if(parts, [&](const auto& part) {
    return part.Relationship == RelationProcessorCore && (part.ProcessorMask & allowed) != 0;
  });
  return std::max(1, static_cast<int>(cores > 0 ? cores : std::thread::hardware_concurrency()));
}

bool request_tile_registers() { return false; }

bool has_arm_byte_dots() { return IsProcessorFeaturePresent(PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE); }
bool has_arm_byte_matrices() { return false; }

}  // namespace plait::detail
