// Chooses how a map with column sums is spread over threads. There are no atomics, so results
// repeat exactly.

#include "backends/cuda/rows/column_sums.hpp"

#include "backends/cuda/rows/row_source.hpp"
#include "ir/builder.hpp"
#include "primitives/row_map.hpp"

namespace plait::detail::cuda {
namespace {

constexpr int summing_blocks_per_sm = 2;
/// The registers that a thread's loads in flight may fill.
constexpr int registers_in_flight = 32;
/// The longest chain of additions to one sum.
constexpr std::int64_t most_rows_in_thread = 512;
/// With no more rows than this in each thread, a second kernel would cost more than it gains.
constexpr std::int64_t few_rows_in_thread = 16;

class ColumnSums {
 public:
  ColumnSums(CudaBackend& backend, const RowMap& map, Arrays inputs, Arrays outputs)
      : backend_(backend),
        map_(map),
        inputs_(inputs),
        outputs_(outputs),
        loops_(map.loops(inputs, outputs)) {
    std::size_t lead = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (is_shared(lead) || (!is_shared(i) && inputs[i]->count() > inputs[lead]->count()))
        lead = i;
    }
    along_rows_ = loops_.columns.inner_stride(lead) != 1 && loops_.rows.inner_stride(lead) == 1;
    lanes_ = std::min(16 / inputs[lead]->dtype.itemsize(), 8);
    while (lane_loop().inner_size() % lanes_ != 0) lanes_ /= 2;
  }

  /// `is_last` is for partial sums, which take one launch of narrow blocks unless they are many.
  void run(bool is_last = false) const {
    const Loop columns = along_rows_ ? loops_.columns : in_vectors(loops_.columns, lanes_);
    const Loop rows = along_rows_ ? in_vectors(loops_.rows, lanes_) : loops_.rows;
    const auto widest = std::min<std::uint64_t>(columns.count(), is_last ? 2 : 32);
    const int width = along_rows_ ? 1 : static_cast<int>(std::bit_ceil(widest));
    const std::int64_t blocks = ceil_div(columns.count(), width);
    const std::int64_t in_thread = ceil_div(rows.count(), threads_in_block / width);
    const std::int64_t splits =
        is_last && in_thread <= 4 * few_rows_in_thread ? 1 : choose_splits(blocks, in_thread);

    std::vector<Array> partials;
    SmallVector<const Array*, 8> targets(outputs_.begin(), outputs_.end());
    SmallVector<const Array*, 8> sums;
    partials.reserve(outputs_.size());
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      if (map_.rows->outputs[i] != Extent::column) continue;
      sums.push_back(outputs_[i]);
      if (splits == 1) continue;
      targets[i] = &partials.emplace_back(Array::allocate(
          backend_, {splits, map_.width()}, compute_type(outputs_[i]->dtype), map_.function()));
    }
    const Bases bases(inputs_, targets, false);
    KernelSpec kernel("backends/cuda/rows/column_sums.cuh", "ColumnSumsKernel");
    variant(bases, rows, width).add_to_config(kernel);
    kernel.with("ALONG_ROWS", along_rows_);
    kernel.with("Result", splits == 1 ? sums[0]->dtype : partials[0].dtype);
    backend_.launch(
        kernel, {.blocks_x = blocks, .blocks_y = splits},
        Arguments(ProgramOperands{bases, lane_loop(), map_.scalars}, columns, rows, splits),
        map_.function());
    if (splits > 1) add_up_columns(backend_, partials, sums, map_.function());
  }

 private:
  const Loop& lane_loop() const { return along_rows_ ? loops_.rows : loops_.columns; }

  bool is_shared(std::size_t operand) const {
    for (int axis = 0; axis < loops_.rows.rank(); ++axis) {
      if (loops_.rows.stride(axis, operand) != 0) return false;
    }
    return true;
  }

  /// As many as fill whole waves of blocks.
  std::int64_t choose_splits(std::int64_t blocks, std::int64_t in_thread) const {
    if (in_thread <= few_rows_in_thread) return 1;
    const std::int64_t wave = std::int64_t{backend_.multiprocessors()} * summing_blocks_per_sm;
    const std::int64_t least = ceil_div(in_thread, most_rows_in_thread);
    const std::int64_t filling = round_up(least * blocks, wave) / blocks;
    return std::min({filling, in_thread / 4, std::int64_t{65535}});
  }

  RowVariant variant(const Bases& bases, const Loop& rows, int width) const {
    const Loop& other_loop = along_rows_ ? loops_.columns : loops_.rows;
    RowVariant variant{.rows = map_.rows,
                       .walk = {rows.rank(), lanes_, 1, is_wide({&loops_.rows, &loops_.columns})},
                       .groups = {.group_size = width, .min_blocks = summing_blocks_per_sm},
                       .accesses = {},
                       .is_shared = {}};
    // Threads count a whole grid's rows past the end.
    variant.walk.is_wide = variant.walk.is_wide || rows.count() >> 29 != 0;
    int registers = 0;
    for (std::size_t i = 0; i < bases.size(); ++i) {
      variant.accesses.push_back(bases.access(i, lanes_, lane_loop(), &other_loop));
      if (i >= inputs_.size()) continue;
      variant.is_shared.push_back(is_shared(i));
      if (!is_shared(i)) registers += static_cast<int>(ceil_div(lanes_ * bases.itemsize(i), 4));
    }
    variant.walk.unroll = std::clamp(registers_in_flight / std::max(registers, 1), 1, 8);
    return variant;
  }

  CudaBackend& backend_;
  const RowMap& map_;
  Arrays inputs_;
  Arrays outputs_;
  RowMap::Loops loops_;
  bool along_rows_;
  int lanes_;
};

}  // namespace

KernelSupport CudaBackend::supports(const RowMap& map, Arrays /*inputs*/) {
  const RowProgram& rows = *map.rows;
  std::optional<DType> summed;
  for (std::size_t i = 0; i < rows.outputs.size(); ++i) {
    const DType dtype = rows.program->outputs[i].dtype;
    if (rows.outputs[i] == Extent::element) continue;
    if (rows.outputs[i] == Extent::row || summed.value_or(dtype) != dtype) return {};
    summed = dtype;
  }
  return {.has_kernel =
              summed && rows.depth() == 0 && !rows.inputs.empty() &&
              std::ranges::count(rows.inputs, Extent::element) == std::ssize(rows.inputs)};
}

void add_up_columns(CudaBackend& backend, std::span<const Array> partials, Arrays sums,
                    const char* function) {
  const auto is_like_first = [&](const Array* sum) { return sum->dtype == sums[0]->dtype; };
  const std::size_t count = std::ranges::find_if_not(sums, is_like_first) - sums.begin();
  Builder builder(function);
  Values terms;
  std::vector<Array> flat;
  SmallVector<const Array*, 8> inputs;
  SmallVector<const Array*, 8> outputs;
  flat.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    inputs.push_back(&partials[i]);
    terms.push_back(builder.input(partials[i].dtype));
    outputs.push_back(
        &flat.emplace_back(sums[i]->with_layout({{sums[i]->count()}, {1}, sums[i]->offset})));
  }
  const RowProgram* rows = RowProgram::of(*Program::intern(builder.finish(terms)),
                                          Extents(count, Extent::element), Flags(count, true));
  const RowMap map(function, *rows, partials[0].shape, 1);
  ColumnSums(backend, map, inputs, outputs).run(true);
  if (count < sums.size())
    add_up_columns(backend, partials.subspan(count), sums.subspan(count), function);
}

void sum_columns(CudaBackend& backend, const RowMap& map, Arrays inputs, Arrays outputs) {
  ColumnSums(backend, map, inputs, outputs).run();
}

}  // namespace plait::detail::cuda
