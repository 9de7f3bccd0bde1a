// Automatic differentiation of scalar programs by source transformation, in forward and reverse
// mode.

#include "ir/differentiate.hpp"

#include <map>

#include "core/dtype.hpp"
#include "ir/builder.hpp"
#include "ir/memo.hpp"

namespace plait::detail {
namespace {

enum class Mode : std::uint8_t { forward, reverse };

void accumulate(Value& total, const Value& term) {
  if (term.defined()) total = total.defined() ? total + term : term;
}

/// Replays a program in a builder and pushes incoming derivatives through its instructions.
class Differentiator {
 public:
  Differentiator(const Code& code, Mode mode, std::optional<int> read_back) : code_(code) {
    Values inputs;
    for (const DType dtype : code.inputs) inputs.push_back(builder_.input(dtype));
    const bool is_forward = mode == Mode::forward;
    for (std::size_t i = 0; i < (is_forward ? code.inputs.size() : code.outputs.size()); ++i) {
      incoming_.push_back(builder_.input(is_forward ? code.inputs[i] : code.outputs[i].dtype));
    }
    Code replayed = code;
    for (int i = 0; i < std::ssize(code.outputs); ++i) {
      const Value stored = builder_.input(code.outputs[i].dtype);
      int id = code.outputs[i].value;
      const Instruction& last = code.instructions[id];
      if (last.op != Op::row_sum && last.op != Op::row_max && i != read_back) continue;
      if (last.op == Op::cast || last.op == Op::convert) id = last.args[0];
      Instruction& step = replayed.instructions[id];
      step = {.op = Op::input, .dtype = step.dtype, .immediate = inputs.size()};
      inputs.push_back(convert(stored, step.dtype));
    }
    values_ = builder_.splice(replayed, inputs);
  }

  Derivative forward(const Flags& given) {
    Values tangents(values_.size());
    for (std::size_t id = 0; id < values_.size(); ++id) {
      const Instruction& step = code_.instructions[id];
      if (step.op == Op::input && given[step.immediate]) {
        tangents[id] = incoming_[step.immediate];
      }
      for (int arg = 0; arg < info(step.op).arity && step.dtype.is_inexact(); ++arg) {
        const Value& tangent = tangents[step.args[arg]];
        if (tangent.defined()) accumulate(tangents[id], push(id, arg, tangent));
      }
    }
    Values results;
    for (const Code::Output& output : code_.outputs) results.push_back(tangents[output.value]);
    return finish(results);
  }

  Derivative reverse(const Flags& given, const Flags& wanted, const Flags& unrounded) {
    Values cotangents(values_.size());
    for (std::size_t i = 0; i < code_.outputs.size(); ++i) {
      if (given[i]) accumulate(cotangents[code_.outputs[i].value], incoming_[i]);
    }
    Values results(code_.inputs.size());
    for (std::size_t id = values_.size(); id-- > 0;) {
      const Instruction& step = code_.instructions[id];
      if (!cotangents[id].defined() || !step.dtype.is_inexact()) continue;
      if (step.op == Op::input && wanted[step.immediate]) {
        results[step.immediate] =
            unrounded[step.immediate] ? widen(cotangents[id]) : cotangents[id];
      }
      for (int arg = 0; arg < info(step.op).arity; ++arg) {
        if (!values_[step.args[arg]].dtype().is_inexact()) continue;
        accumulate(cotangents[step.args[arg]], pull(id, arg, cotangents[id]));
      }
    }
    return finish(results);
  }

 private:
  /// What a tangent of one operand adds to the instruction's.
  Value push(std::size_t id, int arg, const Value& tangent) {
    const Instruction& step = code_.instructions[id];
    switch (step.op) {
      case Op::convert:
      case Op::cast:
        return convert(tangent, step.dtype);
      case Op::real:
      case Op::imag:
      case Op::row_sum:
      case Op::spread:
        return compute(step.op, {tangent});
      case Op::make_complex:
        return arg == 0 ? make_complex(tangent, 0) : make_complex(0, tangent);
      default:
        return times_partial(id, arg, tangent);
    }
  }

  /// What the instruction's cotangent adds to one operand's: the transpose of `push`.
  Value pull(std::size_t id, int arg, const Value& cotangent) {
    const Instruction& step = code_.instructions[id];
    switch (step.op) {
      case Op::convert:
      case Op::cast: {
        const DType dtype = values_[step.args[0]].dtype();
        return convert(dtype.is_complex() ? cotangent : real(cotangent), dtype);
      }
      case Op::real:
        return make_complex(cotangent, 0);
      case Op::imag:
        return make_complex(0, cotangent);
      case Op::make_complex:
        return arg == 0 ? real(cotangent) : imag(cotangent);
      case Op::row_sum:
        return compute(Op::spread, {cotangent});
      case Op::spread:
        if (const Value negated = operand_if(Op::negative, cotangent); negated.defined()) {
          return -compute(Op::row_sum, {negated});
        }
        return compute(Op::row_sum, {cotangent});
      default: {
        // In a row's sum of squares, the doubling is done once for the row.
        const Value of_row = operand_if(Op::spread, cotangent);
        if (step.op == Op::multiply && step.args[0] == step.args[1] && of_row.defined()) {
          return arg == 0 ? compute(Op::spread, {of_row * 2}) * values_[step.args[0]] : Value();
        }
        const Value product = times_partial(id, arg, conj(cotangent));
        return product.defined() ? conj(product) : product;
      }
    }
  }

  /// What x is `op` of, or nothing.
  Value operand_if(Op op, const Value& x) {
    const Instruction& step = builder_.instruction(x);
    return step.op == op ? builder_.value(step.args[0]) : Value();
  }

  Value times_partial(std::size_t id, int arg, const Value& incoming) {
    const Instruction& step = code_.instructions[id];
    const OpInfo& row = info(step.op);
    if (row.derivative == nullptr) fail<ValueError>(row.name, "has no derivative");
    const auto operand = [&](int i) { return i < row.arity ? values_[step.args[i]] : Value(); };
    return row.derivative(
        {operand(0), operand(1), operand(2), values_[id], incoming, arg == 0, arg == 1});
  }

  Derivative finish(const Values& results) {
    Derivative derivative;
    Values outputs;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!results[i].defined()) continue;
      outputs.push_back(results[i]);
      derivative.targets.push_back(static_cast<int>(i));
    }
    Code code = builder_.finish(outputs);
    derivative.sources = drop_unused_inputs(code);
    derivative.program = Program::intern(std::move(code));
    return derivative;
  }

  const Code& code_;
  Builder builder_{"gradient"};
  Values incoming_;
  Values values_;
};

/// The derivatives of one program that have been asked for.
class Derivatives {
 public:
  explicit Derivatives(const Program& program) : program_(program) {}

  const Derivative& get(Mode mode, const Flags& given, const Flags& wanted, const Flags& unrounded,
                        std::optional<int> read_back) {
    return memoized(known_, std::tie(mode, given, wanted, unrounded, read_back), [&] {
      Differentiator differentiator(program_, mode, read_back);
      return mode == Mode::forward ? differentiator.forward(given)
                                   : differentiator.reverse(given, wanted, unrounded);
    });
  }

 private:
  const Program& program_;
  std::map<std::tuple<Mode, Flags, Flags, Flags, std::optional<int>>, Derivative, std::less<>>
      known_;
};

}  // namespace

const Derivative* reverse_derivative(const Program& program, const Flags& given,
                                     const Flags& wanted, bool unrounded) {
  return reverse_derivative(program, given, wanted, Flags(wanted.size(), unrounded));
}

const Derivative* reverse_derivative(const Program& program, const Flags& given,
                                     const Flags& wanted, const Flags& unrounded,
                                     std::optional<int> read_back) {
  return &program.attachment<Derivatives>().get(Mode::reverse, given, wanted, unrounded, read_back);
}

const Derivative* forward_derivative(const Program& program, const Flags& given,
                                     std::optional<int> read_back) {
  return &program.attachment<Derivatives>().get(Mode::forward, given, {}, {}, read_back);
}

}  // namespace plait::detail
