// Generates what `map_rows.cuh` needs from a row program.

#include "backends/cuda/rows/row_source.hpp"

#include "backends/cuda/codegen/spelling.hpp"
#include "embedded/map_rows.hpp"
#include "embedded/team.hpp"
#include "ir/lower.hpp"

namespace plait::detail::cuda {
namespace {

std::string function(std::string_view head, std::string_view body) {
  return text("inline void ", head, " {\n", body, "}\n");
}

class RowSource {
 public:
  explicit RowSource(const RowVariant& variant)
      : variant_(variant),
        rows_(*variant.rows),
        // The column sums of a plain copy are not those of its bits.
        code_(lower(*rows_.program,
                    rows_.program->is_identity() ? OutputUse::consumed : OutputUse::stored)),
        levels_(levels_of(code_, rows_.inputs)) {}

  std::string all() const {
    const Teams& teams = variant_.teams;
    std::string source = text(
        walk_source(variant_.walk), constant("TEAM", teams.team), constant("BLOCK", teams.block),
        constant("VECTORS", teams.vectors), constant("RESIDENT_BLOCKS", teams.resident_blocks),
        constant("HOLDS_ROW", teams.holds_row ? 1 : 0), constant("PASSES", rows_.depth() + 1),
        constant("SUMS_COLUMNS", rows_.has_column_sums() ? 1 : 0),
        operands_source(variant_.accesses.size(), code_.scalar_count), embedded::team, inputs(),
        values());
    for (int pass = 0; pass <= rows_.depth(); ++pass) {
      source += begin(pass) + compute(pass) + outputs(pass) + totals(pass);
    }
    return source.append(embedded::map_rows);
  }

 private:
  int count() const { return static_cast<int>(code_.instructions.size()); }
  bool is_per_element(int id) const { return levels_[id].extent == Extent::element; }
  std::string name(int id) const { return text(is_per_element(id) ? "v" : "row.v", id); }
  /// Whether the instruction reduces values of this pass.
  bool is_total_of(int id, int pass) const {
    return reduces_row(code_.instructions[id].op) && levels_[id].depth == pass + 1;
  }
  std::string combiner(int id) const {
    return text(code_.instructions[id].op == Op::row_sum ? "Sum<" : "Peak<",
                code_.instructions[id].dtype, '>');
  }

  /// The arguments of `load_at` or `store_at` for one operand.
  std::string transfer(const char* verb, const std::string& vector, std::size_t operand) const {
    constexpr std::array names{"packed", "repeated", "strided"};
    return text("  ", verb, "_at<", names[static_cast<std::size_t>(variant_.accesses[operand])],
                ", ", operand, ">(", vector, ", place, column);\n");
  }

  std::string expression(int id) const {
    const auto& [op, dtype, args, immediate] = code_.instructions[id];
    const auto arg = [&, ids = args](int i) { return ids[i] < 0 ? std::string() : name(ids[i]); };
    switch (op) {
      case Op::input:
        if (rows_.inputs[immediate] == Extent::position) return "column + lane";
        return text("decode(in.x", immediate, is_per_element(id) ? ".lanes[lane])" : ")");
      case Op::scalar:
        return from_bits(dtype, text("operands.scalars[", immediate, ']'));
      case Op::constant:
        return from_bits(dtype, text(immediate, "ULL"));
      case Op::spread:
        return arg(0);
      default:
        return spell(op, dtype, {arg(0), arg(1), arg(2)});
    }
  }

  std::string inputs() const {
    std::string element_fields;
    std::string row_fields;
    std::string own_loads;
    std::string shared_loads;
    std::string row_loads;
    for (std::size_t i = 0; i < code_.inputs.size(); ++i) {
      const std::string_view type = type_name(code_.inputs[i]);
      if (rows_.inputs[i] == Extent::row) {
        row_fields += text("  ", type, " x", i, ";\n");
        row_loads += text("  in.x", i, " = *place.address<", type, ">(", i, ");\n");
      } else if (rows_.inputs[i] == Extent::element) {
        element_fields += text("  Vector<", type, ", LANES> x", i, ";\n");
        (variant_.is_shared[i] ? shared_loads : own_loads) += transfer("load", text("in.x", i), i);
      }
    }
    return text("struct Inputs {\n", element_fields, "};\nstruct RowInputs {\n", row_fields, "};\n",
                function("load_own(Inputs& in, const Place& place, Index column)", own_loads),
                function("load_shared(Inputs& in, const Place& place, Index column)", shared_loads),
                function("load_row(RowInputs& in, const Place& place)", row_loads));
  }

  DType stored_type(std::size_t output) const {
    const DType dtype = code_.outputs[output].dtype;
    return rows_.outputs[output] == Extent::column ? compute_type(dtype) : dtype;
  }

  std::string values() const {
    std::string row_fields;
    for (int id = 0; id < count(); ++id) {
      if (is_per_element(id)) continue;
      row_fields += text("  ", compute_type(code_.instructions[id].dtype), " v", id, ";\n");
    }
    std::string output_fields;
    std::string row_stores;
    for (std::size_t i = 0; i < code_.outputs.size(); ++i) {
      const std::string_view type = type_name(stored_type(i));
      if (rows_.outputs[i] == Extent::row) {
        row_stores += text("  *place.address<", type, ">(", code_.inputs.size() + i, ") = encode<",
                           type, ">(", name(code_.outputs[i].value), ");\n");
      } else {
        output_fields += text("  Vector<", type, ", LANES> y", i, ";\n");
      }
    }
    return text("struct Row {\n", row_fields, "};\nstruct Outputs {\n", output_fields, "};\n",
                function("store_row(const Row& row, const Place& place)", row_stores));
  }

  std::string begin(int pass) const {
    std::string body;
    for (int id = 0; id < count(); ++id) {
      if (is_total_of(id, pass)) {
        body += text("  ", name(id), " = ", combiner(id), "::identity();\n");
      } else if (!is_per_element(id) && levels_[id].depth == pass &&
                 !reduces_row(code_.instructions[id].op)) {
        body += text("  ", name(id), " = ", expression(id), ";\n");
      }
    }
    return function(
        text("begin(Pass<", pass, ">, Row& row, const RowInputs& in, const Operands& operands)"),
        body);
  }

  bool is_output_of(std::size_t output, int pass) const {
    return rows_.outputs[output] != Extent::row &&
           levels_[code_.outputs[output].value].depth == pass;
  }

  /// It repeats all that earlier passes computed. The compiler drops what is unused, and shares
  /// with those passes what it still has.
  std::string compute(int pass) const {
    std::string before;
    std::string body;
    std::string after;
    for (int id = 0; id < count(); ++id) {
      const Instruction& instruction = code_.instructions[id];
      if (is_total_of(id, pass)) {
        before += text("  ", instruction.dtype, " terms", id, "[LANES];\n");
        body += text("    terms", id, "[lane] = ", name(instruction.args[0]), ";\n");
        after +=
            text("  fold_into<", combiner(id), ">(", name(id), ", terms", id, ", is_inside);\n");
      } else if (is_per_element(id) && levels_[id].depth <= pass) {
        body += text("    const ", compute_type(instruction.dtype), " v", id, " = ", expression(id),
                     ";\n");
      }
    }
    for (std::size_t i = 0; i < code_.outputs.size(); ++i) {
      if (!is_output_of(i, pass)) continue;
      body += text("    out.y", i, ".lanes[lane] = encode<", type_name(stored_type(i)), ">(",
                   name(code_.outputs[i].value), ");\n");
    }
    return function(
        text("compute(Pass<", pass,
             ">, Row& row, Outputs& out, const Inputs& in, Index column, bool is_inside)"),
        text(before, "#pragma unroll\n  for (int lane = 0; lane < LANES; ++lane) {\n", body,
             "  }\n", after));
  }

  std::string outputs(int pass) const {
    std::string stores;
    std::string sums;
    for (std::size_t i = 0; i < code_.outputs.size(); ++i) {
      if (!is_output_of(i, pass)) continue;
      const std::size_t operand = code_.inputs.size() + i;
      if (rows_.outputs[i] == Extent::column) {
        sums += text("  visit(&Outputs::y", i, ", ", operand, ");\n");
      } else {
        stores += transfer("store", text("out.y", i), operand);
      }
    }
    return text(function(text("store_outputs(Pass<", pass,
                              ">, const Outputs& out, const Place& place, Index column)"),
                         stores),
                "template <class Visit>\n",
                function(text("for_each_column_sum(Pass<", pass, ">, Visit visit)"), sums));
  }

  std::string totals(int pass) const {
    std::string published;
    std::string collected;
    for (int id = 0; id < count(); ++id) {
      if (!is_total_of(id, pass)) continue;
      const std::string call = text('<', combiner(id), ", ", id, ">(", name(id), ", parity);\n");
      published += "  publish" + call;
      collected += "  collect" + call;
    }
    return function(text("share_totals(Pass<", pass, ">, Row& row, int parity)"),
                    published.empty() ? "" : text(published, "  wait_for_team();\n", collected));
  }

  const RowVariant& variant_;
  const RowProgram& rows_;
  Code code_;
  std::vector<Level> levels_;
};

}  // namespace

KernelKey RowVariant::key() const {
  KernelKey key{reinterpret_cast<std::intptr_t>(&embedded::map_rows),
                reinterpret_cast<std::intptr_t>(rows)};
  for (const int field : {walk.rank, walk.lanes, walk.is_wide ? 1 : 0, teams.team, teams.vectors,
                          teams.block, teams.resident_blocks, teams.holds_row ? 1 : 0}) {
    key.push_back(field);
  }
  for (const Access access : accesses) key.push_back(static_cast<int>(access));
  for (const bool flag : is_shared) key.push_back(flag ? 1 : 0);
  return key;
}

std::string RowVariant::source() const { return RowSource(*this).all(); }

}  // namespace plait::detail::cuda
