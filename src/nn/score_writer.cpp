#include "nn/score_writer.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "plait/manipulation.hpp"
#include "platform/errors.hpp"

namespace plait::detail {
namespace {

constexpr std::int64_t largest_offset = std::numeric_limits<std::int32_t>::max();
/// Beyond every 64-bit integer, and finite so that bounds can be multiplied by 0.
constexpr double unbounded = 0x1p70;

}  // namespace

ScoreWriter::ScoreWriter(const char* function, DType dtype, const ScoreExtents& extents)
    : builder_(function), inputs_{builder_.input(dtype)}, extents_(extents) {
  if (std::max({extents.sequences, extents.heads, extents.queries, extents.keys}) > largest_offset)
    fail<ValueError>(function, "a score's indices must fit int32");
  while (inputs_.size() < ScoreProgram::first_table) inputs_.push_back(builder_.input(int32));
}

Value ScoreWriter::argument(const Scalar& number, DType dtype) {
  scalars_.push_back(ScalarBinding{0, dtype}.bits(number, function()));
  return convert(builder_.scalar_operand(0, dtype), dtype);
}

Values ScoreWriter::splice(const Code& code, const ScalarBits& scalars, const Values& inputs) {
  for (const std::uint64_t bits : scalars) scalars_.push_back(bits);
  return builder_.splice(code, inputs);
}

Value ScoreWriter::checked_index(Value index, std::int64_t size, bool from_end) {
  // Indexing widens every index to 64 bits, which are slow on a GPU.
  if (const Instruction step = builder_.instruction(index); step.op == Op::convert) {
    const Value narrow = builder_.value(step.args[0]);
    if (narrow.dtype() == int32 && index.dtype() == int64) index = narrow;
  }
  const auto [low, high] = bounds_of(index);
  const auto limit = static_cast<double>(size);
  const bool is_safe = low >= (from_end ? -limit : 0) && high < limit;
  if (is_safe && low >= 0) return convert(index, int32);
  if (size > largest_offset) index = convert(index, int64);
  const Value end = argument(size, index.dtype());
  if (from_end && low < 0) index = where(index < 0, index + end, index);
  if (!is_safe) {
    const Value is_inside = (index >= 0) & (index < end);
    is_in_range_ = is_in_range_.defined() ? is_in_range_ & is_inside : is_inside;
  }
  return convert(index, int32);
}

Value ScoreWriter::offset_in(const Layout& layout, const Values& indices) {
  Value offset = layout.offset != 0 ? argument(layout.offset, int32) : Value();
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const std::int64_t stride = layout.strides[axis];
    if (layout.shape[axis] == 1 || stride == 0) continue;
    const Value term = stride == 1 ? indices[axis] : indices[axis] * argument(stride, int32);
    offset = offset.defined() ? offset + term : term;
  }
  return offset.defined() ? offset : constant(0, int32);
}

Value ScoreWriter::look_up(const Tensor& table, const Values& indices) {
  if (table.dtype().is_complex())
    fail<TypeError>(function(), "score cannot read a tensor of ", table.dtype());
  if (table.size() > largest_offset) {
    fail<ValueError>(function(), "score reads a tensor of ", table.size(),
                     " elements, but the most is ", largest_offset);
  }
  // As an unsigned number, a negative offset is too large, so one minimum clamps both ends.
  const Value offset = convert(offset_in(Layout::row_major(table.shape()), indices), uint32);
  const Value last = argument(std::max<std::int64_t>(table.size() - 1, 0), uint32);
  offsets_.push_back(convert(minimum(offset, last), int32));
  tables_.push_back(table);
  return builder_.input(table.dtype());
}

Scoring ScoreWriter::finish(Value score, const Value& dropout_factor) {
  if (is_in_range_.defined()) score = where(is_in_range_, score, out_of_range_score);
  Scoring made;
  ScoreProgram& program = made.program;
  program.has_dropout = dropout_factor.defined();
  program.may_index_out_of_range = is_in_range_.defined();
  program.program = Program::intern(
      builder_.finish(program.has_dropout ? Values{score, dropout_factor} : Values{score}));
  for (const Value& offset : offsets_)
    program.offsets.push_back(Program::intern(builder_.finish({offset})));
  program.scalars = scalars_;
  for (const Tensor& table : tables_) made.tables.push_back(contiguous(table.flatten()));
  return made;
}

ScoreWriter::Interval ScoreWriter::bounds_of(const Value& x) {
  while (std::ssize(bounds_) <= x.id()) {
    const Instruction& step = builder_.code().instructions[bounds_.size()];
    const Interval found = bounds_of(step);
    // Other types, and values that may have wrapped around, are not followed.
    const double most = step.dtype == int32 ? largest_offset : step.dtype == int64 ? unbounded : -1;
    const bool is_exact = std::max(-found.low, found.high) <= std::min(most, 0x1p53);
    const bool only_selects =
        step.op == Op::minimum || step.op == Op::maximum || step.op == Op::where;
    bounds_.push_back(is_exact || (only_selects && most > 0) ? found
                                                             : Interval{-unbounded, unbounded});
  }
  return bounds_[x.id()];
}

ScoreWriter::Interval ScoreWriter::bounds_of(const Instruction& step) const {
  constexpr Interval any{-unbounded, unbounded};
  const auto operand = [&](int i) { return step.args[i] >= 0 ? bounds_[step.args[i]] : any; };
  const auto spanning = [](std::initializer_list<double> ends) {
    return Interval{std::min(ends), std::max(ends)};
  };
  const auto exactly = [&](std::uint64_t bits) {
    const auto wide = static_cast<std::int64_t>(bits);
    return spanning({static_cast<double>(step.dtype == int32 ? static_cast<int>(wide) : wide)});
  };
  const Interval x = operand(0);
  const Interval y = operand(1);
  switch (step.op) {
    case Op::input: {
      if (step.immediate < ScoreProgram::sequence || step.immediate > ScoreProgram::key) return any;
      const std::array sizes{extents_.sequences, extents_.heads, extents_.queries, extents_.keys};
      return {0, static_cast<double>(sizes[step.immediate - ScoreProgram::sequence] - 1)};
    }
    case Op::constant:
      return exactly(step.immediate);
    case Op::scalar:
      return exactly(scalars_[step.immediate]);
    case Op::convert:
      return x;
    case Op::add:
      return {x.low + y.low, x.high + y.high};
    case Op::subtract:
      return {x.low - y.high, x.high - y.low};
    case Op::multiply:
      return spanning({x.low * y.low, x.low * y.high, x.high * y.low, x.high * y.high});
    case Op::abs:
      return {0, std::max(-x.low, x.high)};
    case Op::minimum:
      return {std::min(x.low, y.low), std::min(x.high, y.high)};
    case Op::maximum:
      return {std::max(x.low, y.low), std::max(x.high, y.high)};
    case Op::floor_divide:
      if (y.low < 1 || y.low != y.high || std::max(-x.low, x.high) == unbounded) return any;
      return {std::floor(x.low / y.low), std::floor(x.high / y.low)};
    case Op::remainder:
      return y.low >= 1 ? Interval{0, y.high - 1} : any;
    case Op::where: {
      const Interval otherwise = bounds_unless(step.args[0], step.args[2]);
      return spanning({y.low, y.high, otherwise.low, otherwise.high});
    }
    default:
      return any;
  }
}

ScoreWriter::Interval ScoreWriter::bounds_unless(int condition, int id) const {
  const Instruction& test = builder_.code().instructions[condition];
  const auto [left, right, unused] = test.args;
  if (test.op == Op::bit_or) return bounds_unless(left, id);
  Interval bounds = bounds_[id];
  if (test.op == Op::less && left == id) bounds.low = std::max(bounds.low, bounds_[right].low);
  if (test.op == Op::less && right == id) bounds.high = std::min(bounds.high, bounds_[left].high);
  return bounds;
}

}  // namespace plait::detail
