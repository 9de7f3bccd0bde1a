#include "ir/row_stages.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/dtype.hpp"
#include "ir/memo.hpp"

namespace plait::detail {
namespace {

using Style = RowStages::Style;
using Use = RowStages::Use;

/// Keeping a value costs about as much as two or three simple steps.
constexpr int least_kept_cost = 4;

int cost_of(Op op) {
  if (info(op).arity == 0 || op == Op::convert || op == Op::spread) return 0;
  return op >= Op::sqrt || op == Op::divide || op == Op::pow ? least_kept_cost : 1;
}

/// Decides which stage computes what, from the outputs backwards, and then writes the stages.
class Splitter {
 public:
  Splitter(const RowProgram& rows, Style style)
      : rows_(rows),
        code_(*rows.program),
        style_(style),
        levels_(levels_of(code_, rows.inputs)),
        drafts_(2 * static_cast<std::size_t>(rows.depth() + 1)) {}

  RowStages run() {
    const int first_output = static_cast<int>(code_.inputs.size());
    for (int i = 0; i < std::ssize(code_.outputs); ++i) {
      const auto& [dtype, value, imaginary] = code_.outputs[i];
      const bool is_summed = rows_.outputs[i] == Extent::column;
      draft_of(value).push_back({value,
                                 is_summed ? compute_type(dtype) : dtype,
                                 {is_summed ? Use::column_sum : Use::store, first_output + i}});
    }
    for (int id = 0; id < std::ssize(code_.instructions); ++id) {
      const auto& [op, dtype, args, immediate] = code_.instructions[id];
      if (!reduces_row(op)) continue;
      const Use use = op == Op::row_sum ? Use::row_sum : Use::row_max;
      draft_of(args[0]).push_back({args[0], dtype, {use, new_slot(id)}});
    }
    // Writing a stage may ask earlier ones for more results.
    for (stage_ = static_cast<int>(drafts_.size()) - 1; stage_ >= 0; --stage_) {
      Draft draft = drafts_[stage_];
      const auto reduced = std::ranges::stable_partition(
          draft, [](const Wish& wish) { return wish.result.use == Use::store; });
      const auto together = style_ == Style::merged ? draft.end() : reduced.begin();
      for (auto wish = together; wish != draft.end(); ++wish) write({*wish});
      if (together != draft.begin()) write({draft.begin(), together});
    }
    std::ranges::reverse(made_.stages);
    return std::move(made_);
  }

 private:
  struct Wish {
    int value;
    DType dtype;
    RowStages::Result result;
  };
  using Draft = std::vector<Wish>;

  /// At each depth, the values of rows come first and then those of elements.
  int stage_of(int id) const {
    return 2 * levels_[id].depth + (levels_[id].extent == Extent::row ? 0 : 1);
  }
  Draft& draft_of(int id) { return drafts_[stage_of(id)]; }

  int new_slot(int id) {
    made_.temporaries.push_back({compute_type(code_.instructions[id].dtype), levels_[id].extent});
    return slots_[id] = static_cast<int>(code_.inputs.size() + code_.outputs.size() +
                                         made_.temporaries.size() - 1);
  }

  /// The steps that computing an element's value again would take.
  int cost_to_repeat(int id, std::set<int>& counted) const {
    if (levels_[id].extent != Extent::element || !counted.insert(id).second) return 0;
    const Instruction& instruction = code_.instructions[id];
    int cost = cost_of(instruction.op);
    for (const int arg : instruction.args) cost += arg < 0 ? 0 : cost_to_repeat(arg, counted);
    return cost;
  }

  /// Whether the stage being written gets this value from an earlier one.
  bool is_passed_on(int id) const {
    const Instruction& instruction = code_.instructions[id];
    if (reduces_row(instruction.op)) return true;
    if (levels_[id].extent == Extent::neutral || stage_of(id) == stage_) return false;
    if (levels_[id].extent == Extent::row) return true;
    std::set<int> counted;
    return style_ == Style::merged && cost_to_repeat(id, counted) >= least_kept_cost;
  }

  int append(const Instruction& instruction) {
    stage_code_.instructions.push_back(instruction);
    return static_cast<int>(stage_code_.instructions.size()) - 1;
  }

  int converted(int value, DType dtype) {
    if (stage_code_.instructions[value].dtype == dtype) return value;
    return append({Op::convert, dtype, {value, -1, -1}});
  }

  int read(int slot, DType dtype) {
    sources_.push_back(slot);
    stage_code_.inputs.push_back(dtype);
    return append({.op = Op::input, .dtype = dtype, .immediate = sources_.size() - 1});
  }

  /// The number, in the stage being written, of a value of the row program.
  int copy(int id) {
    if (const auto found = copies_.find(id); found != copies_.end()) return found->second;
    Instruction instruction = code_.instructions[id];
    int value = 0;
    if (instruction.op == Op::input) {
      value = read(static_cast<int>(instruction.immediate), instruction.dtype);
    } else if (is_passed_on(id)) {
      const DType dtype = compute_type(instruction.dtype);
      if (!slots_.contains(id)) draft_of(id).push_back({id, dtype, {Use::store, new_slot(id)}});
      value = converted(read(slots_[id], dtype), instruction.dtype);
    } else {
      for (int& arg : instruction.args) arg = arg < 0 ? arg : copy(arg);
      value = instruction.op == Op::spread ? instruction.args[0] : append(instruction);
    }
    return copies_[id] = value;
  }

  void write(const Draft& draft) {
    stage_code_ = {};
    stage_code_.scalar_count = code_.scalar_count;
    sources_.clear();
    copies_.clear();
    std::vector<RowStages::Result> results;
    for (auto [value, dtype, result] : draft) {
      const Instruction& term = code_.instructions[value];
      result.output = static_cast<int>(stage_code_.outputs.size());
      result.is_product = style_ == Style::merged && term.op == Op::multiply &&
                          !copies_.contains(value) &&
                          (result.use == Use::row_sum || result.use == Use::column_sum);
      results.push_back(result);
      for (int i = 0; i < (result.is_product ? 2 : 1); ++i) {
        const int output = converted(copy(result.is_product ? term.args[i] : value), dtype);
        stage_code_.outputs.push_back({dtype, output});
      }
    }
    made_.stages.push_back({stage_ % 2 == 0, Program::intern(stage_code_), sources_, results});
  }

  const RowProgram& rows_;
  const Code& code_;
  Style style_;
  std::vector<Level> levels_;
  std::vector<Draft> drafts_;
  /// The temporaries of the values that have one.
  std::map<int, int> slots_;
  RowStages made_;

  // The stage being written.
  int stage_ = 0;
  Code stage_code_;
  std::vector<int> sources_;
  std::map<int, int> copies_;
};

/// The stages of the row programs that share one program.
struct KnownStages {
  explicit KnownStages(const Program& /*program*/) {}

  std::map<std::pair<const RowProgram*, Style>, RowStages> stages;
};

}  // namespace

const RowStages& RowStages::of(const RowProgram& rows, Style style) {
  return memoized(rows.program->attachment<KnownStages>().stages, std::pair(&rows, style),
                  [&] { return Splitter(rows, style).run(); });
}

}  // namespace plait::detail
