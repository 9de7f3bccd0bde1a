// Moves a weight's numbers into the layout of `layout_params.hpp`, and out of it. `Config` has
// `layout()`.

#pragma once

#include "backends/cuda/codegen/fault.cuh"
#include "backends/cuda/packed/chunk.cuh"
#include "backends/cuda/packed/pack_params.hpp"

namespace plait::kernels {

// Each warp packs one panel. `Config` also has BLOCK and BLOCK_BYTES, and `read(block, part,
// number)`, which gives one number of a stored block.
template <class Config>
struct PackKernel : DefaultLaunchBounds {
  using Params = PackParams;

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    constexpr PackedLayout layout = Config::layout();
    const PackedStrips& weight = params.to;
    const uint32 number = block.x * (THREADS / 32) + threadIdx.x / 32;
    wait_for_earlier_kernels();
    if (number >= params.panels) return;
    const uint32 strip = number / weight.panels, panel = number % weight.panels;
    Panel own{{},
              panel * panel_columns,
              uint32(weight.in),
              weight.data + strip * weight.strip_bytes + int64(panel) * layout.panel_bytes()};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row =
          strip % weight.strips * strip_rows + ChunkCodes<Config>::row(threadIdx.x % 32, i);
      own.rows[i] =
          params.blocks + (int64(strip / weight.strips) * weight.out + min(row, weight.out - 1)) *
                              (weight.in / Config::BLOCK) * Config::BLOCK_BYTES;
    }
    own.pack_header();
#pragma unroll
    for (int first = 0; first < panel_columns; first += chunk_columns) own.pack_chunk(first);
  }

 private:
  struct Panel {
    const uint8* block_at(int row, uint32 column) const {
      // Where a panel is whole blocks, the second term is a constant.
      if (panel_columns % Config::BLOCK == 0) {
        return rows[row] + uint64(first_column / Config::BLOCK) * Config::BLOCK_BYTES +
               column / Config::BLOCK * Config::BLOCK_BYTES;
      }
      return rows[row] + uint64((first_column + column) / Config::BLOCK) * Config::BLOCK_BYTES;
    }

    template <int Part>
    uint32 read(int row, uint32 column) const {
      constexpr int span = Config::layout().parts[Part].span;
      return Config::read(block_at(row, column), Part,
                          (first_column + column) % Config::BLOCK / span);
    }

    template <int Part = part_scale>
    void pack_header() const {
      constexpr PartLayout part = Config::layout().parts[Part];
      if constexpr (part.bits > 0) {
#pragma unroll
        for (int first = 0; first < part.slots; first += 4) {
          const uint32 slot = first + threadIdx.x % 4;
          const uint32 column = slot == 0 ? 0 : slot * part.span - first_column % part.span;
          HeaderPair<Config, Part> pair = {};
          if (column < panel_columns && first_column + column < columns)
            pair = {{read<Part>(0, column), read<Part>(1, column)}};
          if (slot < part.slots) pair.store(to, slot, threadIdx.x % 32 / 4);
        }
      }
      if constexpr (Part + 1 < packed_parts) pack_header<Part + 1>();
    }

    void pack_chunk(int first) const {
      using Codes = ChunkCodes<Config>;
      constexpr PackedLayout layout = Config::layout();
      if (first_column + first >= columns) return;
      Codes own = {};
#pragma unroll
      for (int pair = 0; pair < Codes::PAIRS; ++pair) {
        if (Config::BLOCK % chunk_columns != 0 && first_column + first + pair / 4 * 16 >= columns)
          break;
        const uint32 column = first + Codes::column(threadIdx.x % 32, pair);
        own.set(pair, read<part_codes>(pair % 2, column) | read<part_codes>(pair % 2, column + 1)
                                                               << 16);
      }
      own.store(to + layout.bytes_for(first), threadIdx.x % 32);
    }

    // The blocks of the thread's two rows.
    const uint8* rows[2];
    uint32 first_column, columns;
    uint8* to;
  };
};

// A thread unpacks one row's share of a chunk, and the numbers that begin there.
template <class Config>
struct UnpackKernel : DefaultLaunchBounds {
  using Params = UnpackParams;

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    using Codes = ChunkCodes<Config>;
    constexpr PackedLayout layout = Config::layout();
    const PackedStrips& from = params.from;
    const int chunks = (from.in + chunk_columns - 1) / chunk_columns;
    const int64 thread = int64(block.x) * THREADS + threadIdx.x, result = thread / chunks;
    wait_for_earlier_kernels();
    if (result >= params.count) return;
    const int64 wanted = params.faults.resolve(params.rows[result], params.all_rows);
    const int row = wanted % from.out, first = thread % chunks * chunk_columns;
    const uint8* panel = from.data +
                         (wanted / from.out * from.strips + row / strip_rows) * from.strip_bytes +
                         int64(first / panel_columns) * layout.panel_bytes();
    unpack_header(params, result, panel, row % strip_rows, first);

    Vector<uint16, 8> bytes[chunk_columns / 16];
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
      Codes own;
      own.load(panel + layout.bytes_for(first % panel_columns), row % 8 * 4 + lane);
#pragma unroll
      for (int pair = 0; pair < Codes::PAIRS; pair += 2) {
        const uint32 both = row % strip_rows < 8 ? own.get(pair) : own.get(pair + 1);
        bytes[pair / 4].lanes[Codes::column(lane, pair) % 16 / 2] = both | both >> 8;
      }
    }
#pragma unroll
    for (int i = 0; i < chunk_columns; i += 16) {
      if (first + i < from.in)
        store_whole(bytes[i / 16], params.parts[part_codes] + result * from.in + first + i);
    }
  }

 private:
  template <int Part = part_scale>
  static void unpack_header(const Params& params, int64 result, const uint8* header, int row,
                            int first) {
    constexpr PartLayout part = Config::layout().parts[Part];
    if constexpr (part.bits > 0) {
      using Number = Vector<uint8, (part.bits + 7) / 8>;
      Number* to =
          reinterpret_cast<Number*>(params.parts[Part]) + result * (params.from.in / part.span);
      const int end = min(first + chunk_columns, params.from.in);
      for (int i = (first + part.span - 1) / part.span; i * part.span < end; ++i) {
        const auto pair = HeaderPair<Config, Part>::load(
            header, first / panel_columns * panel_columns, i * part.span % panel_columns, row % 8);
        to[i] = bitcast<Number>(row < 8 ? pair.bits[0] : pair.bits[1]);
      }
    }
    if constexpr (Part + 1 < packed_parts)
      unpack_header<Part + 1>(params, result, header, row, first);
  }
};

}  // namespace plait::kernels
