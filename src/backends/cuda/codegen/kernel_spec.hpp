// Names one specialization of a kernel, and generates its source. Sizes, strides and scalars are
// not part of a specialization: they are `Arguments`.

#pragma once

#include <cstring>
#include <string>
#include <tuple>

#include "backends/cuda/codegen/params.hpp"
#include "primitives/reduce.hpp"

namespace plait::detail::cuda {

using kernels::threads_in_block;

/// How an operand's lanes lie in memory.
enum class Access : std::uint8_t {
  packed,
  repeated,
  strided,
  /// Every other lane of an aligned vector of twice the length. An output is never `odd`, and is
  /// `even` only before a `paired` one, since a store must not touch the lanes between.
  even,
  odd,
  /// The odd lanes of the vector whose even ones the operand before it has. They move together.
  paired,
  /// Not in memory: the kernel has them.
  given,
  /// Strided, and contiguous across several steps of the loop, for which the kernel loads them.
  transposed,
};
using Accesses = SmallVector<Access, 16>;

/// How a kernel walks its loop.
struct Walk {
  int rank = 1;
  /// The neighbouring elements that a thread takes at once.
  int lanes = 1;
  /// How many such vectors it loads before it computes.
  int unroll = 1;
  /// Whether positions or offsets need 64 bits.
  bool is_wide = false;
};

/// A program, and how a kernel reaches its operands.
struct ProgramVariant {
  const Program* program;
  Walk walk;
  /// For each input, then each output.
  Accesses accesses;
};

/// The words that tell kernels apart.
using KernelKey = SmallVector<std::int64_t, 144>;

/// A kernel's struct template (see `launch.cuh`) and the members of its `Config`:
///
///     KernelSpec("backends/cuda/rows/sort.cuh", "SortKernel").with("STAGE", 1).with("Key", uint32)
///
/// One is built for every launch, so it only records a key: for each member, a function that writes
/// its text, and that function's arguments. The text is made when the kernel is first compiled.
/// Names are recorded by address, and so must be string literals.
class KernelSpec {
 public:
  /// `header` is named from `src/`, and defines the template `name` in `plait::kernels`.
  KernelSpec(const char* header, const char* name) {
    write(header);
    write(name);
  }

  /// Adds an integer constant.
  KernelSpec& with(const char* name, std::int64_t value);
  /// Adds an enumerator, as an integer constant.
  template <class Enum>
    requires std::is_enum_v<Enum>
  KernelSpec& with(const char* name, Enum value) {
    return with(name, static_cast<std::int64_t>(value));
  }
  /// Adds a type.
  KernelSpec& with(const char* name, DType dtype);
  /// Adds `Index`, `RANK`, `LANES` and `UNROLL`.
  KernelSpec& with(const Walk& walk);
  /// Adds `Total`, a compute type, with its `identity()` and `combine(a, b)`.
  KernelSpec& with_total(Combine combine, DType total);
  /// Adds a static function of two values of a compute type.
  KernelSpec& with_function(const char* name, Op op, DType dtype);
  /// Adds a nested struct that loads, computes and stores a program. See `program_source.hpp`.
  KernelSpec& with_program(const char* name, const ProgramVariant& variant);
  /// Adds another kernel, as the type that `stage(StageNumber<number>)` returns. See `merged.cuh`.
  KernelSpec& with_stage(int number, const KernelSpec& stage);

  /// Adds the members that `Generate(values...)` returns as text. It must depend on nothing else.
  /// A value is a number, an enumerator, a dtype, a pointer to something that lasts for ever, or a
  /// `SmallVector` of these.
  template <auto Generate, class... Values>
  KernelSpec& with_members(const Values&... values) {
    const Generator generator = [](const std::int64_t*& next) -> std::string {
      // Braces evaluate their elements in order.
      return std::apply(Generate, std::tuple<std::decay_t<const Values>...>{
                                      read(next, std::decay_t<const Values>())...});
    };
    write(generator);
    (write(values), ...);
    return *this;
  }

  const KernelKey& key() const { return key_; }
  /// The `#include` line of the kernel's header.
  std::string include() const;
  /// The definition of the configuration, as a struct of this name for `plait::kernels`.
  std::string config(std::string_view name) const;
  /// A whole translation unit, whose entry point is called `kernel`.
  std::string source() const;
  /// The same, with an assertion that the kernel's `Params` has the size that the host passes.
  std::string source(std::size_t parameter_bytes) const;

 private:
  /// Takes its arguments from the key, and leaves `next` after them.
  using Generator = std::string (*)(const std::int64_t*& next);

  explicit KernelSpec(const KernelKey& key) : key_(key) {}
  static std::string stage_members(int number, const KernelKey& key);

  template <class T>
  void write(T value) {
    static_assert(sizeof(T) <= 8 && std::has_unique_object_representations_v<T>);
    std::int64_t word = 0;
    std::memcpy(&word, static_cast<const void*>(&value), sizeof(T));
    key_.push_back(word);
  }
  template <class T, std::size_t Inline>
  void write(const SmallVector<T, Inline>& values) {
    write(values.size());
    for (const T value : values) write(value);
  }

  // The second argument only chooses the type.
  template <class T>
  static T read(const std::int64_t*& next, T value) {
    std::memcpy(static_cast<void*>(&value), next++, sizeof(T));
    return value;
  }
  template <class T, std::size_t Inline>
  static SmallVector<T, Inline> read(const std::int64_t*& next, SmallVector<T, Inline> values) {
    values.resize(read(next, std::size_t()));
    for (T& value : values) value = read(next, value);
    return values;
  }

  KernelKey key_;
};

}  // namespace plait::detail::cuda
