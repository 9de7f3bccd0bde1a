// Element-wise maps. The interpreter walks the operands in memory order, with cache blocking where
// an input is transposed or the innermost axis is short.

#include <hwy/cache_control.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "backends/cpu/map/interpreter.hpp"
#include "backends/cpu/map/tabulated.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/runtime/task_array.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/map_each.hpp"

namespace plait::detail::cpu {
namespace {

/// The least work, in elements times calls, that is worth waking a thread for.
constexpr std::int64_t least_task_work = 1 << 16;
/// Runs shorter than this spend more time starting than computing.
constexpr std::int64_t short_run = 16;
/// A matrix of this many elements fits in the L1 cache together with its transpose.
constexpr std::int64_t largest_unblocked_transpose = 64 * 64;

std::int64_t grain_of(const Bytecode& bytecode) {
  return round_up(least_task_work / (2 + bytecode.cost) + 1, bytecode.tile);
}

TileKernel streaming_for(Arrays inputs, Arrays outputs) {
  const Array& output = *outputs[0];
  if (output.byte_count() < least_streamed_bytes) return nullptr;
  const auto is_output = [&](const Array* input) { return input->storage == output.storage; };
  return std::ranges::any_of(inputs, is_output) ? nullptr : streaming_copy_kernel();
}

bool is_flat(Arrays arrays, std::int64_t count) {
  return std::ranges::all_of(arrays, [&](const Array* array) {
    return array->count() == count && array->is_contiguous();
  });
}

bool is_plain_copy(const Bytecode& bytecode, const Loop& loop) {
  if (loop.operands() != 2 || bytecode.loads.size() != 1 || bytecode.stores.size() != 1)
    return false;
  const Bytecode::Access& load = bytecode.loads[0];
  const Bytecode::Access& store = bytecode.stores[0];
  return load.value == store.value && load.convert == nullptr && store.convert == nullptr &&
         load.size == load.element_size && store.element_size == load.size;
}

/// Whether the map is a copy that reads along this axis and writes along the innermost.
bool is_transposing_copy(const Bytecode& bytecode, const Loop& loop, int axis) {
  return is_plain_copy(bytecode, loop) && bytecode.loads[0].size <= 8 &&
         loop.stride(axis, 0) == 1 && loop.inner_stride(1) == 1;
}

/// In a long stack of tiny matrices, the axis that counts them.
std::optional<int> axis_of_stack(const Loop& loop) {
  const int axis = loop.rank() - 3;
  const bool is_stack = axis >= 0 && loop.sizes()[axis] >= 4 * short_run &&
                        loop.sizes()[axis + 1] * loop.inner_size() <= short_run;
  return is_stack ? std::optional(axis) : std::nullopt;
}

/// An outer axis that should be walked together with the innermost, in blocks: one along which a
/// transposed input is contiguous, or the next one out if runs are short.
std::optional<int> axis_to_block(const Loop& loop, std::size_t input_count) {
  const int inner = loop.rank() - 1;
  if (inner > 0 && loop.inner_size() < short_run && loop.sizes()[inner - 1] > loop.inner_size()) {
    return inner - 1;
  }
  for (std::size_t input = 0; input < input_count; ++input) {
    for (int axis = 0; axis < inner && std::abs(loop.inner_stride(input)) > short_run; ++axis) {
      if (std::abs(loop.stride(axis, input)) == 1) return axis;
    }
  }
  return std::nullopt;
}

/// The inputs of one block. Transposed inputs are first copied into contiguous rows.
class BlockInputs {
 public:
  BlockInputs(Arrays inputs, const Loop& loop, int row_axis, const Shape& block)
      : inputs_(inputs),
        loop_(loop),
        arrays_(inputs.begin(), inputs.end()),
        strides_(loop),
        staged_(inputs.size()) {
    // Not a power of two, so that the rows fall in different cache sets.
    const std::int64_t pitch = block[1] + 16;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Array& input = *inputs[i];
      const bool is_transposed =
          loop.stride(row_axis, i) == 1 && std::abs(loop.inner_stride(i)) > short_run;
      if (!is_transposed || block[0] < short_run || input.dtype.itemsize() > 8) continue;
      staged_[i] = task_array(input.runtime(), {block[0], pitch}, input.dtype);
      arrays_[i] = &staged_[i];
      strides_.stride(row_axis, i) = pitch;
      strides_.stride(loop.rank() - 1, i) = 1;
    }
  }

  Arrays arrays() const { return arrays_; }
  /// The strides within a block.
  const Loop& strides() const { return strides_; }

  /// Copies the transposed inputs' block at `offsets`, and changes their offsets to refer to the
  /// copies.
  void stage(Loop::Offsets& offsets, std::int64_t rows, std::int64_t columns) const {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (arrays_[i] == inputs_[i]) continue;
      const int size = inputs_[i]->dtype.itemsize();
      transpose_kernel(size)(
          {inputs_[i]->data() + std::exchange(offsets[i], 0) * size, 1, loop_.inner_stride(i)},
          {staged_[i].data(), staged_[i].strides[0], 1}, rows, columns);
    }
  }

 private:
  Arrays inputs_;
  const Loop& loop_;
  std::vector<const Array*> arrays_;
  Loop strides_;
  std::vector<Array> staged_;
};

/// The loop without this axis and the innermost.
Loop around_matrices(const Loop& loop, int row_axis) {
  AxisSet within;
  within.insert(row_axis);
  within.insert(loop.rank() - 1);
  return loop.restricted(within, false);
}

void run_in_blocks(const Bytecode& bytecode, const Map& map, Arrays inputs, Arrays outputs,
                   Loop loop, int row_axis) {
  const int inner = loop.rank() - 1;
  const bool has_short_runs = loop.inner_size() < short_run;
  if (has_short_runs) loop.swap_axes(row_axis, inner);
  const std::int64_t rows = loop.sizes()[row_axis];
  const std::int64_t columns = loop.inner_size();
  const std::int64_t block_rows = std::min<std::int64_t>(rows, 128);
  const std::int64_t block_columns = std::min(columns, has_short_runs ? bytecode.tile : 256);
  const std::int64_t column_blocks = ceil_div(columns, block_columns);
  const std::int64_t blocks = ceil_div(rows, block_rows) * column_blocks;
  const Loop outer = around_matrices(loop, row_axis);
  const TileKernel streaming =
      has_short_runs || columns < 256 ? nullptr : streaming_for(inputs, outputs);

  // A copy needs no staging, unless the output's rows would share cache sets.
  const int size = outputs[0]->dtype.itemsize();
  const bool only_transposes = streaming == nullptr && !has_short_runs && rows >= short_run &&
                               is_transposing_copy(bytecode, loop, row_axis) &&
                               loop.stride(row_axis, 1) * size % 1024 != 0;

  const std::int64_t grain = ceil_div(grain_of(bytecode), block_rows * block_columns);
  parallel_ranges(outer.count() * blocks, grain, [&](std::int64_t begin, std::int64_t end) {
    const BlockInputs sources(inputs, loop, row_axis, {block_rows, block_columns});
    Interpreter interpreter(bytecode, map.scalars, sources.arrays(), outputs,
                            sources.strides().strides(inner), block_columns);
    for (std::int64_t block = begin; block < end; ++block) {
      const std::int64_t row = block % blocks / column_blocks * block_rows;
      const std::int64_t column = block % column_blocks * block_columns;
      const std::int64_t height = std::min(block_rows, rows - row);
      const std::int64_t width = std::min(block_columns, columns - column);
      Loop::Offsets offsets(loop.operands(), 0);
      outer.advance(offsets, block / blocks);
      loop.step(offsets, row_axis, row);
      loop.step(offsets, inner, column);
      if (only_transposes) {
        transpose_kernel(size)(
            {inputs[0]->data() + offsets[0] * size, 1, loop.inner_stride(0)},
            {outputs[0]->data() + offsets[1] * size, loop.stride(row_axis, 1), 1}, height, width);
        continue;
      }
      sources.stage(offsets, height, width);
      for (std::int64_t i = 0; i < height; ++i) {
        interpreter.run(offsets.data(), width, streaming);
        sources.strides().step(offsets, row_axis, 1);
      }
    }
    if (streaming != nullptr) hwy::FlushStream();
  });
}

void run_joining_rows(const Bytecode& bytecode, const Map& map, Arrays inputs, Arrays outputs,
                      const Loop& loop) {
  const std::int64_t columns = loop.inner_size();
  const Loop rows = loop.restricted(AxisSet(-1, loop.rank(), ""), false);
  const std::int64_t grain = ceil_div(grain_of(bytecode), columns);
  parallel_ranges(rows.count(), grain, [&](std::int64_t begin, std::int64_t end) {
    Interpreter interpreter(bytecode, map.scalars, inputs, outputs, loop.strides(rows.rank()),
                            rows.inner_size() * columns);
    interpreter.join_rows(columns, rows.strides(rows.rank() - 1));
    rows.for_each_run(begin, end, Loop::Offsets(loop.operands(), 0),
                      [&](const Loop::Offsets& offsets, std::int64_t count) {
                        interpreter.run(offsets.data(), count * columns);
                      });
  });
}

/// Whether the map is a copy or a single call on contiguous rows, which needs no registers.
bool can_run_directly(const Bytecode& bytecode, const Loop& loop) {
  const auto is_one = [](std::int64_t stride) { return stride == 1; };
  return loop.inner_size() >= short_run &&
         std::ranges::all_of(loop.strides(loop.rank() - 1), is_one) &&
         (bytecode.direct_inputs || is_plain_copy(bytecode, loop));
}

void run_directly(const Bytecode& bytecode, Arrays inputs, const Array& output, const Loop& loop) {
  const auto elements_of = [&](std::size_t operand) {
    const Array& array = operand < inputs.size() ? *inputs[operand] : output;
    return [operand, first = array.data(), size = array.dtype.itemsize()](
               const Loop::Offsets& offsets) { return first + offsets[operand] * size; };
  };
  const auto [i, j, k] = bytecode.direct_inputs.value_or(std::array<int, 3>{});
  const auto a = elements_of(i), b = elements_of(j), c = elements_of(k);
  const auto result = elements_of(inputs.size());
  const std::int64_t size = output.dtype.itemsize();
  const auto run_row = [&](const Loop::Offsets& at, std::int64_t length) {
    if (bytecode.direct_inputs)
      return bytecode.calls[0].kernel(result(at), a(at), b(at), c(at), length);
    std::memmove(result(at), a(at), length * size);
  };
  parallel_ranges(loop.count(), grain_of(bytecode), [&](std::int64_t begin, std::int64_t end) {
    loop.for_each_run(begin, end, Loop::Offsets(loop.operands(), 0), run_row);
  });
}

/// Whether the map only writes zero bytes to one contiguous run.
bool only_clears(const Bytecode& bytecode, const Map& map, Arrays inputs, const Loop& loop) {
  if (loop.rank() != 1 || bytecode.stores.size() != 1 || loop.inner_stride(inputs.size()) != 1)
    return false;
  if (is_plain_copy(bytecode, loop)) {
    const std::span element(inputs[0]->data(), inputs[0]->dtype.itemsize());
    return loop.inner_stride(0) == 0 &&
           std::ranges::all_of(element, [](std::byte x) { return x == std::byte{0}; });
  }
  const auto stored =
      std::ranges::find(bytecode.uniforms, bytecode.stores[0].value, &Bytecode::Uniform::value);
  return stored != bytecode.uniforms.end() &&
         (stored->is_scalar ? map.scalars[stored->immediate] : stored->immediate) == 0;
}

/// The C library's way does not read the lines that it fills.
void clear(const Array& output, std::int64_t count) {
  const std::int64_t size = output.dtype.itemsize();
  parallel_ranges(count, 4 * least_task_work / size, [&](std::int64_t begin, std::int64_t end) {
    std::memset(output.data() + begin * size, 0, (end - begin) * size);
  });
}

/// Whether the map only copies contiguous rows, which are too short to prefetch or to stream.
bool copies_short_rows(const Bytecode& bytecode, const Loop& loop) {
  if (loop.rank() < 2 || !is_plain_copy(bytecode, loop)) return false;
  const std::int64_t bytes = loop.inner_size() * bytecode.loads[0].size;
  return loop.inner_stride(0) == 1 && loop.inner_stride(1) == 1 && bytes >= 16 && bytes <= 2048;
}

void copy_rows(const Array& input, const Array& output, const Loop& loop) {
  const std::int64_t size = input.dtype.itemsize(), bytes = loop.inner_size() * size;
  const Loop rows = loop.restricted(AxisSet(-1, loop.rank(), ""), false);
  const std::int64_t from_step = rows.inner_stride(0) * size, to_step = rows.inner_stride(1) * size;
  const auto copy_run = [&](const Loop::Offsets& offsets, std::int64_t count) {
    const std::byte* from = input.data() + offsets[0] * size;
    std::byte* to = output.data() + offsets[1] * size;
    for (; count > 0; --count, from += from_step, to += to_step) std::memmove(to, from, bytes);
  };
  parallel_ranges(rows.count(), 4 * least_task_work / (bytes + 64),
                  [&](std::int64_t begin, std::int64_t end) {
                    rows.for_each_run(begin, end, Loop::Offsets(2, 0), copy_run);
                  });
}

/// Whether the map only copies one or more small matrices, exchanging the two innermost axes.
bool transposes_small_matrices(const Bytecode& bytecode, const Loop& loop) {
  const int inner = loop.rank() - 1;
  return inner >= 1 && is_transposing_copy(bytecode, loop, inner - 1) &&
         loop.sizes()[inner - 1] * loop.inner_size() <= largest_unblocked_transpose;
}

void transpose_small_matrices(const Array& input, const Array& output, const Loop& loop) {
  const int row_axis = loop.rank() - 2;
  const std::int64_t rows = loop.sizes()[row_axis];
  const std::int64_t columns = loop.inner_size();
  const int size = input.dtype.itemsize();
  const TransposeKernel transpose = transpose_kernel(size);
  Loop outer = around_matrices(loop, row_axis);
  outer.merge_axes();
  const auto transpose_run = [&](const Loop::Offsets& offsets, std::int64_t length) {
    for (std::int64_t i = 0; i < length; ++i) {
      const std::int64_t from = offsets[0] + i * outer.inner_stride(0);
      const std::int64_t to = offsets[1] + i * outer.inner_stride(1);
      transpose({input.data() + from * size, 1, loop.inner_stride(0)},
                {output.data() + to * size, loop.stride(row_axis, 1), 1}, rows, columns);
    }
  };
  parallel_ranges(outer.count(), ceil_div(least_task_work, rows * columns),
                  [&](std::int64_t begin, std::int64_t end) {
                    outer.for_each_run(begin, end, Loop::Offsets(2, 0), transpose_run);
                  });
}

}  // namespace

void CpuBackend::map(const Map& map, Arrays inputs, Arrays outputs) {
  const Bytecode& bytecode = map.program->attachment<BytecodeFor<OutputUse::stored>>();
  const std::int64_t count = element_count(map.shape);

  // A small contiguous map takes less time than describing its loop would.
  static constexpr std::array<std::int64_t, 8> unit_strides{1, 1, 1, 1, 1, 1, 1, 1};
  static constexpr std::array<std::int64_t, unit_strides.size()> at_start{};
  if (count <= bytecode.tile && inputs.size() + outputs.size() < unit_strides.size() &&
      is_flat(inputs, count) && is_flat(outputs, count)) {
    if (bytecode.direct_inputs) {
      const auto [a, b, c] = *bytecode.direct_inputs;
      return bytecode.calls[0].kernel(outputs[0]->data(), inputs[a]->data(), inputs[b]->data(),
                                      inputs[c]->data(), count);
    }
    return Interpreter(bytecode, map.scalars, inputs, outputs, unit_strides, count)
        .run(at_start.data(), count);
  }
  if (count > grain_of(bytecode) && run_tabulated(*this, map, bytecode, inputs, outputs)) return;

  Loop loop = map.loop(inputs, outputs, bytecode.index_value >= 0);
  loop.simplify(inputs.size());
  const bool is_direct = can_run_directly(bytecode, loop);
  if (is_direct && count <= grain_of(bytecode) && loop.rank() <= 2)
    return run_directly(bytecode, inputs, *outputs[0], loop);
  if (transposes_small_matrices(bytecode, loop))
    return transpose_small_matrices(*inputs[0], *outputs[0], loop);
  if (copies_short_rows(bytecode, loop)) return copy_rows(*inputs[0], *outputs[0], loop);
  if (const std::optional<int> axis = axis_of_stack(loop))
    return run_in_blocks(bytecode, map, inputs, outputs, loop, *axis);
  if (Interpreter::joins_rows(bytecode, loop, inputs.size() + outputs.size()))
    return run_joining_rows(bytecode, map, inputs, outputs, loop);
  if (const std::optional<int> axis = axis_to_block(loop, inputs.size())) {
    return run_in_blocks(bytecode, map, inputs, outputs, loop, *axis);
  }
  const TileKernel streaming = loop.inner_size() >= 256 ? streaming_for(inputs, outputs) : nullptr;
  if (streaming == nullptr) {
    if (only_clears(bytecode, map, inputs, loop)) return clear(*outputs[0], count);
    if (is_direct && !Interpreter::outruns_plain_loop(bytecode, inputs, loop.inner_size()))
      return run_directly(bytecode, inputs, *outputs[0], loop);
  }
  parallel_ranges(count, grain_of(bytecode), [&](std::int64_t begin, std::int64_t end) {
    Interpreter interpreter(bytecode, map.scalars, inputs, outputs, loop.strides(loop.rank() - 1),
                            loop.inner_size());
    loop.for_each_run(begin, end, Loop::Offsets(loop.operands(), 0),
                      [&](const Loop::Offsets& offsets, std::int64_t length) {
                        interpreter.run(offsets.data(), length, streaming);
                      });
    if (streaming != nullptr) hwy::FlushStream();
  });
}

void CpuBackend::map_each(const MapEach& map, Arrays inputs, Arrays outputs) {
  const Bytecode& bytecode = map.program->attachment<BytecodeFor<OutputUse::stored>>();
  const MapEach::Split split = map.split(inputs, outputs);
  // The groups are laid end to end. Each starts at a whole tile, so that threads share no cache
  // line.
  std::vector<std::int64_t> starts{0};
  for (const MapEach::Group& group : split.flat)
    starts.push_back(starts.back() + round_up(group.count(), bytecode.tile));

  parallel_ranges(starts.back(), grain_of(bytecode), [&](std::int64_t begin, std::int64_t end) {
    for (auto i = std::ranges::upper_bound(starts, begin) - starts.begin() - 1; starts[i] < end;
         ++i) {
      const MapEach::Group& group = split.flat[i];
      const std::int64_t first = std::max<std::int64_t>(begin - starts[i], 0);
      const std::int64_t length = std::min(end - starts[i], group.count()) - first;
      Loop::Offsets offsets = split.strides;
      for (std::int64_t& offset : offsets) offset *= first;
      Interpreter(bytecode, map.scalars, group.inputs, group.outputs, split.strides, length)
          .run(offsets.data(), length);
    }
  });
  for (const MapEach::Group& group : split.others) map.run_alone(*this, group);
}

}  // namespace plait::detail::cpu
