#include "backends/cuda/gemm/epilogue.hpp"

#include <utility>

namespace plait::detail::cuda {
namespace {

// The sums are the first operand of both, and lie nowhere.

Loop loop_of(const Epilogue& epilogue) {
  Loop loop(epilogue.shape(), 1 + epilogue.operands.size());
  for (std::size_t i = 1; i < loop.operands(); ++i) loop.follow(i, epilogue.operands[i - 1]);
  return loop;
}

Bases bases_of(const Epilogue& epilogue) {
  SmallVector<const Array*, 8> arrays{&epilogue.operands.back()};
  for (const Array& operand : epilogue.operands) arrays.push_back(&operand);
  return {arrays, {}, false};
}

/// A bit for each of the first operands that has this step along an axis.
int operands_with_step(const Loop& loop, int axis, std::int64_t step) {
  int bits = 0;
  for (std::size_t i = 0; i < std::min<std::size_t>(loop.operands(), 31); ++i)
    bits |= loop.stride(axis, i) == step ? 1 << i : 0;
  return bits;
}

}  // namespace

Epilogue Epilogue::transposed() const {
  Epilogue result{map};
  for (const Array& operand : operands) result.operands.push_back(cuda::transposed(operand));
  return result;
}

int Epilogue::widest_lanes() const {
  int lanes = 8;
  for (const Array& output : outputs()) lanes = std::min(lanes, 16 / output.dtype.itemsize());
  while (shape()[2] % lanes != 0) lanes /= 2;
  return lanes;
}

void Epilogue::define(Kernel& kernel, int lanes, int given) const {
  const Loop loop = loop_of(*this);
  const Bases bases = bases_of(*this);
  MapVariant variant{map->program, {.lanes = lanes, .is_wide = is_wide({&loop})}, {}};
  for (std::size_t i = 0; i < loop.operands(); ++i) {
    const bool is_given = i == 0 || std::cmp_equal(i, given);
    variant.accesses.push_back(is_given ? Access::given : bases.access(i, lanes, loop));
  }
  kernel.with("SAME_DOWN", operands_with_step(loop, 1, 0));
  kernel.with("SAME_ACROSS", operands_with_step(loop, 2, 0));
  kernel.with("CONTIGUOUS_ACROSS", operands_with_step(loop, 2, 1));
  kernel.with_epilogue(variant);
}

void Epilogue::add_to(Arguments& arguments) const {
  const Loop loop = loop_of(*this);
  bases_of(*this).add_to(arguments, loop, map->scalars);
  for (const int axis : {0, 1}) {
    for (const std::int64_t step : loop.strides(axis)) arguments.add(step);
  }
}

}  // namespace plait::detail::cuda
