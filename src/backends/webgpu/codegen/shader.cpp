#include "backends/webgpu/codegen/shader.hpp"

#include <bit>
#include <utility>

#include "backends/webgpu/codegen/spelling.hpp"
#include "backends/webgpu/codegen/templates.hpp"
#include "backends/webgpu/runtime/connection.hpp"

namespace plait::detail::webgpu {

void Shader::define_accumulator(Combine combine, DType total) {
  define("Accumulator", total);
  add(Form::identity, "identity", {static_cast<int>(combine), id_of(total)});
  define_function("combine", combine, total);
}

void Shader::define_function(Name name, Combine combine, DType dtype) {
  add(Form::function, name, {static_cast<int>(combine), id_of(dtype)});
}

void Shader::define_program(const Program& program, OutputUse use) {
  add(Form::program, "", {address(&program), static_cast<int>(use)});
}

void Shader::add_loop(Name name, std::size_t operands, bool is_nested) {
  add(Form::loop, name, {static_cast<std::int64_t>(operands), is_nested ? 1 : 0});
}

void Shader::add_operand(Name name, DType dtype, Access access, int binding) {
  add(Form::operand, name, {static_cast<int>(access), id_of(dtype), binding});
}

void Shader::add_binding(int words, int windows, std::int64_t window_bytes, bool is_written) {
  add(Form::binding, "b", {words, windows, window_bytes, is_written ? 1 : 0});
}

void Shader::add_stage(const Shader& stage, std::int64_t table_rows) {
  add(Form::stage, "", {std::ssize(stage.definitions_), table_rows});
  for (const Definition& definition : stage.definitions_) definitions_.push_back(definition);
}

std::size_t Shader::hash() const {
  std::size_t hash = 0;
  for (const auto& [form, name, values] : definitions_) {
    hash = hash * 1000003 + address(name.stem) + values[0] * 8191 + values[1] * 127 + values[2];
  }
  return hash;
}

class Shader::Writer {
 public:
  explicit Writer(const char* function) : function_(function) {}

  /// Without `table_rows`, the table takes all the room that the fields leave.
  std::string source(std::span<const Definition> definitions, std::int64_t table_rows = 0) {
    std::string source;
    std::string stages;
    for (int number = 0; !definitions.empty(); definitions = definitions.subspan(1)) {
      const Definition& next = definitions[0];
      source += source_of(next);
      if (next.form != Form::stage) continue;
      const std::string name = text("stage", number++);
      const auto own = definitions.subspan(1, next.values[0]);
      source += as_stage(Writer(function_).source(own, next.values[1]), name);
      stages += text("  ", name, ": Uniforms_", name, ",\n");
      definitions = definitions.subspan(own.size());
    }
    source += "struct Uniforms {\n";
    for (const std::string& field : fields_) source += text("  ", field, ": u32,\n");
    if (!stages.empty()) return text(source, stages, "}\n");
    if (table_rows == 0)
      table_rows = std::int64_t{uniform_bytes} / 16 - ceil_div(std::ssize(fields_), 4);
    return text(source, "  table: array<vec4<u32>, ", table_rows, ">,\n}\n");
  }

 private:
  std::string source_of(const Definition& definition) {
    const auto& [form, given, values] = definition;
    const std::string name = text(given.stem, given.suffix != nullptr ? given.suffix : "",
                                  given.number >= 0 ? text(given.number) : "");
    const auto combine = static_cast<Combine>(values[0]);
    switch (form) {
      case Form::constant:
        return constant(name, values[0]);
      case Form::type:
        return text("alias ", name, " = ", all_dtypes[values[0]], ";\n");
      case Form::choice:
        return text("#let ", name, ' ', reinterpret_cast<const char*>(values[0]), '\n');
      case Form::identity:
        return identity_source(combine, all_dtypes[values[1]]);
      case Form::function:
        return function_source(name, opcode_of(combine), all_dtypes[values[1]]);
      case Form::expression:
        return expression_source(name, *reinterpret_cast<const Program*>(values[0]), function_);
      case Form::program:
        return program_source(*reinterpret_cast<const Program*>(values[0]),
                              static_cast<OutputUse>(values[1]), function_);
      case Form::rows:
        return row_source(*reinterpret_cast<const RowProgram*>(values[0]), function_);
      case Form::file:
        return text("#include ", name, '\n');
      case Form::uniform:
        fields_.push_back(name);
        return {};
      case Form::loop:
        return loop(name, values[0], values[1]);
      case Form::operand:
        return operand(name, static_cast<Access>(values[0]), all_dtypes[values[1]], values[2]);
      case Form::binding:
        return binding(values[0], values[1], values[2], values[3] != 0);
      case Form::stage:
        return {};
    }
    return {};
  }

  std::string loop(const std::string& name, std::int64_t operands, std::int64_t is_nested) {
    fields_.insert(fields_.end(), {name + "_first", name + "_last"});
    return instantiate("loop", {{"X", name},
                                {"OPERANDS", text(operands)},
                                {"ROWS", text(operands / 4 + 1)},
                                {"NESTED", text(is_nested)}});
  }

  std::string operand(const std::string& name, Access access, DType dtype, std::int64_t binding) {
    fields_.insert(fields_.end(), {name + "_offset", name + "_step"});
    const bool is_packed = access == Access::packed;
    const bool is_fp8 = dtype == float8_e4m3fn || dtype == float8_e5m2;
    return instantiate("operand", {{"X", name},
                                   {"HALVES", text(is_packed && dtype == float16)},
                                   {"QUARTERS", text(is_packed && is_fp8)},
                                   {"B", text("binding", binding)},
                                   {"DTYPE", text(dtype)},
                                   {"TYPE", text(compute_type(dtype))},
                                   {"BITS", text(8 * dtype.itemsize())},
                                   {"LANES", access == Access::single ? "1" : "4"},
                                   {"PACKED", text(is_packed)},
                                   {"REPEATED", text(access == Access::repeated)}});
  }

  std::string binding(std::int64_t words, std::int64_t windows, std::uint64_t window_bytes,
                      bool is_written) {
    const int shift = std::countr_zero(window_bytes / 4 / std::max<std::int64_t>(words, 1));
    return instantiate("binding", {{"B", text("binding", bindings_++)},
                                   {"WORDS", text(words)},
                                   {"WINDOWS", text(windows)},
                                   {"SHIFT", text(shift, 'u')},
                                   {"FIRST", text(std::exchange(slot_, slot_ + windows))},
                                   {"MODE", is_written ? "read_write" : "read"}});
  }

  const char* function_;
  std::vector<std::string> fields_;
  int bindings_ = 0;
  std::int64_t slot_ = 1;
};

std::string Shader::source(const char* function) const {
  return link(Writer(function).source(definitions_) + "#include entry\n");
}

}  // namespace plait::detail::webgpu
