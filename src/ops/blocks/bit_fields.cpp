// Moving bits between a block's bytes and its numbers. Either direction cuts the source into
// `BitSpan`s, and joins those that meet in one entry of the result. A field's runs are short, so
// the work is done on transposes [entries, blocks], which gives the CPU long loops.

#include <set>
#include <utility>

#include "ops/blocks/map_builder.hpp"
#include "ops/blocks/parts.hpp"
#include "plait/manipulation.hpp"
#include "primitives/packed.hpp"

namespace plait::detail {
namespace {

constexpr const char* fields_name = "astype";

/// Moves `bits` bits of a number from bit `from` to bit `to`, and flips some on the way.
struct BitMove {
  Value operator()(const Value& source) const {
    Value moved = convert(source, uint32);
    if (from > 0) moved = moved >> from;
    if (from + bits < 8 * source.dtype().itemsize()) moved = moved & mask();
    if (flips != 0) moved = moved ^ flips;
    return to > 0 ? moved << to : moved;
  }
  int mask() const { return (1 << bits) - 1; }

  int from;
  int bits;
  int to;
  int flips;
};

/// Bits for some neighbouring entries of each block of a result, from `first` on.
struct BitSpan {
  std::int64_t end() const { return first + source.shape(0); }

  /// Unsigned integers [entries, blocks].
  Tensor source;
  std::int64_t first;
  BitMove move;
};

/// A span whose bytes are in their final form.
BitSpan whole_bytes(const Tensor& source, std::int64_t first) {
  return {source, first, {0, 8, 0, 0}};
}

/// The entries from `begin` to `end`, which each span covers wholly or not at all.
Tensor merge_spans(const std::vector<BitSpan>& spans, std::int64_t begin, std::int64_t end,
                   DType dtype) {
  MapBuilder map(fields_name);
  Value merged;
  Tensor unchanged;
  for (const BitSpan& span : spans) {
    if (span.first > begin || span.end() < end) continue;
    const Tensor source = narrow(span.source, 0, begin - span.first, end - begin);
    const bool is_alone = !merged.defined() && source.dtype() == dtype;
    unchanged = is_alone && span.move.bits == 8 && span.move.flips == 0 && dtype == uint8
                    ? source
                    : Tensor();
    const Value moved = span.move(map.input(source));
    merged = merged.defined() ? merged | moved : moved;
  }
  if (unchanged.defined()) return unchanged;
  if (merged.defined()) return map.run({cast(merged, dtype)})[0];
  const Tensor& any = spans[0].source;
  return broadcast_zeros({end - begin, any.shape(1)}, dtype, any.device());
}

/// [length, blocks] of the unsigned `dtype`.
Tensor join_spans(const std::vector<BitSpan>& spans, std::int64_t length, DType dtype) {
  std::set<std::int64_t> edges{length};
  for (const BitSpan& span : spans) edges.insert({span.first, span.end()});
  edges.erase(0);
  Tensors pieces;
  std::int64_t begin = 0;
  for (const std::int64_t end : edges)
    pieces.push_back(merge_spans(spans, std::exchange(begin, end), end, dtype));
  return pieces.size() == 1 ? pieces[0] : concat(pieces);
}

/// A field as `tiles` of `run` bytes that are full, and then runs whose shift is constant.
struct FieldTiles {
  explicit FieldTiles(const StoredField& field)
      : run(field.per_byte() == 1 ? field.count : field.run),
        tiles(field.per_byte() == 1 ? 0 : field.count / run / field.per_byte()),
        numbers(tiles * field.per_byte() * run) {}

  std::int64_t run;
  std::int64_t tiles;
  /// How many the full tiles hold.
  std::int64_t numbers;
};

void add_numbers_of(const StoredField& field, const Tensor& bytes, int flips,
                    std::vector<BitSpan>& spans) {
  const auto [run, tiles, numbers] = FieldTiles(field);
  const std::int64_t blocks = bytes.shape(1);
  if (tiles > 0) {
    const int end = field.shift + field.per_byte() * field.bits;
    const Tensor shifts = arange(field.shift, end, field.bits, {uint32, bytes.device()});
    MapBuilder map(fields_name);
    const Value byte = map.input(
        narrow(bytes, 0, field.byte, tiles * run).contiguous().reshape({tiles, 1, run, blocks}));
    const Value shifted = convert(byte, uint32) >> map.input(expand_dims(shifts, {1, 2}));
    const Value moved = BitMove{0, field.bits, field.to_bit % 8, flips}(shifted);
    // Bits that would cross into the next byte are moved when the spans are joined.
    const bool fits = field.to_bit + field.bits <= 8;
    const Tensor read =
        map.run({cast(fits ? moved : shifted, uint8)})[0].reshape({numbers, blocks});
    spans.push_back(fits ? whole_bytes(read, field.first)
                         : BitSpan{read, field.first, {0, field.bits, field.to_bit, flips}});
  }
  for (std::int64_t number = field.first + numbers; field.covers(number); number += run) {
    spans.push_back({narrow(bytes, 0, field.byte_of(number), run),
                     number,
                     {field.shift_of(number), field.bits, field.to_bit, flips}});
  }
}

void add_bytes_of(const StoredField& field, const Tensor& stored, int flips,
                  std::vector<BitSpan>& spans) {
  const auto [run, tiles, numbers] = FieldTiles(field);
  const std::int64_t blocks = stored.shape(1);
  if (tiles > 0) {
    const Tensor runs = narrow(stored, 0, field.first, numbers)
                            .contiguous()
                            .reshape({tiles, field.per_byte(), run, blocks});
    MapBuilder map(fields_name);
    Value byte;
    for (int slot = 0; slot < field.per_byte(); ++slot) {
      const BitMove move{field.to_bit, field.bits, field.shift + slot * field.bits, flips};
      const Value moved = move(map.input(narrow(runs, 1, slot, 1)));
      byte = slot == 0 ? moved : byte | moved;
    }
    spans.push_back(
        whole_bytes(map.run({cast(byte, uint8)})[0].reshape({tiles * run, blocks}), field.byte));
  }
  for (std::int64_t number = field.first + numbers; field.covers(number); number += run) {
    spans.push_back({narrow(stored, 0, number, run),
                     field.byte_of(number),
                     {field.to_bit, field.bits, field.shift_of(number), flips}});
  }
}

/// The flips of a part that fall in one of its fields, from the field's lowest bit.
int flips_in(const StoredField& field, std::uint32_t flips) {
  return static_cast<int>(flips >> field.to_bit & ((1U << field.bits) - 1));
}

DType unsigned_type(const NumberFormat& numbers) {
  return numbers.bits <= 8 ? uint8 : numbers.bits == 16 ? uint16 : uint32;
}

}  // namespace

BlockParts read_parts(const Tensor& bytes, const BlockCoding& coding) {
  const WeightFormat& format = *coding.format;
  const Tensor blocks = bytes.flatten(0, -2).T();
  BlockParts parts;
  for (const BlockPart part : all_block_parts) {
    if (!format.has(part)) continue;
    std::vector<BitSpan> spans;
    for (const StoredField& field : coding.fields[part])
      add_numbers_of(field, blocks, flips_in(field, coding.flips[part]), spans);
    const std::int64_t count = format.block / format.span(part);
    const Tensor bits = join_spans(spans, count, unsigned_type(format.parts[part]));
    parts[part] = bitcast(bits.T(), part_dtype(format.parts[part]))
                      .reshape(joined(sublist(bytes.shape(), 0, -2), {bytes.shape(-2) * count}));
  }
  return parts;
}

Tensor write_parts(const BlockParts& parts, const BlockCoding& coding) {
  const WeightFormat& format = *coding.format;
  const Tensor& scales = parts[part_scale];
  std::vector<BitSpan> spans;
  for (const BlockPart part : all_block_parts) {
    if (!format.has(part)) continue;
    const Tensor stored = bitcast(parts[part], unsigned_type(format.parts[part]))
                              .reshape({scales.size(), format.block / format.span(part)})
                              .T();
    for (const StoredField& field : coding.fields[part])
      add_bytes_of(field, stored, flips_in(field, coding.flips[part]), spans);
  }
  return join_spans(spans, coding.bytes, uint8)
      .T()
      .contiguous()
      .reshape(joined(scales.shape(), {coding.bytes}));
}

}  // namespace plait::detail
