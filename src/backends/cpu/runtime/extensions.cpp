#include "backends/cpu/runtime/extensions.hpp"

#include <hwy/targets.h>
#include <hwy/x86_cpuid.h>

#include <cstdlib>
#include <ranges>
#include <string_view>

#include "backends/cpu/simd/simd.hpp"
#include "platform/cores.hpp"
#include "platform/errors.hpp"

namespace plait::detail::cpu {
namespace {

#if HWY_ARCH_X86
enum CpuidRegister : std::uint8_t { eax, ebx, ecx, edx };

/// A bit of CPUID's leaf of extended features.
bool has_feature(std::uint32_t subleaf, CpuidRegister where, int bit) {
  std::uint32_t registers[4];
  hwy::x86::Cpuid(7, subleaf, registers);
  return hwy::x86::IsBitSet(registers[where], bit);
}

Extensions find_extensions() {
  const std::string_view level = simd_level();
  if (level == "AVX2") return {.byte_dots = has_feature(1, eax, 4)};
  if (level != "AVX3") return {};
  return {.byte_dots = has_feature(0, ecx, 11),
          .bfloat16_dots = has_feature(1, eax, 5) && hwy::x86::IsAMD(),
          .amx = has_feature(0, edx, 22) && has_feature(0, edx, 24) && has_feature(0, edx, 25)};
}
#else
Extensions find_extensions() {
  return {.byte_dots = has_arm_byte_dots(), .byte_matrices = has_arm_byte_matrices()};
}
#endif

void limit_level(std::string_view level) {
  std::string known;
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    // Better targets have lower bits.
    if (hwy::TargetName(target) == level) return hwy::DisableTargets(target - 1);
    known += text(' ', hwy::TargetName(target));
  }
  fail<ValueError>("PLAIT_SIMD", '"', level, "\" is not one of this processor's levels:", known);
}

/// `setting` is a level, and a "+" before each extension.
Extensions named_extensions(std::string_view setting) {
  const std::string_view level = setting.substr(0, setting.find('+'));
  limit_level(level);
  const Extensions found = find_extensions();
  Extensions named;
  for (const auto part : setting | std::views::split('+') | std::views::drop(1)) {
    const std::string_view name(part.begin(), part.end());
    if (name == "DOT" && found.byte_dots) {
      named.byte_dots = true;
    } else if (name == "I8MM" && found.byte_matrices) {
      named.byte_dots = named.byte_matrices = true;
    } else if (name == "BF16" && found.bfloat16_dots) {
      named.bfloat16_dots = true;
    } else if (name == "AMX" && found.amx) {
      named.amx = true;
    } else if (name == "EMULATED_AMX" && (found.bfloat16_dots || found.amx)) {
      named.emulated_amx = true;
    } else {
      fail<ValueError>("PLAIT_SIMD", "this processor has no extension \"", name, "\" of ", level);
    }
  }
  return named;
}

}  // namespace

const Extensions& extensions() {
  static const Extensions in_use = [] {
    const char* setting = std::getenv("PLAIT_SIMD");
    return setting == nullptr ? find_extensions() : named_extensions(setting);
  }();
  return in_use;
}

bool has_eager_prefetchers() {
#if HWY_ARCH_X86
  static const bool is_amd = hwy::x86::IsAMD();
  return is_amd;
#else
  return false;
#endif
}

}  // namespace plait::detail::cpu
