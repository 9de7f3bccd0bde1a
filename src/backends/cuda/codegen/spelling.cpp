#include "backends/cuda/codegen/spelling.hpp"

#include "embedded/prelude.hpp"
#include "ir/spelling.hpp"

namespace plait::detail::cuda {

std::string_view type_name(DType dtype) { return dtype == bool_ ? "boolean" : dtype.name(); }

std::string constant(std::string_view name, std::int64_t value) {
  return text("constexpr int ", name, " = ", value, ";\n");
}

std::string from_bits(DType dtype, const std::string& bits) {
  return text("bitcast<", dtype, ">(", unsigned_type(dtype.itemsize()), '(', bits, "))");
}

std::string spell(Op op, DType dtype, const std::array<std::string, 3>& operands) {
  if (info(op).spellings.cuda == nullptr) fail<Error>(info(op).name, "has no CUDA spelling");
  return fill_in(info(op).spellings.cuda, operands, type_name(compute_type(dtype)),
                 type_name(dtype));
}

std::string preamble() { return text(embedded::prelude, constant("THREADS", threads_in_block)); }

std::string walk_source(const Walk& walk) {
  return text(preamble(), "using Index = ", walk.is_wide ? "int64" : "int32", ";\n",
              constant("RANK", walk.rank), constant("LANES", walk.lanes),
              constant("UNROLL", walk.unroll));
}

std::string operands_source(std::size_t operands, int scalars) {
  return text(constant("OPERANDS", static_cast<std::int64_t>(operands)),
              "struct Operands {\n  void* bases[OPERANDS];\n  int64 lane_steps[OPERANDS];\n",
              scalars > 0 ? text("  uint64 scalars[", scalars, "];\n") : "", "};\n");
}

std::string function_source(std::string_view name, Op op, DType dtype) {
  // Unsigned arithmetic wraps where signed would be undefined.
  const bool wraps = dtype.is_integer() && (op == Op::add || op == Op::multiply);
  const DType operand = wraps ? unsigned_type(dtype.itemsize()) : dtype;
  return text("inline ", dtype, ' ', name, '(', operand, " a, ", operand, " b) { return ",
              spell(op, operand, {"a", "b"}), "; }\n");
}

std::string identity_source(Combine combine, DType total) {
  std::uint64_t identity = 0;
  identity_of(combine).store(total, &identity, "reduce");
  return text("using Total = ", total, ";\ninline Total identity() { return ",
              from_bits(total, text(identity, "ULL")), "; }\n");
}

}  // namespace plait::detail::cuda
