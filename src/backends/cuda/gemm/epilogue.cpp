#include "backends/cuda/gemm/epilogue.hpp"

#include <utility>

namespace plait::detail::cuda {
namespace {

// In the loop and the bases, operand 0 is a placeholder for the accumulators, which are not in
// memory.

Loop loop_of(const GemmEpilogue& epilogue) {
  Loop loop(epilogue.shape(), 1 + epilogue.operands.size());
  for (std::size_t i = 1; i < loop.operands(); ++i) loop.follow(i, epilogue.operands[i - 1]);
  return loop;
}

Bases bases_of(const GemmEpilogue& epilogue) {
  SmallVector<const Array*, 8> arrays{&epilogue.operands.back()};
  for (const Array& operand : epilogue.operands) arrays.push_back(&operand);
  return {arrays, {}, false};
}

/// A bit for each of the first operands that has this stride along an axis.
int operands_with_stride(const Loop& loop, int axis, std::int64_t stride) {
  int bits = 0;
  for (std::size_t i = 0; i < std::min<std::size_t>(loop.operands(), 31); ++i)
    bits |= loop.stride(axis, i) == stride ? 1 << i : 0;
  return bits;
}

}  // namespace

GemmEpilogue GemmEpilogue::transposed() const {
  GemmEpilogue result{map};
  for (const Array& operand : operands) result.operands.push_back(cuda::transposed(operand));
  return result;
}

int GemmEpilogue::widest_lanes() const {
  int lanes = 8;
  for (const Array& output : outputs()) lanes = std::min(lanes, 16 / output.dtype.itemsize());
  while (shape()[2] % lanes != 0) lanes /= 2;
  return lanes;
}

void GemmEpilogue::add_to_config(KernelSpec& kernel, int lanes, int given) const {
  const Loop loop = loop_of(*this);
  const Bases bases = bases_of(*this);
  ProgramVariant variant{map->program, {.lanes = lanes, .is_wide = is_wide({&loop})}, {}};
  for (std::size_t i = 0; i < loop.operands(); ++i) {
    const bool is_given = i == 0 || std::cmp_equal(i, given);
    variant.accesses.push_back(is_given ? Access::given : bases.access(i, lanes, loop));
  }
  kernel.with("ZERO_ROW_STRIDES", operands_with_stride(loop, 1, 0));
  kernel.with("ZERO_COLUMN_STRIDES", operands_with_stride(loop, 2, 0));
  kernel.with("UNIT_COLUMN_STRIDES", operands_with_stride(loop, 2, 1));
  kernel.with_program("Epilogue", variant);
}

void GemmEpilogue::append_to(Arguments& arguments) const {
  const Loop loop = loop_of(*this);
  arguments.append(ProgramOperands{bases_of(*this), loop, map->scalars});
  for (const int axis : {0, 1}) {
    for (const std::int64_t stride : loop.strides(axis)) arguments.append(stride);
  }
}

}  // namespace plait::detail::cuda
