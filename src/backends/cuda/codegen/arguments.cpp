#include "backends/cuda/codegen/arguments.hpp"

#include <cstdlib>

namespace plait::detail::cuda {

Bases::Bases(Arrays inputs, Arrays outputs, bool with_index) {
  for (const Arrays arrays : {inputs, outputs}) {
    for (const Array* array : arrays) {
      operands_.push_back({reinterpret_cast<std::intptr_t>(array->data()), array->dtype.itemsize(),
                           array->storage->is_foreign()});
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
  return is_aligned(operand, lanes, 0, loop, outer) ? Access::packed : Access::strided;
}

Accesses Bases::accesses(std::size_t inputs, std::size_t arrays, int lanes,
                         const Loop& loop) const {
  Accesses result;
  for (std::size_t i = 0; i < arrays; ++i) result.push_back(access(i, lanes, loop));
  for (std::size_t i = 0; i < arrays; ++i) {
    if (result[i] != Access::strided || loop.inner_stride(i) != 2) continue;
    const bool is_input = i < inputs;
    const bool is_even = is_aligned(i, 2 * lanes, 0, loop);
    if (is_even && i + 1 < (is_input ? inputs : arrays) && is_followed_by_next(i, loop)) {
      result[i] = Access::even;
      result[i + 1] = Access::paired;
    } else if (is_input && !operands_[i].is_foreign && operands_[i].itemsize < 16) {
      // The one element read beyond the view is safe: it shares an aligned pair with an element
      // of the view, and Plait's own buffers hold whole pairs.
      if (is_even) result[i] = Access::even;
      if (is_aligned(i, 2 * lanes, 1, loop)) result[i] = Access::odd;
    }
  }
  return result;
}

bool Bases::is_aligned(std::size_t operand, int lanes, int lead, const Loop& loop,
                       const Loop* outer) const {
  // Every vector is aligned if the first is and every other step is a whole number of them.
  const std::int64_t itemsize = operands_[operand].itemsize;
  std::int64_t bits = address(operand) - lead * itemsize;
  for (int axis = 0; axis + 1 < loop.rank(); ++axis) bits |= loop.stride(axis, operand) * itemsize;
  for (int axis = 0; outer != nullptr && axis < outer->rank(); ++axis) {
    bits |= outer->stride(axis, operand) * itemsize;
  }
  return (bits & (std::min<std::int64_t>(lanes * itemsize, 16) - 1)) == 0;
}

bool Bases::is_followed_by_next(std::size_t operand, const Loop& loop) const {
  const Operand& first = operands_[operand];
  const Operand& second = operands_[operand + 1];
  for (int axis = 0; axis < loop.rank(); ++axis) {
    if (loop.stride(axis, operand) != loop.stride(axis, operand + 1)) return false;
  }
  return second.itemsize == first.itemsize && second.address == first.address + first.itemsize;
}

int Bases::widest_lanes(const Loop& loop, std::size_t operands) const {
  int widest = 1;
  for (std::size_t i = 0; i < operands; ++i) {
    // A row that is broadcast, such as a bias, is read from the cache.
    const bool is_repeated = loop.rank() > 1 && loop.stride(loop.rank() - 2, i) == 0;
    if (loop.inner_stride(i) != 0 && !is_repeated) widest = std::max(widest, operands_[i].itemsize);
  }
  return 16 / widest;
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
