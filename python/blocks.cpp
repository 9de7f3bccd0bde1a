// Block dtypes: GGUF's, and a user's own.

#include "binding.hpp"
#include "plait/extend.hpp"
#include "plait/quant.hpp"

namespace plait::python {
namespace {

// In the order of the enumerations.
constexpr std::array<std::string_view, 9> encoding_names{
    "unsigned_integer", "signed_integer", "table",    "power_of_two", "float8_e4m3fn",
    "float8_e5m2",      "float16",        "bfloat16", "float32"};
constexpr std::array<std::string_view, 3> rule_names{"subtracted", "added", "zero_point"};

/// The enumerator whose name, in the order of the enumeration, is `given`.
template <class Enumeration>
Enumeration from_name(std::string_view given, std::span<const std::string_view> names,
                      const std::string& what) {
  const auto found = std::ranges::find(names, given);
  if (found != names.end()) return static_cast<Enumeration>(found - names.begin());
  std::string message = what + " is \"" + std::string(given) + "\", but there are only";
  for (const std::string_view name : names) message += " " + std::string(name);
  throw ValueError(message);
}

void bind_layouts(nb::module_& m) {
  nb::class_<BitField>(m, "BitField", docstring(m, "BitField"))
      .def(nb::init<int, int, int, int, int, int>(), "byte"_a, "bits"_a = 8, "run"_a = 1,
           "shift"_a = 0, "first"_a = 0, "count"_a = 0)
      .def_ro("byte", &BitField::byte)
      .def_ro("bits", &BitField::bits)
      .def_ro("run", &BitField::run)
      .def_ro("shift", &BitField::shift)
      .def_ro("first", &BitField::first)
      .def_ro("count", &BitField::count);
  nb::class_<BlockNumbers>(m, "BlockNumbers", docstring(m, "BlockNumbers"))
      .def(
          "__init__",
          [](BlockNumbers* self, const std::vector<BitField>& fields, std::string_view name,
             int offset) {
            const auto encoding =
                from_name<Encoding>(name, encoding_names, "BlockNumbers: encoding");
            new (self) BlockNumbers{fields, encoding, offset};
          },
          "fields"_a, "encoding"_a = "unsigned_integer", "offset"_a = 0)
      .def_ro("fields", &BlockNumbers::fields)
      .def_ro("offset", &BlockNumbers::offset)
      .def_prop_ro("encoding", [](const BlockNumbers& self) {
        return encoding_names[static_cast<std::size_t>(self.encoding)];
      });
  using Numbers = const optional<BlockNumbers>&;
  nb::class_<BlockLayout>(m, "BlockLayout", docstring(m, "BlockLayout"))
      .def(
          "__init__",
          [](BlockLayout* self, const BlockNumbers& codes, const BlockNumbers& scale,
             Numbers minimum, int64_t group, Numbers group_scales, Numbers group_minimums,
             std::string_view rule, const optional<std::vector<float>>& table) {
            const BlockNumbers absent;
            BlockLayout layout{
                codes,
                scale,
                minimum.value_or(absent),
                group,
                group_scales.value_or(absent),
                group_minimums.value_or(absent),
                from_name<MinimumRule>(rule, rule_names, "BlockLayout: minimum_rule")};
            if (table && table->size() > layout.table.size())
              throw ValueError("BlockLayout: the table has at most 16 entries");
            if (table) std::ranges::copy(*table, layout.table.begin());
            new (self) BlockLayout(std::move(layout));
          },
          "codes"_a, "scale"_a, "minimum"_a = nb::none(), "group"_a = 0,
          "group_scales"_a = nb::none(), "group_minimums"_a = nb::none(),
          "minimum_rule"_a = "subtracted", "table"_a = nb::none())
      .def_ro("codes", &BlockLayout::codes)
      .def_ro("scale", &BlockLayout::scale)
      .def_ro("minimum", &BlockLayout::minimum)
      .def_ro("group", &BlockLayout::group)
      .def_ro("group_scales", &BlockLayout::group_scales)
      .def_ro("group_minimums", &BlockLayout::group_minimums)
      .def_prop_ro("minimum_rule",
                   [](const BlockLayout& self) {
                     return rule_names[static_cast<std::size_t>(self.minimum_rule)];
                   })
      .def_prop_ro("table", [](const BlockLayout& self) {
        return std::vector(self.table.begin(), self.table.end());
      });
}

}  // namespace

void bind_blocks(nb::module_& m) {
  const nb::module_ built_in = m.def_submodule("quant");
  for (auto id = static_cast<int>(quant::q4_0.id()); id <= static_cast<int>(quant::mxfp4.id());
       ++id) {
    const DType dtype(static_cast<DType::Id>(id));
    built_in.attr(std::string(dtype.name()).c_str()) =
        nb::cast(shared(dtype), nb::rv_policy::reference);
  }
  def(m, "to_blocks", to_blocks, "x"_a);
  def(m, "from_blocks", from_blocks, "bytes"_a, "dtype"_a);
  bind_layouts(m);
  m.def(
      "register_dtype",
      [](const std::string& name, int64_t block_size, int64_t block_bytes,
         const optional<UnaryFunction>& encode, const optional<UnaryFunction>& decode,
         const optional<BlockLayout>& layout) {
        return shared(register_dtype({name, block_size, block_bytes, encode.value_or(nullptr),
                                      decode.value_or(nullptr), layout}));
      },
      "name"_a, "block_size"_a, "block_bytes"_a, "encode"_a = nb::none(), "decode"_a = nb::none(),
      "layout"_a = nb::none(), nb::rv_policy::reference, docstring(m, "register_dtype"));
}

}  // namespace plait::python
