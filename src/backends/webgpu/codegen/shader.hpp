#pragma once

#include <string>

#include "ir/lower.hpp"
#include "primitives/reduce.hpp"

namespace plait::detail {
class RowProgram;
}

namespace plait::detail::webgpu {

/// A name in a shader, such as `count`, `x2` or `a_stride_m`. Its strings are literals.
struct Name {
  Name(const char* whole) : stem(whole) {}
  Name(const char* first, const char* second) : stem(first), suffix(second) {}
  Name(const char* first, std::size_t which) : stem(first), number(static_cast<int>(which)) {}

  friend bool operator==(const Name&, const Name&) = default;

  const char* stem;
  const char* suffix = nullptr;
  int number = -1;
};

/// How an operand's lanes lie in memory.
enum class Access : std::uint8_t { single, packed, repeated, strided };

/// All that a shader is specialised on. It is cheap to make and to compare; its source is not.
class Shader {
 public:
  /// An integer constant.
  void define(Name name, std::int64_t value) { add(Form::constant, name, {value}); }
  /// The name of a type.
  void define(Name name, DType dtype) { add(Form::type, name, {id_of(dtype)}); }
  /// One of some words, for directives to compare with.
  void choose(Name name, const char* word) { add(Form::choice, name, {address(word)}); }
  /// Defines the compute type `Accumulator`, and its `identity()` and `combine(a, b)`.
  void define_accumulator(Combine combine, DType total);
  /// A function of two values of a compute type.
  void define_function(Name name, Combine combine, DType dtype);
  /// A function of the `Inputs` of `define_program`, which gives a program's only output.
  void define_function(Name name, const Program& program) {
    add(Form::expression, name, {address(&program)});
  }
  /// `Inputs`, `Outputs` and `compute`, and the constants `INPUTS`, `OUTPUTS` and `HAS_INDEX`.
  void define_program(const Program& program, OutputUse use);
  /// What `map_rows.wgsl` needs of a row program.
  void define_rows(const RowProgram& rows) { add(Form::rows, "", {address(&rows)}); }
  /// Includes a `.wgsl` file, named without its folder, which sees the definitions so far.
  void include(const char* file) { add(Form::file, file, {}); }

  // Each of these adds its fields to the uniforms, before their table.

  void add_uniform(Name name) { add(Form::uniform, name, {}); }
  /// See `loop.wgsl`. It has the fields `first` and `last`.
  void add_loop(Name name, std::size_t operands, bool is_nested);
  /// See `operand.wgsl`. It has the fields `offset` and `step`.
  void add_operand(Name name, DType dtype, Access access, int binding);

  /// See `binding.wgsl`. Bindings are numbered in the order of these calls.
  void add_binding(int words, int windows, std::int64_t window_bytes, bool is_written);
  /// Adds a kernel for `merged.wgsl`, which uses this shader's bindings and whose table has so many
  /// rows. Stages come after all else.
  void add_stage(const Shader& stage, std::int64_t table_rows);

  /// Throws `TypeError`, naming `function`, if a program computes in `float64`.
  std::string source(const char* function) const;
  std::size_t hash() const;
  friend bool operator==(const Shader&, const Shader&) = default;

 private:
  // clang-format off
  enum class Form : std::uint8_t {
    constant, type, choice, identity, function, expression, program, rows, file, uniform, loop,
    operand, binding, stage,
  };
  // clang-format on
  struct Definition {
    Form form;
    Name name;
    std::array<std::int64_t, 4> values;

    friend bool operator==(const Definition&, const Definition&) = default;
  };
  class Writer;

  static std::int64_t id_of(DType dtype) { return static_cast<std::int64_t>(dtype.id()); }
  static std::int64_t address(const void* object) {
    return reinterpret_cast<std::intptr_t>(object);
  }
  void add(Form form, Name name, std::array<std::int64_t, 4> values) {
    definitions_.push_back({form, name, values});
  }

  SmallVector<Definition, 32> definitions_;
};

}  // namespace plait::detail::webgpu
