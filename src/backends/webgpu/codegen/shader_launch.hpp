#pragma once

#include <bit>

#include "backends/webgpu/codegen/bindings.hpp"

namespace plait::detail::webgpu {

inline constexpr int workgroup_size = 256;
/// Below this many elements the launch dominates, so one plain variant serves and fewer shaders are
/// compiled.
inline constexpr std::int64_t least_vectorized = 1 << 14;
/// The steps that moving an element from or to memory is worth, and a thread with no loop.
inline constexpr std::int64_t element_steps = 32;
inline constexpr std::int64_t light_thread_steps = 8 * element_steps;

/// The least power of two that is `count` or more, but at most `limit`.
inline int threads_for(std::int64_t count, int limit = workgroup_size) {
  return static_cast<int>(std::min<std::uint64_t>(std::bit_ceil<std::uint64_t>(count), limit));
}

/// An estimate of a program's work on one element. See `Adapter::Slice`.
inline std::int64_t steps_of(const Program& program) {
  return 4 * std::ssize(program.instructions) + element_steps;
}

/// How many threads should share each of `results`, when one result takes `steps`. Neighbouring
/// threads follow memory: they take neighbouring steps if `along`, and otherwise neighbouring
/// results.
int row_group_size_for(std::int64_t steps, std::int64_t results, bool along);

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

/// One launch of a `.wgsl` file: what its shader is specialised on, and its arguments.
class ShaderLaunch : public Shader {
 public:
  ShaderLaunch(WebGpuBackend& backend, const char* function)
      : backend_(backend), function_(function) {}

  const char* function() const { return function_; }

  /// Passes `u.NAME`, which wraps if negative. Throws `ValueError` if it needs more than 32 bits.
  void pass(Name name, std::int64_t value);
  /// Appends rows of four words to `u.table`, and passes the number of the first as `u.NAME`.
  void pass_rows(Name name, const Dims& words);
  /// Passes a loop, which the shader walks with `NAME_offsets`. Unless `is_nested`, it has one
  /// axis.
  void pass(Name name, const Loop& loop, bool is_nested = true);
  void pass(const ScalarBits& scalars);
  /// Passes what `row_group.wgsl` needs.
  void pass_row_groups(int row_group_size, int spacing);
  /// Defines what `prefix.wgsl` needs. A kernel that borrows `scratch` may ask for more elements.
  void define_scan(Combine combine, DType dtype,
                   std::int64_t scratch = std::int64_t{2} * workgroup_size);
  /// Passes what `fault.wgsl` needs.
  void pass_fault_record();
  /// Passes a literal for `report_fault` to name, as `u.NAME_low` and `u.NAME_high`.
  void pass_fault_name(const char* name, const char* culprit);

  // Operands. See `operand.wgsl`.

  void read(Name name, const Array& array, Lanes lanes = {}) { bind(name, array, lanes, false); }
  void write(Name name, const Array& array, Lanes lanes = {}) { bind(name, array, lanes, true); }
  void write_atomically(Name name, const Array& array);

  /// Says that a thread loops `rounds` times, for about `steps` each. See `Adapter::Slice`.
  void expect_loop(std::int64_t rounds, std::int64_t steps) {
    steps_in_thread_ += static_cast<double>(rounds) * static_cast<double>(steps);
  }
  /// Unless `row` is null, each workgroup first runs that prologue of this width. Defines
  /// HAS_PROLOGUE.
  void start_with(const ShaderLaunch* row, std::int64_t width);
  /// Workgroups must not wait for each other, since long work is cut into several dispatches.
  void run(const char* file, std::int64_t workgroups, int threads = workgroup_size);

 private:
  friend class ShaderMerger;
  struct Grid {
    std::int64_t workgroups;
    int threads;
    /// The first of the three fields that place a slice in the grid.
    std::size_t range;
  };

  /// A launch whose shader becomes a function of another's.
  struct Stage {
    ShaderLaunch* shader;
    const char* file;
    std::int64_t workgroups;
  };

  /// Runs a file that calls the stages.
  void run_stages(const char* file, std::span<const Stage> stages, std::int64_t workgroups);
  Grid pass_grid(std::int64_t workgroups, int threads);
  /// Appends the table to the fields.
  void finish_uniforms();
  void dispatch(const Bindings& bindings, Grid grid);
  std::uint32_t as_word(std::int64_t value) const;
  void bind(Name name, const Array& array, Lanes lanes, bool is_written);

  WebGpuBackend& backend_;
  const char* function_;
  const ShaderLaunch* prologue_ = nullptr;
  std::int64_t prologue_width_ = 0;
  Words fields_;
  Words table_;
  ShaderOperands operands_;
  /// The most workgroup memory that its row groups take.
  std::size_t workgroup_bytes_ = 0;
  double steps_in_thread_ = light_thread_steps;
};

struct HeldLaunch {
  ShaderLaunch shader;
  const char* file;
};
using Merger = LaunchMerger<HeldLaunch>;

/// Whether work on so many elements takes them four at a time, if it can. In a chain that saves
/// turns.
inline bool repays_vectors(std::int64_t count) {
  return count >= least_vectorized || (count > workgroup_size && Merger::is_chaining());
}

}  // namespace plait::detail::webgpu
