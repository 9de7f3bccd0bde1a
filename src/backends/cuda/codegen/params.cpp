// Lays out the templates of `params.hpp`, whose lengths are known only at run time.

#include "backends/cuda/codegen/params.hpp"

#include <bit>

#include "backends/cuda/codegen/arguments.hpp"

namespace plait::detail::cuda {

void Arguments::append(const Loop& loop) {
  words_.push_back(loop.count());
  for (int axis = 0; axis < loop.rank(); ++axis) {
    // Kernels use the magic number only below 2^31, and never divide by the outermost size.
    const std::uint64_t size = std::min<std::int64_t>(loop.sizes()[axis], std::int64_t{1} << 31);
    const std::uint64_t shift = std::bit_width(size - 1);
    const std::uint64_t magic =
        axis == 0 ? 0 : (((std::uint64_t{1} << shift) - size) << 32) / size + 1;
    append(kernels::AxisSize{.size = loop.sizes()[axis],
                             .magic = static_cast<std::uint32_t>(magic),
                             .shift = static_cast<std::uint32_t>(shift)});
    for (const std::int64_t stride : loop.strides(axis)) words_.push_back(stride);
  }
}

void Arguments::append(const ProgramOperands& operands) {
  const auto& [bases, loop, scalars] = operands;
  for (std::size_t i = 0; i < bases.size(); ++i) words_.push_back(bases.address(i));
  for (const std::int64_t step : loop.strides(loop.rank() - 1)) words_.push_back(step);
  for (const std::uint64_t bits : scalars) words_.push_back(static_cast<std::int64_t>(bits));
}

}  // namespace plait::detail::cuda
