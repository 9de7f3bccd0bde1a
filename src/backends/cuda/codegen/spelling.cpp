#include "backends/cuda/codegen/spelling.hpp"

#include "ir/spelling.hpp"

namespace plait::detail::cuda {

std::string_view type_name(DType dtype) { return dtype == bool_ ? "boolean" : dtype.name(); }

std::string constant(std::string_view name, std::int64_t value) {
  return text("static constexpr int ", name, " = ", value, ";\n");
}

std::string type_alias(std::string_view name, DType dtype) {
  return text("using ", name, " = ", type_name(dtype), ";\n");
}

std::string index_alias(bool is_wide) { return type_alias("Index", is_wide ? int64 : int32); }

std::string struct_source(std::string_view name, std::string_view members) {
  return text("struct ", name, " {\n", members, "};\n");
}

std::string operands_members(std::size_t operands, int scalars) {
  return text(constant("OPERANDS", static_cast<std::int64_t>(operands)),
              "using Operands = kernels::Operands<OPERANDS, ", scalars, ">;\n");
}

std::string_view access_name(Access access) {
  constexpr std::array names{"packed", "repeated", "strided", "even", "odd"};
  return names.at(static_cast<std::size_t>(access));
}

std::string from_bits(DType dtype, const std::string& bits) {
  return text("bitcast<", dtype, ">(", unsigned_type(dtype.itemsize()), '(', bits, "))");
}

std::string spell(Op op, DType dtype, const std::array<std::string, 3>& operands) {
  if (info(op).spellings.cuda == nullptr) fail<Error>(info(op).name, "has no CUDA spelling");
  return fill_in(info(op).spellings.cuda, operands, type_name(compute_type(dtype)),
                 type_name(dtype));
}

}  // namespace plait::detail::cuda
