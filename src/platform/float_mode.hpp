#pragma once

#include <cstdint>

#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

namespace plait::detail {

/// A scope in which this thread rounds to nearest and keeps subnormal numbers. A program, or any
/// library that it loads, may have set the processor otherwise, and new threads inherit that.
class StandardFloatMode {
 public:
  StandardFloatMode() : found_(read() & unusual) {
    if (found_ != 0) [[unlikely]]
      write(read() & ~unusual);
  }
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;
  ~StandardFloatMode() {
    if (found_ != 0) [[unlikely]]
      write(read() | found_);
  }

 private:
#if defined(__SSE2__)
  /// Flushing results, the rounding direction, and reading subnormal operands as zero.
  static constexpr std::uint64_t unusual = 0x8000 | 0x6000 | 0x40;
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  /// Flushing, the rounding direction, and flushing of 16-bit floats.
  static constexpr std::uint64_t unusual = 1 << 24 | 3 << 22 | 1 << 19;
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr std::uint64_t unusual = 0;
  static std::uint64_t read() { return 0; }
  static void write(std::uint64_t /*mode*/) {}
#endif

  std::uint64_t found_;
};

}  // namespace plait::detail
