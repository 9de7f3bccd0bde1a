#include "backends/cuda/mma/wgmma_source.hpp"

#include "core/dtype.hpp"
#include "platform/errors.hpp"

namespace plait::detail::cuda {

namespace {

const char* ptx_name(DType dtype) {
  if (dtype.itemsize() == 2) return dtype == float16 ? "f16" : "bf16";
  if (dtype == int8) return "s8";
  return dtype == float8_e5m2 ? "e5m2" : "e4m3";
}

std::string wgmma_wrapper(const WgmmaForm& form) {
  const bool a_in_registers = form.a_in_registers;
  const bool is_integer = form.a == int8;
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
  std::string operands = registers(outputs, is_integer ? "+r" : "+f", "acc", form.n / 2);
  const auto add = [&](const char* constraint, const char* value) {
    operands += ", " + operand(inputs, constraint, value);
  };
  const std::string accumulates = operand(inputs, "r", "accumulates");
  operands += ", " + (a_in_registers ? registers(inputs, "r", "a", 4) : operand(inputs, "l", "a"));
  add("l", "b");
  if (form.is_sparse) add("r", "metadata"), add("n", "Selector");
  operands += is_integer ? ", p" : ", p, 1, 1";
  if (form.a.itemsize() == 2) {
    if (!a_in_registers) add("n", "AIsMMajor");
    add("n", "BIsNMajor");
  }
  return text(a_in_registers ? "template <int BIsNMajor>\n"
                             : "template <int AIsMMajor, int BIsNMajor, int Selector = 0>\n",
              "static void wgmma(", compute_type(form.a), " (&acc)[", form.n / 2, "], ",
              a_in_registers ? "const uint32 (&a)[4]" : "uint64 a",
              ", uint64 b, int accumulates, uint32 metadata = 0) {\n",
              "  asm volatile(\"{ .reg .pred p; setp.ne.b32 p, ", accumulates,
              ", 0; wgmma.mma_async", form.is_sparse ? ".sp" : "", ".sync.aligned.m64n", form.n,
              'k', (form.is_sparse ? 64 : 32) / form.a.itemsize(), is_integer ? ".s32." : ".f32.",
              ptx_name(form.a), '.', ptx_name(form.b), ' ', operands, "; }\"\n    : ", outputs,
              "\n    : ", inputs, ");\n}\n");
}

std::string one_wgmma(DType a, DType b, int n, bool is_sparse, bool a_in_registers) {
  return wgmma_wrapper({a, b, n, is_sparse, a_in_registers});
}

std::string dense_wgmmas(DType element) {
  std::string source;
  for (const int n : {32, 64, 128, 256}) {
    for (const bool a_in_registers : {false, true})
      source += one_wgmma(element, element, n, false, a_in_registers);
  }
  return source;
}

}  // namespace

void add_wgmma(KernelSpec& kernel, bool has_wgmma, const WgmmaForm& form) {
  kernel.with("HAS_WGMMA", has_wgmma);
  if (has_wgmma)
    kernel.with_members<one_wgmma>(form.a, form.b, form.n, form.is_sparse, form.a_in_registers);
}

void add_wgmma(KernelSpec& kernel, bool is_hopper, DType element) {
  const bool has_wgmma = is_hopper && is_narrow_float(element);
  kernel.with("HAS_WGMMA", has_wgmma);
  if (has_wgmma) kernel.with_members<dense_wgmmas>(element);
}

}  // namespace plait::detail::cuda
