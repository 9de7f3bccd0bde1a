// Runs a program over many groups of operands in one launch, from a table in its parameter.

#include "primitives/map_each.hpp"

#include <bit>

#include "backends/cuda/codegen/program_source.hpp"
#include "backends/cuda/codegen/spelling.hpp"
#include "backends/cuda/map/map_each_params.hpp"
#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {
namespace {

/// The vectors that a thread takes, which share its search of the table.
constexpr int unroll = 2;

std::int64_t operand_count(const Program& program) {
  return std::ssize(program.inputs) + std::ssize(program.outputs);
}

/// The rows that fit the table: a power of two, or 0.
int table_rows(const Program& program) {
  const std::int64_t rows =
      std::clamp<std::int64_t>(MapEachTable::capacity(operand_count(program), program.scalar_count),
                               0, MapEach::most_groups);
  return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(rows)));
}

ProgramVariant variant_for(const Program& program, const MapEach::Split& split) {
  ProgramVariant map{&program, {}, {}};
  int widest = 1;
  for (std::size_t i = 0; i < program.inputs.size(); ++i) {
    const bool is_repeated = split.strides[i] == 0;
    map.accesses.push_back(is_repeated ? Access::repeated : Access::packed);
    if (!is_repeated) widest = std::max(widest, program.inputs[i].itemsize());
  }
  for (const Code::Output& output : program.outputs) {
    map.accesses.push_back(Access::packed);
    widest = std::max(widest, output.dtype.itemsize());
  }
  map.walk.lanes = 16 / widest;
  return map;
}

/// `Program` in `map_each.cuh`.
std::string each_program_member(const Program* program, int lanes, const Accesses& accesses) {
  const ProgramSource source({program, {.lanes = lanes, .is_wide = true}, accesses});
  std::string reads;
  std::string writes;
  for (std::size_t i = 0; i < source.code().inputs.size(); ++i)
    reads += text("  mover.template read<", access_name(accesses[i]), ">(in.x", i, ", ", i, ");\n");
  for (std::size_t i = 0; i < source.code().outputs.size(); ++i)
    writes += text("  mover.write(out.y", i, ", INPUTS + ", i, ");\n");
  return struct_source(
      "Program",
      text(source.computation(),
           "template <class Mover>\nstatic void read_inputs(Inputs& in, const Mover& mover) {\n",
           reads, "}\n",
           "template <class Mover>\nstatic void write_outputs(const Outputs& out, const Mover& "
           "mover) {\n",
           writes, "}\n"));
}

bool starts_at_vectors(const Bases& bases, const ProgramVariant& variant) {
  for (std::size_t i = 0; i < variant.accesses.size(); ++i) {
    const int vector_bytes = variant.walk.lanes * bases.itemsize(i);
    if (variant.accesses[i] == Access::packed && bases.address(i) % vector_bytes != 0) return false;
  }
  return true;
}

void launch_table(CudaBackend& backend, const MapEach& map, const ProgramVariant& variant, int rows,
                  std::span<const MapEach::Group> groups) {
  MapEachTable table(operand_count(*map.program), map.scalars);
  const std::int64_t in_block = std::int64_t{variant.walk.lanes} * unroll * threads_in_block;
  std::int64_t blocks = 0;
  for (const MapEach::Group& group : groups) {
    const Bases bases(group.inputs, group.outputs, false);
    table.add_row({.first_block = blocks,
                   .count = group.count(),
                   .is_aligned = starts_at_vectors(bases, variant) ? 1 : 0},
                  bases);
    blocks += ceil_div(group.count(), in_block);
  }
  table.add_unused_rows(rows - std::ssize(groups));
  KernelSpec kernel("backends/cuda/map/map_each.cuh", "MapEachKernel");
  kernel.with("UNROLL", unroll).with("GROUPS", rows);
  kernel.with_members<each_program_member>(variant.program, variant.walk.lanes, variant.accesses);
  backend.launch(kernel, {blocks}, table.arguments(), map.function());
}

}  // namespace

void CudaBackend::map_each(const MapEach& map, Arrays inputs, Arrays outputs) {
  const int rows = table_rows(*map.program);
  if (rows == 0) return Backend::map_each(map, inputs, outputs);
  const MapEach::Split split = map.split(inputs, outputs);
  const ProgramVariant variant = variant_for(*map.program, split);
  for (std::span rest(split.flat); !rest.empty();) {
    const std::size_t taken = std::min<std::size_t>(rest.size(), rows);
    launch_table(*this, map, variant, rows, rest.first(taken));
    rest = rest.subspan(taken);
  }
  for (const MapEach::Group& group : split.others) map.run_alone(*this, group);
}

}  // namespace plait::detail::cuda
