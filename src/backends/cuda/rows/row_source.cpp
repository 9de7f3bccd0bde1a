// Generates the `Program` of `map_rows.cuh` from a row program.

#include "backends/cuda/rows/row_source.hpp"

#include "backends/cuda/codegen/spelling.hpp"
#include "ir/lower.hpp"

namespace plait::detail::cuda {
namespace {

std::string function(std::string_view head, std::string_view body) {
  return text("static void ", head, " {\n", body, "}\n");
}

class RowSource {
 public:
  RowSource(const RowProgram& rows, const Accesses& accesses,
            const SmallVector<bool, 16>& is_shared)
      : rows_(rows),
        accesses_(accesses),
        is_shared_(is_shared),
        // A plain copy is lowered to move bits, but its column sums need the numbers.
        code_(lower(*rows_.program,
                    rows_.program->is_identity() ? OutputUse::consumed : OutputUse::stored)),
        levels_(levels_of(code_, rows_.inputs)) {}

  std::string all() const {
    const auto operands = std::ssize(accesses_);
    std::string source =
        text(constant("OPERANDS", operands), constant("PASSES", rows_.depth() + 1),
             constant("SUMS_COLUMNS", rows_.has_column_sums() ? 1 : 0), inputs(), values());
    for (int pass = 0; pass <= rows_.depth(); ++pass) {
      source += begin(pass) + compute(pass) + outputs(pass) + totals(pass);
    }
    return struct_source(text("Program : RowGroup<Index, ", operands, ", ", code_.scalar_count,
                              ", LANES, GROUP_SIZE, THREADS>"),
                         source);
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
    return text(code_.instructions[id].op == Op::row_sum ? "Sum<" : "Max<",
                code_.instructions[id].dtype, '>');
  }

  /// The call of `load_at` or `store_at` for one operand.
  std::string transfer(const char* verb, const std::string& vector, std::size_t operand) const {
    return text("  ", verb, "_at<", access_name(accesses_[operand]), ", ", operand, ">(", vector,
                ", start, column);\n");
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
    std::string prefetches;
    for (std::size_t i = 0; i < code_.inputs.size(); ++i) {
      const std::string_view type = type_name(code_.inputs[i]);
      if (rows_.inputs[i] == Extent::row) {
        row_fields += text("  ", type, " x", i, ";\n");
        row_loads += text("  in.x", i, " = *start.address<", type, ">(", i, ");\n");
      } else if (rows_.inputs[i] == Extent::element) {
        element_fields += text("  Vector<", type, ", LANES> x", i, ";\n");
        (is_shared_[i] ? shared_loads : own_loads) += transfer("load", text("in.x", i), i);
        prefetches += text("  prefetch_at<", access_name(accesses_[i]), ", ", i, ", ", type,
                           ">(start, column);\n");
      }
    }
    return text(
        "struct Inputs {\n", element_fields, "};\nstruct RowInputs {\n", row_fields, "};\n",
        function("load_own(Inputs& in, const RowStart& start, Index column)", own_loads),
        function("load_shared(Inputs& in, const RowStart& start, Index column)", shared_loads),
        function("prefetch_own(const RowStart& start, Index column)", prefetches),
        function("load_row(RowInputs& in, const RowStart& start)", row_loads));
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
        row_stores += text("  *start.address<", type, ">(", code_.inputs.size() + i, ") = encode<",
                           type, ">(", name(code_.outputs[i].value), ");\n");
      } else {
        output_fields += text("  Vector<", type, ", LANES> y", i, ";\n");
      }
    }
    return text("struct Row {\n", row_fields, "};\nstruct Outputs {\n", output_fields, "};\n",
                function("store_row(const Row& row, const RowStart& start)", row_stores));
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
        text("begin(RowPass<", pass, ">, Row& row, const RowInputs& in, const Operands& operands)"),
        body);
  }

  bool is_output_of(std::size_t output, int pass) const {
    return rows_.outputs[output] != Extent::row &&
           levels_[code_.outputs[output].value].depth == pass;
  }

  /// Each pass repeats all that earlier ones computed. The compiler's dead code and common
  /// subexpression elimination remove what is unused or still in registers.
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
        text("compute(RowPass<", pass,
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
    return text(function(text("store_outputs(RowPass<", pass,
                              ">, const Outputs& out, const RowStart& start, Index column)"),
                         stores),
                "template <class Visit>\n",
                function(text("for_each_column_sum(RowPass<", pass, ">, Visit visit)"), sums));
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
    return function(text("share_totals(RowPass<", pass, ">, Row& row, int parity)"),
                    published.empty() ? "" : text(published, "  wait_for_group();\n", collected));
  }

  const RowProgram& rows_;
  const Accesses& accesses_;
  const SmallVector<bool, 16>& is_shared_;
  Code code_;
  std::vector<Level> levels_;
};

std::string row_program_member(const RowProgram* rows, const Accesses& accesses,
                               const SmallVector<bool, 16>& is_shared) {
  return RowSource(*rows, accesses, is_shared).all();
}

}  // namespace

KernelSpec RowVariant::spec() const {
  KernelSpec kernel("backends/cuda/rows/map_rows.cuh", "MapRowsKernel");
  add_to_config(kernel);
  return kernel;
}

void RowVariant::add_to_config(KernelSpec& kernel) const {
  kernel.with(walk).with("THREADS", groups.block).with("MIN_BLOCKS", groups.min_blocks);
  kernel.with("GROUP_SIZE", groups.group_size).with("VECTORS", groups.vectors);
  kernel.with("HOLDS_ROW", groups.holds_row);
  kernel.with_members<row_program_member>(rows, accesses, is_shared);
}

}  // namespace plait::detail::cuda
