#include "backends/cuda/codegen/kernel_spec.hpp"

#include "backends/cuda/codegen/program_source.hpp"
#include "backends/cuda/codegen/spelling.hpp"

namespace plait::detail::cuda {
namespace {

/// The words of a key that come before its members.
enum KeyWord : std::uint8_t { header_word, name_word, first_member_word };

std::string walk_members(int rank, int lanes, int unroll, bool is_wide) {
  return index_alias(is_wide) + constant("RANK", rank) + constant("LANES", lanes) +
         constant("UNROLL", unroll);
}

std::string function_member(std::string_view name, Op op, DType dtype) {
  // Unsigned arithmetic wraps where signed would be undefined.
  const bool wraps = dtype.is_integer() && (op == Op::add || op == Op::multiply);
  const DType operand = wraps ? unsigned_type(dtype.itemsize()) : dtype;
  return text("static ", dtype, ' ', name, '(', operand, " a, ", operand, " b) { return ",
              spell(op, operand, {"a", "b"}), "; }\n");
}

std::string identity_members(Combine combine, DType total) {
  std::uint64_t identity = 0;
  identity_of(combine).store(total, &identity, "reduce");
  return text("using Total = ", total, ";\nstatic Total identity() { return ",
              from_bits(total, text(identity, "ULL")), "; }\n");
}

std::string program_member(const char* name, const Program* program, int lanes, bool is_wide,
                           const Accesses& accesses) {
  const ProgramSource source({program, {.lanes = lanes, .is_wide = is_wide}, accesses});
  return struct_source(name, source.computation() + source.stores() + source.numbered_fields());
}

}  // namespace

KernelSpec& KernelSpec::with(const char* name, std::int64_t value) {
  return with_members<constant>(name, value);
}

KernelSpec& KernelSpec::with(const char* name, DType dtype) {
  return with_members<type_alias>(name, dtype);
}

KernelSpec& KernelSpec::with(const Walk& walk) {
  return with_members<walk_members>(walk.rank, walk.lanes, walk.unroll, walk.is_wide);
}

KernelSpec& KernelSpec::with_total(Combine combine, DType total) {
  return with_members<identity_members>(combine, total)
      .with_function("combine", opcode_of(combine), total);
}

KernelSpec& KernelSpec::with_function(const char* name, Op op, DType dtype) {
  return with_members<function_member>(name, op, dtype);
}

KernelSpec& KernelSpec::with_program(const char* name, const ProgramVariant& variant) {
  return with_members<program_member>(name, variant.program, variant.walk.lanes,
                                      variant.walk.is_wide, variant.accesses);
}

KernelSpec& KernelSpec::with_stage(int number, const KernelSpec& stage) {
  return with_members<stage_members>(number, stage.key_);
}

std::string KernelSpec::stage_members(int number, const KernelKey& key) {
  return text(KernelSpec(key).config(text("Stage", number)), "static ",
              reinterpret_cast<const char*>(key[name_word]), "<Stage", number,
              "> stage(StageNumber<", number, ">);\n");
}

std::string KernelSpec::include() const {
  return text("#include \"", reinterpret_cast<const char*>(key_[header_word]), "\"\n");
}

std::string KernelSpec::config(std::string_view name) const {
  std::string members;
  for (const std::int64_t* next = key_.begin() + first_member_word; next != key_.end();) {
    const Generator generator = read(next, Generator());
    members += generator(next);
  }
  return struct_source(name, members);
}

std::string KernelSpec::source() const {
  return text(include(), "namespace plait::kernels {\n", config("Config"),
              "using Kernel = ", reinterpret_cast<const char*>(key_[name_word]), R"(<Config>;
extern "C" __global__ void __launch_bounds__(Kernel::THREADS, Kernel::MIN_BLOCKS)
    kernel(const __grid_constant__ Kernel::Params params) {
  extern __shared__ __align__(16) uint8 shared[];
  let_later_kernels_start<Config>();
  Kernel::run(params, this_block(), shared);
}
}
)");
}

std::string KernelSpec::source(std::size_t parameter_bytes) const {
  return text(source(), "static_assert(sizeof(plait::kernels::Kernel::Params) == ", parameter_bytes,
              ", \"the host passes another size\");\n");
}

}  // namespace plait::detail::cuda
