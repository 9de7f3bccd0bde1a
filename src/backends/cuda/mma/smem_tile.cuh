// Matrix tiles in shared memory, in the layout that TMA and wgmma call the 128-byte swizzle.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"

namespace plait::kernels {

// The elements in a *chunk*: the 16 bytes that one thread copies at once and the swizzle moves.
template <class Element>
constexpr int CHUNK = 16 / sizeof(Element);
// The elements in a row of a *panel*: a strip of a tile that is 128 bytes wide.
template <class Element>
constexpr int PANEL_WIDTH = 8 * CHUNK<Element>;

inline uint32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// The first address in `shared` at which a swizzled tile can start. It skips up to 1023 bytes.
inline uint32 first_tile_address(const uint8* shared) {
  return (shared_address(shared) + 1023) & ~1023U;
}

template <class T>
inline T* shared_pointer(uint32 address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// A row-major matrix, stored one panel after another. Within a panel a chunk's position is XORed
// with its row's number, so that neither rows nor columns have bank conflicts.
template <class Element, int Rows>
struct SmemTile {
  static constexpr int PANEL_BYTES = Rows * 128;

  uint32 at(int row, int chunk) const {
    return address + (chunk >> 3) * PANEL_BYTES + row * 128 + ((chunk ^ row) & 7) * 16;
  }
  // The subtile that starts at a row that is a multiple of 8, and at the first column of a panel.
  SmemTile from(int row, int column = 0) const {
    return {address + row * 128 + column / PANEL_WIDTH<Element> * PANEL_BYTES};
  }

  uint32 address;
};

}  // namespace plait::kernels
