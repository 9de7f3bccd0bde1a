// Packing permutes the bits of each row. The permutation is worked out once for each coding.

#include <map>
#include <mutex>

#include "backends/cpu/packed/simd_pack.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "platform/fork.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

using std::int64_t;
using std::uint32_t;

/// The least number of bytes that is worth waking a thread to pack.
constexpr int64_t least_packed_bytes = 1 << 15;

/// The fewest blocks that are whole words and fill whole cells, or else a whole row.
int64_t period_of(const BlockCoding& coding, const TileLayout& layout, int64_t row_blocks) {
  const WeightFormat& format = *coding.format;
  const auto is_whole = [&](int64_t blocks) {
    return blocks * coding.bytes % 4 == 0 && blocks * format.block % slice_terms == 0 &&
           std::ranges::all_of(all_block_parts, [&](BlockPart part) {
             return blocks * format.block / format.span(part) * layout.sections[part].width % 8 ==
                    0;
           });
  };
  int64_t blocks = 1;
  while (blocks < row_blocks && !is_whole(blocks)) ++blocks;
  return blocks;
}

uint32_t low_bits(int count) { return ~0U >> (32 - count); }

/// Adds the bits of a field that belong at `place`. The field starts at bit `source` of the period.
void add_move(const StoredField& field, int64_t source, const BitPlace& place,
              std::vector<BitMove>& moves) {
  const int low = std::max(field.to_bit, place.from_bit);
  const int high = std::min(field.to_bit + field.bits, place.from_bit + place.bits);
  if (low >= high) return;
  const int64_t from = source + low - field.to_bit;
  const int to = place.shift + low - place.from_bit;
  const BitMove move{static_cast<uint32_t>(from / 32), static_cast<uint32_t>(to - from) % 32,
                     low_bits(high - low) << to};
  const auto twin = std::ranges::find_if(moves, [&](const BitMove& other) {
    return other.word == move.word && other.rotation == move.rotation;
  });
  if (twin == moves.end()) return moves.push_back(move);
  twin->mask |= move.mask;
}

PackPlan::Part plan_part(const BlockCoding& coding, BlockPart part, const Section& section,
                         int64_t blocks) {
  const int64_t per_block = coding.format->block / coding.format->span(part);
  PackPlan::Part plan{std::vector<PackPlan::Cell>(section.cells_for(blocks * per_block)), {}};
  std::vector<std::vector<BitMove>> moves(plan.cells.size());
  for (int64_t i = 0; i < blocks * per_block; ++i) {
    const int64_t number = i % per_block;
    for (const BitPlace& place : section.places_of(i)) {
      if (place.bits == 0) continue;
      plan.cells[place.cell].flips |= (coding.flips[part] >> place.from_bit & low_bits(place.bits))
                                      << place.shift;
      for (const StoredField& field : coding.fields[part]) {
        if (!field.covers(number)) continue;
        const int64_t byte = i / per_block * coding.bytes + field.byte_of(number);
        add_move(field, 8 * byte + field.shift_of(number), place, moves[place.cell]);
      }
    }
  }
  for (std::size_t cell = 0; cell < moves.size(); ++cell) {
    plan.cells[cell].moves = static_cast<uint32_t>(moves[cell].size());
    plan.moves.insert(plan.moves.end(), moves[cell].begin(), moves[cell].end());
  }
  return plan;
}

const PackPlan& plan_for(const BlockCoding& coding, const TileLayout& layout, int64_t blocks) {
  // Like the codings, plans are few and never destroyed.
  static auto& plans = *new std::map<std::pair<const BlockCoding*, int64_t>, PackPlan>();
  static std::mutex& mutex = []() -> std::mutex& {
    auto& made = *new std::mutex();
    hold_across_fork(made);
    return made;
  }();
  const std::scoped_lock lock(mutex);
  if (const auto known = plans.find({&coding, blocks}); known != plans.end()) return known->second;
  PackPlan plan{ceil_div(blocks * coding.bytes, 4), {}};
  for (const BlockPart part : all_block_parts) {
    if (coding.format->has(part))
      plan.parts[part] = plan_part(coding, part, layout.sections[part], blocks);
  }
  return plans[{&coding, blocks}] = std::move(plan);
}

}  // namespace

void CpuBackend::pack_weight(const PackWeight& pack, const Array& blocks, const Array& words) {
  const PackedShape& shape = pack.shape;
  const TileLayout layout(shape);
  const int64_t row_blocks = shape.in / shape.format->block;
  const int64_t row_bytes = row_blocks * pack.coding->bytes;
  const PackPlan& plan =
      plan_for(*pack.coding, layout, period_of(*pack.coding, layout, row_blocks));
  const PackKernel kernel = pack_kernel();
  const int64_t grain = ceil_div(least_packed_bytes, tile_rows * row_bytes);
  parallel_ranges(shape.experts * layout.tiles_per_expert, grain, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t expert = tile / layout.tiles_per_expert;
      const int64_t row = tile % layout.tiles_per_expert * tile_rows;
      kernel(plan, layout, blocks.data() + (expert * shape.out + row) * row_bytes,
             std::min(tile_rows, shape.out - row), row_bytes, tile, words.data());
    }
  });
}

}  // namespace plait::detail::cpu
