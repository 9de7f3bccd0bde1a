// Unrolls a subplan by running it on symbols: each buffer holds the values of a program.

#include "compile/control/scalar_loop.hpp"

#include <map>

#include "ir/builder.hpp"
#include "primitives/backend.hpp"
#include "primitives/fused_matmul.hpp"
#include "primitives/matmul.hpp"
#include "primitives/row_map.hpp"

namespace plait::detail::compiler {
namespace {

/// A step over more positions than this is faster as a kernel of its own.
constexpr std::int64_t most_positions = 256;
/// A longer program runs out of registers, and compiles slowly.
constexpr std::size_t most_unrolled = 3072;

/// The offset of the element with this position in row-major order, among the axes from `first` on.
std::int64_t offset_of(const Layout& layout, std::int64_t position, int first = 0) {
  std::int64_t offset = layout.offset;
  for (int axis = layout.rank() - 1; axis >= first; position /= layout.shape[axis--])
    offset += position % layout.shape[axis] * layout.strides[axis];
  return offset;
}

class Unroller {
 public:
  /// Thrown for a body that cannot be one program.
  struct Unsuitable {};

  Unroller(const Schedule& body, const char* function)
      : builder(function), memory_(body.buffers.size()) {}

  /// Makes each distinct element of the view an input of the program. Returns their positions.
  Dims add_input(const BufferView& view) {
    Dims positions;
    for (std::int64_t i = 0; i < checked_count(view.shape); ++i) {
      const auto [entry, is_new] = memory_[view.buffer].try_emplace(address(view, i));
      if (!is_new) continue;
      entry->second = builder.input(view.dtype);
      positions.push_back(i);
    }
    return positions;
  }

  void add(const Step& step) {
    const std::span inputs = step.inputs;
    if (const auto* map = step.as<Map>()) {
      store_all(step, evaluate(*map, load_all(inputs, map->shape)));
    } else if (const auto* reduce = step.as<Reduce>()) {
      const Map& terms = reduce->prologue;
      store(step.outputs[0], combined(evaluate(terms, load_all(inputs, terms.shape))[0],
                                      terms.shape, reduce->axes, reduce->combine));
    } else if (const auto* rows = step.as<RowMap>()) {
      add_rows(step, *rows);
    } else if (step.as<Matmul>() != nullptr) {
      store(step.outputs[0], product(step));
    } else if (const auto* fused = step.as<FusedMatmul>();
               fused != nullptr && fused->form == FusedMatmul::Form::dense) {
      std::vector<Values> operands = load_all(inputs.subspan(2), fused->epilogue.shape);
      operands.insert(operands.begin(), product(step));
      store_all(step, evaluate(fused->epilogue, operands));
    } else {
      throw Unsuitable();
    }
    if (builder.code().instructions.size() > most_unrolled) throw Unsuitable();
  }

  /// The view's elements, broadcast to `shape`.
  Values load(BufferView view, const Shape& shape) {
    view = view.with_layout(view.broadcast(shape));
    const std::map<std::int64_t, Value>& cells = memory_[view.buffer];
    Values values;
    for (std::int64_t i = 0; i < checked_count(shape); ++i) {
      // Either means that the buffer is seen through a bitcast, or was never set.
      const auto cell = cells.find(address(view, i));
      if (cell == cells.end() || cell->second.dtype() != view.dtype) throw Unsuitable();
      values.push_back(cell->second);
    }
    return values;
  }

  Builder builder;
  ScalarBits scalars;

 private:
  static std::int64_t checked_count(const Shape& shape) {
    if (element_count(shape) > most_positions) throw Unsuitable();
    return element_count(shape);
  }

  static std::int64_t address(const BufferView& view, std::int64_t position) {
    return offset_of(view, position) * view.dtype.itemsize();
  }

  std::vector<Values> load_all(std::span<const BufferView> views, const Shape& shape) {
    std::vector<Values> all;
    for (const BufferView& view : views) all.push_back(load(view, shape));
    return all;
  }

  /// Rounds the values as a store would.
  void store(const BufferView& view, const Values& values) {
    std::map<std::int64_t, Value>& cells = memory_[view.buffer];
    if (std::ssize(values) != view.count() ||
        (!cells.empty() && cells.begin()->second.dtype() != view.dtype))
      throw Unsuitable();
    for (std::int64_t i = 0; i < view.count(); ++i) {
      const Op op = builder.instruction(values[i]).op;
      const bool is_rounded =
          values[i].dtype() == view.dtype && (op == Op::input || op == Op::cast);
      cells[address(view, i)] = is_rounded ? values[i] : cast(widen(values[i]), view.dtype);
    }
  }

  void store_all(const Step& step, const std::vector<Values>& outputs) {
    for (std::size_t i = 0; i < outputs.size(); ++i) store(step.outputs[i], outputs[i]);
  }

  /// For each position of `shape`, that of its result once `axes` are reduced.
  static Dims reduced_positions(const Shape& shape, AxisSet axes) {
    const Layout spread = Layout::row_major(reduced_shape(shape, axes, true)).broadcast(shape);
    Dims positions;
    for (std::int64_t i = 0; i < spread.count(); ++i) positions.push_back(offset_of(spread, i));
    return positions;
  }

  Values combined(const Values& terms, const Shape& shape, AxisSet axes, Combine how) {
    if (terms.empty()) throw Unsuitable();
    Values totals(element_count(reduced_shape(shape, axes, true)));
    const Dims positions = reduced_positions(shape, axes);
    for (std::size_t i = 0; i < terms.size(); ++i) {
      const Value term = convert(terms[i], compute_type(terms[i].dtype()));
      Value& total = totals[positions[i]];
      total = total.defined() ? builder.emit(opcode_of(how), term.dtype(), std::array{total, term})
                              : term;
    }
    return totals;
  }

  /// The sums of the product of a step's first two inputs.
  Values product(const Step& step) {
    BufferView a = step.inputs[0];
    BufferView b = step.inputs[1];
    // Over [..., M, K, N].
    Shape shape = step.outputs[0].shape;
    shape.insert(shape.end() - 1, a.shape.back());
    a.shape.push_back(1);
    a.strides.push_back(0);
    b.shape.insert(b.shape.end() - 2, 1);
    b.strides.insert(b.strides.end() - 2, 0);
    Values terms = load(a, shape);
    const Values factors = load(b, shape);
    const DType dtype = compute_type(a.dtype);
    for (std::size_t i = 0; i < terms.size(); ++i)
      terms[i] = convert(terms[i], dtype) * convert(factors[i], dtype);
    AxisSet inner;
    inner.insert(shape.size() - 2);
    return combined(terms, shape, inner, Combine::add);
  }

  void add_rows(const Step& step, const RowMap& rows) {
    Map map(rows.function(), *rows.rows->program, rows.shape);
    map.scalars = rows.scalars;
    AxisSet row;
    AxisSet column;
    for (int axis = 0; axis < std::ssize(rows.shape); ++axis)
      (axis == rows.axis ? row : column).insert(axis);
    if (element_count(rows.shape) == 0) throw Unsuitable();
    const std::vector<Values> outputs = evaluate(map, load_all(step.inputs, rows.shape), row);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const BufferView& view = step.outputs[i];
      if (rows.rows->outputs[i] == Extent::column) {
        store(view, combined(outputs[i], rows.shape, column, Combine::add));
      } else {
        store(view.with_layout(view.broadcast(rows.shape)), outputs[i]);
      }
    }
  }

  /// Equal numbers share a slot, so that the work on them is shared too.
  std::uint64_t slot_of(std::uint64_t bits) {
    const std::size_t slot = std::ranges::find(scalars, bits) - scalars.begin();
    if (slot == scalars.size()) scalars.push_back(bits);
    return slot;
  }

  /// Each output of the map at each of its positions. A row's value is at all the row's positions.
  std::vector<Values> evaluate(const Map& map, const std::vector<Values>& inputs,
                               AxisSet row = {}) {
    const std::int64_t count = checked_count(map.shape);
    std::vector<Values> known;
    for (const auto& [op, dtype, args, immediate] : map.program->instructions) {
      Values values;
      if (reduces_row(op)) {
        const Values totals = combined(known[args[0]], map.shape, row,
                                       op == Op::row_sum ? Combine::add : Combine::maximum);
        for (const std::int64_t position : reduced_positions(map.shape, row))
          values.push_back(totals[position]);
      }
      for (std::int64_t i = std::ssize(values); i < count; ++i) {
        Values operands;
        for (int k = 0; k < info(op).arity; ++k) operands.push_back(known[args[k]][i]);
        if (op == Op::input) {
          values.push_back(inputs[immediate][i]);
        } else if (op == Op::index) {
          values.push_back(builder.constant(i, dtype));
        } else if (op == Op::spread) {
          values.push_back(operands[0]);
        } else if (operands.empty()) {
          values.push_back(builder.emit_basic(
              op, dtype, {}, op == Op::scalar ? slot_of(map.scalars[immediate]) : immediate));
        } else {
          values.push_back(builder.emit(op, dtype, operands));
        }
      }
      known.push_back(std::move(values));
      if (builder.code().instructions.size() > most_unrolled) throw Unsuitable();
    }
    std::vector<Values> outputs;
    outputs.reserve(map.program->outputs.size());
    for (const Code::Output& output : map.program->outputs) outputs.push_back(known[output.value]);
    return outputs;
  }

  /// For each buffer, the value at each byte offset.
  std::vector<std::map<std::int64_t, Value>> memory_;
};

std::optional<ScalarLoop> unroll(const Schedule& body, const LoopForm& form, LoopMapper& kernel,
                                 const char* function) {
  Unroller unroller(body, function);
  std::vector<ScalarLoop::Element> inputs;
  std::vector<ScalarLoop::Element> outputs;
  Values before;
  int sliced = 0;
  for (std::size_t i = 0; i < body.inputs.size(); ++i) {
    const BufferView& input = body.inputs[i];
    for (const std::int64_t position : unroller.add_input(input)) inputs.push_back({i, position});
    if (i < form.carried) {
      std::ranges::copy(unroller.load(input, input.shape), std::back_inserter(before));
    } else if (i < form.carried + form.sliced) {
      sliced += static_cast<int>(input.count());
    }
  }
  if (inputs.size() > LoopMap::most_operands) return std::nullopt;
  for (const Step& step : body.steps) unroller.add(step);

  Values after;
  for (std::size_t i = 0; i < body.results.size(); ++i) {
    std::int64_t position = 0;
    for (const Value& value : unroller.load(body.results[i], body.results[i].shape)) {
      after.push_back(form.length ? value : where(before[0], value, before[after.size()]));
      outputs.push_back({i, position++});
    }
  }
  if (outputs.empty() || inputs.size() + outputs.size() > LoopMap::most_operands ||
      unroller.scalars.size() > LoopMap::most_scalars) {
    return std::nullopt;
  }
  Code code = unroller.builder.finish(after);
  code.scalar_count = static_cast<int>(unroller.scalars.size());
  Map step(function, *Program::intern(std::move(code)), {});
  step.scalars = unroller.scalars;
  return ScalarLoop{&kernel,
                    {step, static_cast<int>(before.size()), sliced, !form.length},
                    std::move(inputs),
                    std::move(outputs)};
}

}  // namespace

std::optional<ScalarLoop> ScalarLoop::of(const Schedule& body, const LoopForm& form,
                                         const char* function) {
  Runtime* runtime = &Runtime::of(form.device);
  auto* kernel = dynamic_cast<LoopMapper*>(runtime);
  const auto is_elsewhere = [&](const Step& step) { return &body.runtime_of(step) != runtime; };
  if (kernel == nullptr || !body.host_reads.empty() ||
      std::ranges::any_of(body.steps, is_elsewhere))
    return std::nullopt;
  try {
    return unroll(body, form, *kernel, function);
  } catch (const Unroller::Unsuitable&) {
    return std::nullopt;
  }
}

std::int64_t ScalarLoop::steps_in_launch(const LoopForm& form) const {
  return kernel->most_steps(*loop_map.step.program,
                            std::max<std::int64_t>(form.examples.value_or(1), 1));
}

void ScalarLoop::launch(const LoopForm& form, Arrays operands, Arrays results, std::int64_t done,
                        std::int64_t steps) const {
  const std::int64_t examples = form.examples.value_or(1);
  const int step_axis = form.examples ? 1 : 0;
  std::vector<Array> arrays;
  const auto add = [&](const Array& whole, std::int64_t position, bool has_steps) {
    Layout element{{examples, has_steps ? steps : 1},
                   {form.examples ? whole.strides[0] : 0, has_steps ? whole.strides[step_axis] : 0},
                   offset_of(whole, position, step_axis + (has_steps ? 1 : 0))};
    if (has_steps)
      element.offset += (form.reverse ? *form.length - 1 - done : done) * element.strides[1];
    if (form.reverse) element.strides[1] = -element.strides[1];
    arrays.push_back(whole.with_layout(element));
  };
  for (const auto& [operand, position] : inputs) {
    const bool is_carried = operand < form.carried;
    add(*(is_carried && done > 0 ? results : operands)[operand], position,
        !is_carried && operand < form.carried + form.sliced);
  }
  for (const auto& [operand, position] : outputs)
    add(*results[operand], position, operand >= form.carried);

  std::vector<const Array*> all;
  all.reserve(arrays.size());
  for (const Array& array : arrays) all.push_back(&array);
  LoopMap part = loop_map;
  part.step.shape = {examples, steps};
  kernel->map_loop(part, Arrays(all).first(inputs.size()), Arrays(all).last(outputs.size()));
}

}  // namespace plait::detail::compiler
