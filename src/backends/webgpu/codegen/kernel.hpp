#pragma once

#include <bit>

#include "backends/webgpu/codegen/bindings.hpp"

namespace plait::detail::webgpu {

inline constexpr int threads_in_group = 256;
/// Below this a kernel's time is its launch, so one plain variant serves and fewer are compiled.
inline constexpr std::int64_t least_vectorized = 1 << 14;

/// The least power of two that is `count` or more, but at most `limit`.
inline int threads_for(std::int64_t count, int limit = threads_in_group) {
  return static_cast<int>(std::min<std::uint64_t>(std::bit_ceil<std::uint64_t>(count), limit));
}

/// How many threads share each of some results, which takes `steps`. Neighbouring threads run along
/// memory: over the steps if `along`, and else over the results.
int team_for(std::int64_t steps, std::int64_t results, bool along);

/// The one or four elements of an operand that a thread takes at once.
struct Lanes {
  /// `count` neighbours along the innermost axis of `loop`. The operand also moves with `outer`.
  static Lanes in(const Loop& loop, std::size_t operand, const Array& array, int count,
                  const Loop* outer = nullptr);
  /// Four neighbours along an axis, from any multiple of 4.
  static Lanes along(const Array& array, int axis);

  bool is_packed() const { return access == Access::packed; }

  Access access = Access::single;
  std::int64_t step = 0;
};

/// One launch of a file of `kernels/`: what its shader is specialised on, and its arguments.
class Kernel : public Shader {
 public:
  Kernel(WebGpuBackend& backend, const char* function) : backend_(backend), function_(function) {}

  const char* function() const { return function_; }

  /// `u.NAME`, which wraps if it is negative. Throws `ValueError` if it needs more than 32 bits.
  void pass(Name name, std::int64_t value);
  /// `u.NAME` is the first of some rows of `u.table`, four words to a row.
  void pass_rows(Name name, const Dims& words);
  /// `NAME_offsets`. Unless `is_nested`, the loop has one axis.
  void pass(Name name, const Loop& loop, bool is_nested = true);
  void pass(const ScalarBits& scalars);
  /// What `team.wgsl` needs.
  void pass_teams(int team, int spacing);
  /// What `fault.wgsl` needs.
  void pass_fault_record();

  // Operands. See `operand.wgsl`.

  void read(Name name, const Array& array, Lanes lanes = {}) { bind(name, array, lanes, false); }
  void write(Name name, const Array& array, Lanes lanes = {}) { bind(name, array, lanes, true); }
  void write_atomically(Name name, const Array& array);

  void run(const char* file, std::int64_t groups, int threads = threads_in_group);

 private:
  std::uint32_t as_word(std::int64_t value) const;
  void bind(Name name, const Array& array, Lanes lanes, bool is_written);

  WebGpuBackend& backend_;
  const char* function_;
  Words fields_;
  Words table_;
  Operands operands_;
  bool may_fault_ = false;
};

}  // namespace plait::detail::webgpu
