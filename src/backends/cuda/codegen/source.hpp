#pragma once

// Generates the source of kernels. A variant holds all that a kernel is specialised on; sizes,
// strides and scalars are arguments.

#include <optional>
#include <string>

#include "backends/cuda/codegen/kernel_spec.hpp"
#include "primitives/reduce.hpp"

namespace plait::detail::cuda {

struct MapVariant {
  const Program* program;
  Walk walk;
  /// For each input, then each output.
  SmallVector<Access, 16> accesses;
  /// If not 0, blocks take tiles of the last two axes that are this many vectors wide.
  int tile_columns = 0;

  KernelKey key() const;
};

std::string preamble();
std::string walk_source(const Walk& walk);
std::string operands_source(std::size_t operands, int scalars);

/// A file of `kernels/`, after the prelude and the definitions that it is specialised on:
///
///     Kernel(embedded::scan).with(walk).with("SHORT_ROWS", true).with("Key", uint32)
class Kernel {
 public:
  explicit Kernel(const std::string_view& text) : text_(&text) {}

  /// An integer constant.
  Kernel& with(const char* name, std::int64_t value) { return add(Form::constant, name, value); }
  /// The name of a type.
  Kernel& with(const char* name, DType dtype) { return add(Form::type, name, id_of(dtype)); }
  /// `Index`, `RANK`, `LANES` and `UNROLL`.
  Kernel& with(const Walk& walk);
  /// `Total`, a compute type, and its `identity()` and `combine(a, b)`.
  Kernel& with_total(Combine combine, DType total);
  /// A function of two values of a compute type.
  Kernel& with_function(const char* name, Op op, DType dtype);
  /// Another file of `kernels/`, which sees the definitions so far.
  Kernel& after(const std::string_view& text);

  KernelKey key() const;
  std::string source() const;

 private:
  enum class Form : std::uint8_t { constant, type, identity, function, text };
  struct Definition {
    Form form;
    const char* name;
    std::int64_t value;
  };

  static std::int64_t id_of(DType dtype) { return static_cast<std::int64_t>(dtype.id()); }
  Kernel& add(Form form, const char* name, std::int64_t value);

  const std::string_view* text_;
  SmallVector<Definition, 32> definitions_;
  std::optional<MapVariant> epilogue_;
};

}  // namespace plait::detail::cuda
