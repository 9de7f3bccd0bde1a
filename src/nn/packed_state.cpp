// A `PackedWeight` as tensors that do not depend on its device's layout.

#include <bit>
#include <limits>

#include "nn/checks.hpp"
#include "nn/compressed_weight.hpp"
#include "plait/extend.hpp"
#include "plait/manipulation.hpp"

namespace plait::detail {
namespace {

using PackedState = std::map<std::string, Tensor>;

constexpr const char* state_name = "from_state_dict";

/// The entry "layout", as `int32`: the weight's columns, the block's and the group's sizes, the
/// minimum's rule and the table's bits; then for each part its encoding, its offset, its number of
/// fields, and those as `BitField` has them.
Tensor describe_layout(const Compression& compression) {
  const BlockCoding& coding = *compression.coding;
  const WeightFormat& format = *coding.format;
  std::vector<std::int32_t> numbers;
  const auto add = [&](auto... each) { (numbers.push_back(static_cast<std::int32_t>(each)), ...); };
  add(compression.outer_shape.back(), format.block, format.group, format.minimum_rule);
  for (const float value : format.table) add(std::bit_cast<std::int32_t>(value));
  for (const BlockPart part : all_block_parts) {
    const bool is_signed = coding.flips[part] != 0;
    add(is_signed ? Encoding::signed_integer : format.parts[part].encoding,
        is_signed ? 0 : format.parts[part].offset, coding.fields[part].size());
    for (const StoredField& field : coding.fields[part])
      add(field.byte, field.bits, field.run, field.shift, field.first, field.count);
  }
  return asarray(numbers);
}

/// The inverse of `describe_layout`.
class DescribedLayout {
 public:
  explicit DescribedLayout(const Tensor& description)
      : numbers_(description.to_vector<std::int32_t>()) {
    in = next(1);
    block_size = next(1);
    layout.group = next();
    layout.minimum_rule = next_up_to(MinimumRule::zero_point);
    for (float& value : layout.table) value = std::bit_cast<float>(next());
    for (BlockNumbers* part : {&layout.codes, &layout.scale, &layout.minimum, &layout.group_scales,
                               &layout.group_minimums}) {
      part->encoding = next_up_to(Encoding::float32);
      part->offset = next();
      for (int count = next(0); count > 0; --count)
        part->fields.push_back({next(), next(), next(), next(), next(), next()});
    }
  }

  std::int64_t in;
  std::int64_t block_size;
  BlockLayout layout;

 private:
  int next(int least = std::numeric_limits<int>::min(),
           int most = std::numeric_limits<int>::max()) {
    if (read_ == numbers_.size() || numbers_[read_] < least || numbers_[read_] > most)
      fail<ValueError>(state_name, "the layout is damaged at its number ", read_);
    return numbers_[read_++];
  }
  template <class Enumeration>
  Enumeration next_up_to(Enumeration last) {
    return static_cast<Enumeration>(next(0, static_cast<int>(last)));
  }

  std::vector<std::int32_t> numbers_;
  std::size_t read_ = 0;
};

PackedState state_of(const CompressedWeight& weight) {
  const Compression& compression = weight.compression;
  Tensor bytes = compression.is_packed ? weight.unpacked().data : weight.data.copy();
  if (compression.outer_shape.size() == 2) bytes = squeeze(bytes, 0);
  if (compression.dtype) return {{"weight", from_blocks(bytes, *compression.dtype)}};
  PackedState state{{"blocks", bytes}, {"layout", describe_layout(compression)}};
  if (weight.columns) state["columns"] = weight.columns->copy();
  return state;
}

const Tensor& entry_of(const PackedState& state, const char* name) {
  const auto found = state.find(name);
  if (found == state.end()) fail<ValueError>(state_name, "the state has no \"", name, '"');
  return found->second;
}

nn::PackedWeight from_described_blocks(const PackedState& state) {
  const Tensor& bytes = entry_of(state, "blocks");
  const DescribedLayout described(entry_of(state, "layout"));
  if (bytes.dtype() != uint8 || (bytes.ndim() != 3 && bytes.ndim() != 4) || bytes.size() == 0)
    fail<ValueError>(state_name, "the blocks cannot be ", bytes.dtype(), ' ', bytes.shape());
  const BlockCoding& coding =
      BlockCoding::of(described.layout, described.block_size, bytes.shape(-1), state_name);
  const std::int64_t stored = bytes.shape(-2) * described.block_size;
  std::optional<Tensor> columns;
  if (state.contains("columns") || stored != described.in) {
    columns = entry_of(state, "columns").astype(int64, {.device = bytes.device()});
    if (columns->shape() != Shape{1, stored})
      require_shape(columns, {bytes.ndim() == 4 ? bytes.shape(0) : 1, stored}, "columns",
                    state_name);
  }
  const Shape shape = joined(sublist(bytes.shape(), 0, -2), {described.in});
  return PackedAccess::wrap(
      CompressedWeight::of(shape, bytes, coding, state_name, columns).stored());
}

}  // namespace
}  // namespace plait::detail

namespace plait::nn {

std::map<std::string, Tensor> PackedWeight::state_dict() const {
  using namespace detail;
  return PackedAccess::visit(
      *this, "state_dict",
      Overloaded{
          [](const Tensor& dense) { return PackedState{{"weight", dense.copy()}}; },
          [](const sparse::Sparse24& pruned) {
            return PackedState{{"values", pruned.values().copy()},
                               {"metadata", pruned.metadata().copy()}};
          },
          [](const CompressedWeight& weight) { return state_of(weight); },
      });
}

PackedWeight PackedWeight::from_state_dict(const std::map<std::string, Tensor>& state) {
  using namespace detail;
  if (state.contains("weight")) return pack(state.at("weight"));
  if (!state.contains("values")) return from_described_blocks(state);
  const Tensor& values = state.at("values");
  return pack(sparse::Sparse24(values, entry_of(state, "metadata"),
                               {values.shape(0), 2 * values.shape(-1)}));
}

}  // namespace plait::nn
