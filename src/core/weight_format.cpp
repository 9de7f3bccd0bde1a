#include "core/weight_format.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <mutex>

#include "platform/errors.hpp"
#include "platform/fork.hpp"

namespace plait::detail {
namespace {

constexpr std::int64_t largest_block = 1 << 24;
constexpr PerPart<const char*> part_names{"codes", "scale", "minimum", "group_scales",
                                          "group_minimums"};

/// A program has few formats, so a search is fast enough.
template <class T>
const T& interned(const T& value) {
  static auto& known = *new std::deque<T>();
  static std::mutex& mutex = []() -> std::mutex& {
    auto& made = *new std::mutex();
    hold_across_fork(made);
    return made;
  }();
  const std::scoped_lock lock(mutex);
  const auto match = std::ranges::find(known, value);
  return match != known.end() ? *match : known.emplace_back(value);
}

/// The fewest and the most bits that an encoding takes.
std::pair<int, int> widths_of(Encoding encoding) {
  switch (encoding) {
    case Encoding::table:
      return {1, 4};
    case Encoding::float8_e4m3fn:
    case Encoding::float8_e5m2:
      return {8, 8};
    case Encoding::float16:
    case Encoding::bfloat16:
      return {16, 16};
    case Encoding::float32:
      return {32, 32};
    default:
      return {1, 8};
  }
}

/// Checks one part of a layout, and adds it to a format and a coding.
class PartChecker {
 public:
  PartChecker(BlockPart part, WeightFormat& format, BlockCoding& coding, const char* function)
      : part_(part),
        format_(format),
        coding_(coding),
        function_(function),
        count_(static_cast<int>(format.block / format.span(part))) {}

  void add(const BlockNumbers& numbers) {
    if (numbers.fields.empty()) return;
    for (const BitField& field : numbers.fields) add(field);
    const int bits = bits_between(0, count_);
    const auto [fewest, most] = widths_of(numbers.encoding);
    if (bits < fewest || bits > most) refuse("its encoding does not take ", bits, " bits");
    if (bits > 8 && part_ != part_scale && part_ != part_minimum) refuse("it has over 8 bits");
    if (numbers.encoding == Encoding::table && part_ != part_codes)
      refuse("only codes can use the table");
    const bool is_power = numbers.encoding == Encoding::power_of_two;
    if (numbers.offset != 0 && !is_power && numbers.encoding != Encoding::unsigned_integer)
      refuse("its encoding takes no offset");
    if (is_power && (numbers.offset > 149 || (1 << bits) - 1 - numbers.offset > 128))
      refuse("its powers of two are beyond float32");
    format_.parts[part_] = {bits, numbers.encoding, numbers.offset};
    if (numbers.encoding != Encoding::signed_integer) return;
    format_.parts[part_] = {bits, Encoding::unsigned_integer, 1 << (bits - 1)};
    coding_.flips[part_] = 1U << (bits - 1);
  }

 private:
  template <class... Causes>
  [[noreturn]] void refuse(const Causes&... causes) const {
    fail<ValueError>(function_, "the layout's ", part_names[part_], " is wrong: ", causes...);
  }

  void add(const BitField& field) {
    const bool is_wide = (field.bits == 16 || field.bits == 32) && count_ == 1 && field.shift == 0;
    if (!is_wide && (field.bits < 1 || field.shift < 0 || field.bits > 8 - field.shift))
      refuse("a field has ", field.bits, " bits from bit ", field.shift, " of a byte on");
    if (field.first < 0 || field.first >= count_ || field.count < 0 ||
        field.count > count_ - field.first)
      refuse("a field has numbers beyond the ", count_, " that there are");
    const int count = field.count > 0 ? field.count : count_ - field.first;
    if (field.run < 1 || count % field.run != 0)
      refuse("a run of ", field.run, " does not divide a field's ", count, " numbers");
    for (int low = 0; low < field.bits; low += 8) {
      StoredField stored{field.byte,
                         std::min(field.bits, 8),
                         field.run,
                         field.shift,
                         field.first,
                         count,
                         bits_between(field.first, field.first + count)};
      if (field.byte < 0 || stored.byte_of(field.first + count - 1) + low / 8 >= coding_.bytes)
        refuse("a field lies outside the block's ", coding_.bytes, " bytes");
      if (stored.to_bit + stored.bits > 32) refuse("a number has over 32 bits");
      stored.byte += low / 8;
      coding_.fields[part_].push_back(stored);
    }
  }

  /// The bits that the fields so far give each number of a range, which must all have as many.
  int bits_between(int begin, int end) const {
    const auto bits_of = [&](int number) {
      int bits = 0;
      for (const StoredField& field : coding_.fields[part_])
        bits += field.covers(number) ? field.bits : 0;
      return bits;
    };
    for (const StoredField& field : coding_.fields[part_]) {
      for (const int edge : {field.first, field.first + field.count}) {
        if (edge > begin && edge < end && bits_of(edge) != bits_of(begin))
          refuse("its numbers ", begin, " and ", edge, " differ in width");
      }
    }
    return bits_of(begin);
  }

  BlockPart part_;
  WeightFormat& format_;
  BlockCoding& coding_;
  const char* function_;
  int count_;
};

}  // namespace

bool WeightFormat::is_packable() const {
  using enum Encoding;
  const auto is = [&](BlockPart part, std::initializer_list<Encoding> encodings) {
    const auto [bits, encoding, offset] = parts[part];
    const bool is_small = encoding != unsigned_integer ||
                          (offset <= 128 && (std::int64_t{1} << bits) - offset <= 256);
    return bits == 0 || (is_small && std::ranges::count(encodings, encoding) > 0);
  };
  const NumberFormat& codes = parts[part_codes];
  const NumberFormat& scale = parts[part_scale];
  const bool has_integer_codes = is(part_codes, {unsigned_integer}) && codes.bits != 7;
  const bool has_other_codes = is(part_codes, {float8_e4m3fn, float8_e5m2}) ||
                               (codes.encoding == Encoding::table && codes.bits == 4);
  return group % 16 == 0 && (has_integer_codes || (has_other_codes && !has(part_minimum))) &&
         is(part_scale, {float16, bfloat16, float32, power_of_two}) && scale.bits >= 8 &&
         is(part_minimum, {float16, bfloat16, float32, unsigned_integer}) &&
         is(part_group_scales, {unsigned_integer, float8_e4m3fn}) &&
         is(part_group_minimums, {unsigned_integer});
}

const BlockCoding& BlockCoding::of(const BlockLayout& layout, std::int64_t size, std::int64_t bytes,
                                   const char* function) {
  const auto refuse = [&](const auto&... causes) { fail<ValueError>(function, causes...); };
  if (size > largest_block || bytes > 4 * largest_block)
    refuse("a block with a layout has at most ", largest_block, " elements");
  if (layout.codes.fields.empty() || layout.scale.fields.empty())
    refuse("a layout needs codes and a scale");
  if (!layout.group_minimums.fields.empty() && layout.minimum.fields.empty())
    refuse("a layout's group_minimums need a minimum");
  if (layout.group < 0 || (layout.group > 0 && size % layout.group != 0))
    refuse("a group of ", layout.group, " does not divide a block of ", size);
  if (!std::ranges::all_of(layout.table, [](float value) { return std::isfinite(value); }))
    refuse("a layout's table must be finite");

  const bool has_groups = layout.group > 0 && !(layout.group_scales.fields.empty() &&
                                                layout.group_minimums.fields.empty());
  WeightFormat format{size, has_groups ? layout.group : size};
  if (!layout.minimum.fields.empty()) format.minimum_rule = layout.minimum_rule;
  if (layout.codes.encoding == Encoding::table) format.table = layout.table;
  BlockCoding coding{.bytes = bytes};
  const PerPart<const BlockNumbers*> numbers{&layout.codes, &layout.scale, &layout.minimum,
                                             &layout.group_scales, &layout.group_minimums};
  for (const BlockPart part : all_block_parts)
    PartChecker(part, format, coding, function).add(*numbers[part]);
  coding.format = &interned(format);
  return interned(coding);
}

const BlockCoding& BlockCoding::plain(const WeightFormat& format) {
  BlockCoding coding{&interned(format)};
  for (const BlockPart part : all_block_parts) {
    const int count = static_cast<int>(format.block / format.span(part));
    const int bits = format.parts[part].bits;
    for (int low = 0; low < bits; low += 8) {
      coding.fields[part].push_back(
          {static_cast<int>(coding.bytes), std::min(bits, 8), count, 0, 0, count, low});
      coding.bytes += count;
    }
  }
  return interned(coding);
}

std::uint32_t BlockCoding::read(const std::uint8_t* block, BlockPart part,
                                std::int64_t number) const {
  std::uint32_t bits = 0;
  for (const StoredField& field : fields[part]) {
    if (!field.covers(number)) continue;
    const std::uint32_t byte = block[field.byte_of(number)];
    bits |= (byte >> field.shift_of(number) & ((1U << field.bits) - 1)) << field.to_bit;
  }
  return bits ^ flips[part];
}

}  // namespace plait::detail
