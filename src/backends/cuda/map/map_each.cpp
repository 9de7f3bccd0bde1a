// Runs a program over many groups of operands in one launch, from a table in its parameter.

#include "primitives/map_each.hpp"

#include <bit>
#include <limits>

#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {
namespace {

/// What every driver allows a kernel's parameter.
constexpr std::int64_t parameter_words = 4096 / 8;
/// The vectors that a thread takes, which share its search of the table.
constexpr int unroll = 2;
/// The fields of `Group` in `map_each.cuh` that come before its bases.
constexpr std::int64_t group_header_words = 3;

std::int64_t operand_count(const Program& program) {
  return std::ssize(program.inputs) + std::ssize(program.outputs);
}

/// The rows that fit the table: a power of two, or 0.
int table_rows(const Program& program) {
  const std::int64_t operands = operand_count(program);
  const std::int64_t room = parameter_words - 2 * operands - program.scalar_count;
  const std::int64_t rows =
      std::clamp<std::int64_t>(room / (group_header_words + operands), 0, MapEach::most_groups);
  return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(rows)));
}

MapEachVariant variant_for(const Program& program, const MapEach::Split& split) {
  MapVariant map{&program, {}, {}};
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
  map.walk = {.lanes = 16 / widest, .unroll = unroll, .is_wide = true};
  return {map, table_rows(program)};
}

void add_group(Arguments& arguments, const MapEach::Group& group, std::int64_t first_block,
               const MapVariant& variant) {
  const Bases bases(group.inputs, group.outputs, false);
  bool is_aligned = true;
  for (std::size_t i = 0; i < variant.accesses.size(); ++i) {
    const int vector_bytes = variant.walk.lanes * bases.itemsize(i);
    if (variant.accesses[i] == Access::packed && bases.address(i) % vector_bytes != 0)
      is_aligned = false;
  }
  arguments.add(first_block);
  arguments.add(group.count());
  arguments.add(is_aligned ? 1 : 0);
  for (std::size_t i = 0; i < variant.accesses.size(); ++i) arguments.add(bases.address(i));
}

void launch_table(CudaBackend& backend, const MapEach& map, const MapEachVariant& variant,
                  std::span<const MapEach::Group> groups) {
  const std::int64_t operands = operand_count(*map.program);
  Arguments arguments;
  for (std::int64_t i = 0; i < 2 * operands; ++i) arguments.add(0);
  for (const std::uint64_t bits : map.scalars) arguments.add(static_cast<std::int64_t>(bits));

  const std::int64_t in_block = std::int64_t{variant.map.walk.lanes} * unroll * threads_in_block;
  std::int64_t blocks = 0;
  for (const MapEach::Group& group : groups) {
    add_group(arguments, group, blocks, variant.map);
    blocks += ceil_div(group.count(), in_block);
  }
  // The driver copies the whole table, and the search reads its unused rows too.
  const std::int64_t unused =
      (variant.groups - std::ssize(groups)) * (group_header_words + operands);
  for (std::int64_t i = 0; i < unused; ++i) arguments.add(std::numeric_limits<std::int64_t>::max());
  backend.launch(variant, {blocks}, arguments, map.function());
}

}  // namespace

void CudaBackend::map_each(const MapEach& map, Arrays inputs, Arrays outputs) {
  if (table_rows(*map.program) == 0) return Backend::map_each(map, inputs, outputs);
  const MapEach::Split split = map.split(inputs, outputs);
  const MapEachVariant variant = variant_for(*map.program, split);
  for (std::span rest(split.flat); !rest.empty();) {
    const std::size_t taken = std::min<std::size_t>(rest.size(), variant.groups);
    launch_table(*this, map, variant, rest.first(taken));
    rest = rest.subspan(taken);
  }
  for (const MapEach::Group& group : split.others) map.run_alone(*this, group);
}

}  // namespace plait::detail::cuda
