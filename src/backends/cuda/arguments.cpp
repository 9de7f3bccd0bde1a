#include "backends/cuda/arguments.hpp"

#include <bit>
#include <cstdlib>

namespace plait::detail::cuda {

void Arguments::add_loop(const Loop& loop) {
  add(loop.count());
  for (int axis = 0; axis < loop.rank(); ++axis) {
    // Granlund and Montgomery's division by a constant, used only below 2^31.
    const std::uint64_t size = std::min<std::int64_t>(loop.sizes()[axis], std::int64_t{1} << 31);
    const std::uint64_t shift = std::bit_width(size - 1);
    const std::uint64_t magic =
        axis == 0 ? 0 : (((std::uint64_t{1} << shift) - size) << 32) / size + 1;
    add(loop.sizes()[axis]);
    add(static_cast<std::int64_t>(shift << 32 | magic));
    for (const std::int64_t stride : loop.strides(axis)) add(stride);
  }
}

Bases::Bases(Arrays inputs, Arrays outputs, bool with_index) {
  for (const Arrays arrays : {inputs, outputs}) {
    for (const Array* array : arrays) {
      operands_.push_back(
          {reinterpret_cast<std::intptr_t>(array->data()), array->dtype.itemsize()});
    }
  }
  if (with_index) operands_.push_back({0, 1});
}

Bases Bases::moved(const Loop& loop, int axis, std::int64_t steps) const {
  Bases result = *this;
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    result.operands_[i].address += steps * loop.stride(axis, i) * operands_[i].itemsize;
  }
  return result;
}

Access Bases::access(std::size_t operand, int lanes, const Loop& loop, const Loop* outer) const {
  if (lanes == 1) return Access::packed;
  if (loop.inner_stride(operand) != 1) {
    return loop.inner_stride(operand) == 0 ? Access::repeated : Access::strided;
  }
  // Every vector is aligned if the first is and every other step is a whole number of them.
  const auto [address, itemsize] = operands_[operand];
  std::int64_t bits = address;
  for (int axis = 0; axis + 1 < loop.rank(); ++axis) bits |= loop.stride(axis, operand) * itemsize;
  for (int axis = 0; outer != nullptr && axis < outer->rank(); ++axis) {
    bits |= outer->stride(axis, operand) * itemsize;
  }
  return (bits & (std::min(lanes * itemsize, 16) - 1)) == 0 ? Access::packed : Access::strided;
}

int Bases::widest_lanes(const Loop& loop, std::size_t operands) const {
  int widest = 1;
  for (std::size_t i = 0; i < operands; ++i) {
    if (loop.inner_stride(i) != 0) widest = std::max(widest, operands_[i].itemsize);
  }
  return 16 / widest;
}

void Bases::add_to(Arguments& arguments, const Loop& loop, const ScalarBits& scalars) const {
  for (const Operand& operand : operands_) arguments.add(operand.address);
  for (const std::int64_t step : loop.strides(loop.rank() - 1)) arguments.add(step);
  for (const std::uint64_t bits : scalars) arguments.add(static_cast<std::int64_t>(bits));
}

Loop in_vectors(Loop loop, int lanes) {
  const int inner = loop.rank() - 1;
  loop.resize(inner, loop.inner_size() / lanes);
  for (std::size_t i = 0; i < loop.operands(); ++i) loop.stride(inner, i) *= lanes;
  return loop;
}

bool is_wide(std::initializer_list<const Loop*> loops, std::int64_t extra) {
  // Threads count some way past the end of a loop before they notice it.
  constexpr std::int64_t limit = (std::int64_t{1} << 31) - (1 << 16);
  for (std::size_t operand = 0; operand < (*loops.begin())->operands(); ++operand) {
    std::int64_t reach = extra;
    for (const Loop* loop : loops) {
      if (loop->count() > limit) return true;
      for (int axis = 0; axis < loop->rank(); ++axis) {
        reach += (loop->sizes()[axis] - 1) * std::abs(loop->stride(axis, operand));
      }
    }
    if (reach > limit) return true;
  }
  return false;
}

}  // namespace plait::detail::cuda
