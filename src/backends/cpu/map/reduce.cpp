// Reductions with a fused element-wise prologue, by cascade summation: short chains of additions
// are combined in a tree, which bounds the rounding error. Long reductions are split between
// threads at positions that depend only on the shape, so results do not depend on the thread count.

#include "primitives/reduce.hpp"

#include <limits>

#include "backends/cpu/map/interpreter.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/simd/strided.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

constexpr std::int64_t least_reduce_work = 1 << 15;
/// Runs shorter than this spend more time starting than computing.
constexpr std::int64_t short_reduce_run = 16;
/// The longest chain of additions to one accumulator.
constexpr std::int64_t serial_terms = 16;
constexpr int tree_depth = 3;
/// The bytes of running totals that one task keeps in L1, at the lowest level of its tree.
constexpr std::int64_t accumulator_bytes = 16384;

using Levels = std::array<std::array<std::byte, accumulator_bytes>, tree_depth>;

/// The extremes of bytes need no wider accumulators.
const Bytecode& bytecode_of(const Reduce& reduce, DType result) {
  const Program& program = *reduce.prologue.program;
  const bool picks = reduce.combine == Combine::minimum || reduce.combine == Combine::maximum;
  if (picks && result.itemsize() == 1 && !result.is_floating() &&
      program.outputs[0].dtype == result) {
    const Bytecode& stored = program.attachment<BytecodeFor<OutputUse::stored>>();
    if (stored.is_narrow) return stored;
  }
  return program.attachment<BytecodeFor<OutputUse::consumed>>();
}

/// A kernel that reduces contiguous runs of one or two inputs where they lie, with no interpreter.
struct DirectFold {
  TileKernel kernel;
  std::array<int, 2> inputs;
  /// The most terms that one call may take.
  std::int64_t length;
};

/// Whether the program only widens one input of unsigned bytes or booleans to 64 bits.
bool widens_bytes(const Program& program) {
  const auto widens = [](const Instruction& step) {
    return step.op == Op::convert && step.dtype.is_integer() && step.dtype.itemsize() == 8;
  };
  return program.instructions.size() == 2 && program.instructions[0].op == Op::input &&
         (program.instructions[0].dtype == bool_ || program.instructions[0].dtype == uint8) &&
         program.outputs[0].value == 1 && widens(program.instructions[1]);
}

class Reduction {
 public:
  Reduction(const Reduce& reduce, Arrays inputs, const Array& output)
      : reduce_(reduce),
        bytecode_(bytecode_of(reduce, output.dtype)),
        inputs_(inputs),
        loops_(reduce.loops(inputs, output, bytecode_.index_value >= 0)),
        accumulator_(bytecode_.is_narrow ? output.dtype : compute_type(output.dtype)),
        size_(accumulator_.itemsize()) {
    const std::int64_t width = loops_.kept.inner_size();
    const std::int64_t run = loops_.reduced.inner_size();
    by_columns_ = loops_.along_memory ? run < short_reduce_run && width > run
                                      : width >= std::min(run, short_reduce_run);
    if (!by_columns_) {
      split_length_ = 1 << 16;
    } else if (loops_.kept.count() * size_ >= 64 * accumulator_bytes) {
      split_length_ = serial_terms * serial_terms * serial_terms;
    } else {
      split_length_ = serial_terms * serial_terms;  // Few columns leave only rows to share out.
    }
  }

  /// How many partial results each element has.
  std::int64_t splits() const { return ceil_div(loops_.reduced.count(), split_length_); }

  DType accumulator() const { return accumulator_; }

  /// Fills [splits, elements of the output].
  void run(const Array& results) const {
    if (by_columns_) {
      reduce_columns(results);
    } else if (has_short_runs()) {
      reduce_short_runs(results);
    } else {
      reduce_runs(results);
    }
  }

 private:
  /// Calls `visit(offsets, length)` for the runs of one split of the reduced loop.
  template <class Visit>
  void for_each_run(std::int64_t split, const Loop::Offsets& origin, const Visit& visit) const {
    const std::int64_t end = std::min(loops_.reduced.count(), (split + 1) * split_length_);
    loops_.reduced.for_each_run(split * split_length_, end, origin, visit);
  }

  TileKernel narrowing_to(const Array& results) const {
    // The extreme of a copy of booleans may be a byte above 1.
    if (results.dtype == bool_ && bytecode_.is_narrow) return truth_kernel();
    return results.dtype == accumulator_ ? nullptr : store_kernel(results.dtype);
  }

  /// Stores `n` totals, at most a tile, from the position `offset` of the results.
  void store(const Array& results, std::int64_t offset, const std::byte* totals, std::int64_t n,
             TileKernel narrow) const {
    alignas(64) std::byte narrowed[Bytecode::register_bytes];
    if (narrow != nullptr) narrow(narrowed, totals, nullptr, nullptr, n);
    const int size = results.dtype.itemsize();
    copy_strided(results.data() + offset * size, loops_.kept.inner_stride(inputs_.size()) * size,
                 narrow != nullptr ? narrowed : totals, size, n, size);
  }

  /// The input, if its elements are the terms and follow each other along the loop's inner axis.
  const Bytecode::Access* plain_terms(const Loop& loop) const {
    if (bytecode_.loads.size() != 1) return nullptr;
    const Bytecode::Access& load = bytecode_.loads[0];
    const bool is_plain = load.value == bytecode_.stores[0].value && load.convert == nullptr &&
                          load.size == load.element_size && loop.inner_stride(load.operand) == 1;
    const bool is_better_prefetched =
        Interpreter::outruns_plain_loop(bytecode_, inputs_, loop.inner_size());
    return is_plain && !is_better_prefetched ? &load : nullptr;
  }

  std::optional<DirectFold> direct_fold() const {
    constexpr std::int64_t whole = std::numeric_limits<std::int32_t>::max();
    const Loop& reduced = loops_.reduced;
    const auto is_contiguous = [&](const Bytecode::Access& load) {
      return reduced.inner_stride(load.operand) == 1 && load.size == load.element_size;
    };
    if (bytecode_.loads.empty() || !std::ranges::all_of(bytecode_.loads, is_contiguous))
      return std::nullopt;
    const Bytecode::Access& load = bytecode_.loads[0];
    const bool adds = reduce_.combine == Combine::add;
    if (adds && size_ == 8 && accumulator_.is_integer() && widens_bytes(*reduce_.prologue.program))
      return DirectFold{
          byte_sum_kernel(inputs_[load.operand]->dtype), {load.operand, load.operand}, whole};
    if (Interpreter::outruns_plain_loop(bytecode_, inputs_, reduced.inner_size()))
      return std::nullopt;
    if (plain_terms(reduced) != nullptr) {
      const bool rounds = accumulator_.is_floating() && reduce_.combine <= Combine::multiply;
      return DirectFold{fold_kernel(opcode_of(reduce_.combine), accumulator_),
                        {load.operand, load.operand},
                        rounds ? bytecode_.tile : whole};
    }
    if (const auto& factors = bytecode_.direct_inputs;
        factors && adds && accumulator_.is_floating() &&
        bytecode_.calls[0].kernel == arithmetic_kernel(Op::multiply, accumulator_)) {
      return DirectFold{dot_kernel(accumulator_), {(*factors)[0], (*factors)[1]}, bytecode_.tile};
    }
    return std::nullopt;
  }

  /// Reduces each output element on its own: first each tile of its terms, and then the tiles'
  /// totals.
  void reduce_runs(const Array& results) const {
    const Loop& kept = loops_.kept;
    const Loop& reduced = loops_.reduced;
    const TileKernel fold = fold_kernel(opcode_of(reduce_.combine), accumulator_);
    const TileKernel narrow = narrowing_to(results);
    const std::optional<DirectFold> direct = direct_fold();
    const std::int64_t step = direct ? direct->length : bytecode_.tile;
    const std::int64_t elements = kept.count();
    const std::int64_t grain =
        ceil_div(least_reduce_work, std::min(reduced.count(), split_length_) + 32);
    parallel_ranges(splits() * elements, grain, [&](std::int64_t begin, std::int64_t end) {
      Interpreter interpreter(bytecode_, reduce_.prologue.scalars, inputs_, {},
                              reduced.strides(reduced.rank() - 1), reduced.inner_size());
      alignas(64) std::byte totals[Bytecode::register_bytes];
      std::int64_t count = 0;
      const auto collapse = [&] {
        if (count > 1) fold(totals, totals, nullptr, nullptr, count);
        count = 1;
      };
      const auto add_run = [&](const Loop::Offsets& offsets, std::int64_t length) {
        for (std::int64_t start = 0; start < length; start += step) {
          if (count == bytecode_.tile) collapse();
          const std::int64_t n = std::min(step, length - start);
          std::byte* total = totals + count++ * size_;
          const auto at = [&](int i) {
            return inputs_[i]->data() + (offsets[i] + start) * inputs_[i]->dtype.itemsize();
          };
          if (direct) {
            direct->kernel(total, at(direct->inputs[0]), at(direct->inputs[1]), nullptr, n);
          } else {
            fold(total, interpreter.evaluate(offsets.data(), start, n), nullptr, nullptr, n);
          }
        }
      };
      const bool is_one_run = splits() == 1 && reduced.rank() == 1;
      for (std::int64_t split = begin / elements; split * elements < end; ++split) {
        const std::int64_t first = split * elements;
        const auto reduce_elements = [&](Loop::Offsets origin, std::int64_t length) {
          for (; length > 0; --length, kept.step(origin, kept.rank() - 1, 1)) {
            count = 0;
            is_one_run ? add_run(origin, reduced.inner_size())
                       : for_each_run(split, origin, add_run);
            collapse();
            store(results, first + origin[inputs_.size()], totals, 1, narrow);
          }
        };
        kept.for_each_run(std::max<std::int64_t>(begin - first, 0), std::min(end - first, elements),
                          Loop::Offsets(reduced.operands(), 0), reduce_elements);
      }
    });
  }

  bool has_short_runs() const {
    const Loop& reduced = loops_.reduced;
    const std::size_t index = inputs_.size() + 1;
    if (index < reduced.operands() &&
        loops_.kept.inner_stride(index) != reduced.inner_stride(index) * reduced.count())
      return false;
    return reduced.rank() == 1 && 2 * reduced.count() <= bytecode_.tile;
  }

  /// Reduces short runs as the rows of one, so that a tile serves several outputs.
  void reduce_short_runs(const Array& results) const {
    const Loop& kept = loops_.kept;
    const std::int64_t run = loops_.reduced.count();
    const TileKernel fold = fold_kernel(opcode_of(reduce_.combine), accumulator_);
    const TileKernel narrow = narrowing_to(results);
    parallel_ranges(
        kept.count(), least_reduce_work / run, [&](std::int64_t begin, std::int64_t end) {
          Interpreter interpreter(bytecode_, reduce_.prologue.scalars, inputs_, {},
                                  loops_.reduced.strides(0), run * kept.inner_size());
          interpreter.join_rows(run, kept.strides(kept.rank() - 1));
          const auto visit = [&](const Loop::Offsets& offsets, std::int64_t length) {
            alignas(64) std::byte totals[Bytecode::register_bytes];
            for (std::int64_t first = 0; first < length; first += bytecode_.tile / run) {
              const std::int64_t n = std::min(bytecode_.tile / run, length - first);
              const auto* terms = static_cast<const std::byte*>(
                  interpreter.evaluate(offsets.data(), first * run, n * run));
              for (std::int64_t i = 0; i < n; ++i) {
                fold(totals + i * size_, terms + i * run * size_, nullptr, nullptr, run);
              }
              store(results, offsets[inputs_.size()] + first * kept.inner_stride(inputs_.size()),
                    totals, n, narrow);
            }
          };
          kept.for_each_run(begin, end, Loop::Offsets(kept.operands(), 0), visit);
        });
  }

  /// Reduces neighbouring output elements side by side, adding one row of terms at a time. Short
  /// rows of them are joined.
  void reduce_columns(const Array& results) const {
    const Loop& kept = loops_.kept;
    const int inner = kept.rank() - 1;
    const bool joins = joins_columns_;
    const std::int64_t run = kept.inner_size() * (joins ? kept.sizes()[inner - 1] : 1);
    const std::int64_t tile = bytecode_.tile - (joins ? bytecode_.tile % kept.inner_size() : 0);
    const std::int64_t width = std::min(run, accumulator_bytes / size_ / tile * tile);
    const std::int64_t segments = ceil_div(run, width);
    const std::int64_t tasks_in_split = kept.count() / run * segments;
    const std::int64_t grain =
        ceil_div(least_reduce_work, std::min(loops_.reduced.count(), split_length_) * width);
    const TileKernel narrow = narrowing_to(results);
    parallel_ranges(splits() * tasks_in_split, grain, [&](std::int64_t begin, std::int64_t end) {
      Interpreter interpreter(bytecode_, reduce_.prologue.scalars, inputs_, {}, kept.strides(inner),
                              width);
      if (joins) interpreter.join_rows(kept.inner_size(), kept.strides(inner - 1));
      alignas(64) Levels levels;
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t split = task / tasks_in_split;
        const std::int64_t column = task % segments * width;
        const std::int64_t n = std::min(width, run - column);
        Loop::Offsets origin(kept.operands(), 0);
        kept.advance(origin, task % tasks_in_split / segments * run + column);
        const std::byte* totals = accumulate_rows(interpreter, split, origin, n, tile, levels);
        const std::int64_t first = split * kept.count() + origin[inputs_.size()];
        for (std::int64_t i = 0; i < n; i += bytecode_.tile) {
          store(results, first + i * kept.inner_stride(inputs_.size()), totals + i * size_,
                std::min(bytecode_.tile, n - i), narrow);
        }
      }
    });
  }

  /// Combines one split's rows of `n` terms in a tree. A level that is full is added to the next.
  /// Returns the totals, which lie in `levels`.
  const std::byte* accumulate_rows(Interpreter& interpreter, std::int64_t split,
                                   const Loop::Offsets& origin, std::int64_t n, std::int64_t tile,
                                   Levels& levels) const {
    const TileKernel combine = arithmetic_kernel(opcode_of(reduce_.combine), accumulator_);
    // Rows that need no program are read where they lie, two at a time.
    const Bytecode::Access* plain = joins_columns_ ? nullptr : plain_terms(loops_.kept);
    const TileKernel twice = plain != nullptr && !bytecode_.is_narrow
                                 ? combine_twice_kernel(opcode_of(reduce_.combine), accumulator_)
                                 : nullptr;
    const auto row_at = [&](const Loop::Offsets& offsets) {
      return inputs_[plain->operand]->data() + offsets[plain->operand] * size_;
    };
    std::array<std::int64_t, tree_depth> filled{};
    const auto add_to = [&](int level, std::int64_t start, const void* terms, std::int64_t count) {
      std::byte* totals = levels[level].data() + start * size_;
      if (filled[level] == 0) {
        std::memcpy(totals, terms, count * size_);
      } else {
        combine(totals, totals, terms, nullptr, count);
      }
    };
    const auto move_up = [&](int level) {
      add_to(level + 1, 0, levels[level].data(), n);
      filled[level] = 0;
      ++filled[level + 1];
    };
    for_each_run(split, origin, [&](Loop::Offsets offsets, std::int64_t length) {
      for (std::int64_t row = 0; row < length; ++row) {
        for (int level = 0; level + 1 < tree_depth && filled[level] == serial_terms; ++level)
          move_up(level);
        const auto next_row = [&] {
          ++filled[0];
          loops_.reduced.step(offsets, loops_.reduced.rank() - 1, 1);
        };
        if (plain == nullptr) {
          for (std::int64_t start = 0; start < n; start += tile) {
            const std::int64_t count = std::min(tile, n - start);
            add_to(0, start, interpreter.evaluate(offsets.data(), start, count), count);
          }
        } else if (twice != nullptr && filled[0] > 0 && filled[0] + 2 <= serial_terms &&
                   row + 1 < length) {
          const std::byte* first = row_at(offsets);
          next_row();
          ++row;
          twice(levels[0].data(), levels[0].data(), first, row_at(offsets), n);
        } else {
          add_to(0, 0, row_at(offsets), n);
        }
        next_row();
      }
    });
    int top = tree_depth - 1;
    while (filled[top] == 0) --top;
    for (int level = 0; level < top; ++level) move_up(level);
    return levels[top].data();
  }

  const Reduce& reduce_;
  const Bytecode& bytecode_;
  Arrays inputs_;
  Reduce::Loops loops_;
  DType accumulator_;
  std::int64_t size_;
  bool by_columns_;
  bool joins_columns_ = Interpreter::joins_rows(bytecode_, loops_.kept, inputs_.size());
  std::int64_t split_length_;
};

}  // namespace

void CpuBackend::reduce(const Reduce& reduce, Arrays inputs, const Array& output) {
  const Reduction reduction(reduce, inputs, output);
  if (reduction.splits() == 1) return reduction.run(output);
  const Array partials = Array::allocate(*this, {reduction.splits(), output.count()},
                                         reduction.accumulator(), reduce.function());
  reduction.run(partials);
  Reduce::combine_partials(*this, reduce.combine, partials, output, reduce.function());
}

}  // namespace plait::detail::cpu
