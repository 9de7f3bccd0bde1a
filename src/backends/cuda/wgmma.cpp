#include "backends/cuda/wgmma.hpp"

#include "core/errors.hpp"

namespace plait::detail::cuda {
namespace {

std::string overload(const char* type, int columns, bool a_in_registers) {
  std::string sums;
  std::string constraints;
  int next = 0;
  const auto operand = [&] { return text('%', next++); };
  for (int i = 0; i < columns / 2; ++i) {
    sums += (i > 0 ? "," : "") + operand();
    constraints += text(i > 0 ? "," : "", "\"+f\"(sums[", i, "])");
  }
  const std::string adds = operand();
  const std::string b = operand();
  std::string transposes = operand();
  std::string a = operand();
  if (a_in_registers) {
    for (int i = 1; i < 4; ++i) a += ',' + operand();
    a = '{' + a + '}';
  } else {
    transposes = operand() + ',' + transposes;
  }
  return text("template <", a_in_registers ? "" : "int TransposedA, ", "int TransposedB>\n",
              "inline void wgmma(float (&sums)[", columns / 2, "], ",
              a_in_registers ? "const uint32 (&a)[4]" : "uint64 a", ", uint64 b, int adds) {\n",
              "  asm volatile(\"{ .reg .pred p; setp.ne.b32 p, ", adds, ", 0; ",
              "wgmma.mma_async.sync.aligned.m64n", columns, "k16.f32.", type, '.', type, " {", sums,
              "}, ", a, ", ", b, ", p, 1, 1, ", transposes, "; }\"\n    : ", constraints,
              "\n    : \"r\"(adds), \"l\"(b), \"n\"(TransposedB), ",
              a_in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))"
                             : R"("l"(a), "n"(TransposedA))",
              ");\n}\n");
}

}  // namespace

std::string wgmma_source(DType element) {
  const char* type = element == float16 ? "f16" : "bf16";
  std::string source;
  for (const int columns : {32, 64, 128, 256}) {
    source += overload(type, columns, false) + overload(type, columns, true);
  }
  return source;
}

}  // namespace plait::detail::cuda
