#include "backends/cuda/mma/wgmma.hpp"

#include "core/dtype.hpp"
#include "platform/errors.hpp"

namespace plait::detail::cuda {
namespace {

const char* ptx_name(DType dtype) {
  if (dtype.itemsize() == 2) return dtype == float16 ? "f16" : "bf16";
  if (dtype == int8) return "s8";
  return dtype == float8_e5m2 ? "e5m2" : "e4m3";
}

std::string overload(const Wgmma& form, bool a_in_registers) {
  const bool is_integer = form.left == int8;
  std::string outputs;
  std::string inputs;
  int next = 0;
  const auto operand = [&](std::string& list, const char* constraint, const std::string& value) {
    list += text(list.empty() ? "\"" : ", \"", constraint, "\"(", value, ')');
    return text('%', next++);
  };
  const auto registers = [&](std::string& list, const char* constraint, const char* name,
                             int count) {
    std::string names;
    for (int i = 0; i < count; ++i)
      names += (i > 0 ? "," : "") + operand(list, constraint, text(name, '[', i, ']'));
    return '{' + names + '}';
  };
  std::string operands = registers(outputs, is_integer ? "+r" : "+f", "sums", form.columns / 2);
  const auto add = [&](const char* constraint, const char* value) {
    operands += ", " + operand(inputs, constraint, value);
  };
  const std::string adds = operand(inputs, "r", "adds");
  operands += ", " + (a_in_registers ? registers(inputs, "r", "a", 4) : operand(inputs, "l", "a"));
  add("l", "b");
  if (form.is_sparse) add("r", "kept"), add("n", "Selector");
  operands += is_integer ? ", p" : ", p, 1, 1";
  if (form.left.itemsize() == 2) {
    if (!a_in_registers) add("n", "TransposedA");
    add("n", "TransposedB");
  }
  return text(a_in_registers ? "template <int TransposedB>\n"
                             : "template <int TransposedA, int TransposedB, int Selector = 0>\n",
              "inline void wgmma(", compute_type(form.left), " (&sums)[", form.columns / 2, "], ",
              a_in_registers ? "const uint32 (&a)[4]" : "uint64 a",
              ", uint64 b, int adds, uint32 kept = 0) {\n",
              "  asm volatile(\"{ .reg .pred p; setp.ne.b32 p, ", adds, ", 0; wgmma.mma_async",
              form.is_sparse ? ".sp" : "", ".sync.aligned.m64n", form.columns, 'k',
              (form.is_sparse ? 64 : 32) / form.left.itemsize(), is_integer ? ".s32." : ".f32.",
              ptx_name(form.left), '.', ptx_name(form.right), ' ', operands,
              "; }\"\n    : ", outputs, "\n    : ", inputs, ");\n}\n");
}

}  // namespace

std::string wgmma_source(const Wgmma& form) { return overload(form, false); }

std::string wgmma_source(DType element) {
  std::string source;
  for (const int columns : {32, 64, 128, 256}) {
    const Wgmma form{element, element, columns};
    source += overload(form, false) + overload(form, true);
  }
  return source;
}

}  // namespace plait::detail::cuda
