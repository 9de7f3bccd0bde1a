#pragma once

#include <array>
#include <cstdint>
#include <cstring>

namespace plait::detail::cpu {

/// Calls `visitor(std::type_identity<T>())` with a type of 1, 2, 4, 8 or 16 bytes.
template <class Visitor>
void visit_size(int size, const Visitor& visitor) {
  switch (size) {
    case 1:
      return visitor(std::type_identity<std::uint8_t>());
    case 2:
      return visitor(std::type_identity<std::uint16_t>());
    case 4:
      return visitor(std::type_identity<std::uint32_t>());
    case 8:
      return visitor(std::type_identity<std::uint64_t>());
    default:
      return visitor(std::type_identity<std::array<std::uint64_t, 2>>());
  }
}

/// Copies `n` elements of up to 8 bytes in the best instruction set, and reads nothing past the
/// last. The steps count elements, and are 1 and 2, 1 and 3, 2 and 1, or 1 and -1.
void copy_by_vectors(std::byte* to, int to_step, const std::byte* from, int from_step,
                     std::int64_t n, int size);

/// Copies `n` elements of `size` bytes. The steps count bytes.
inline void copy_strided(std::byte* to, std::int64_t to_step, const std::byte* from,
                         std::int64_t from_step, std::int64_t n, int size) {
  if (to_step == size && from_step == size) {
    std::memmove(to, from, n * size);
    return;
  }
  if (size <= 8 && n >= 16) {
    if (to_step == size && (from_step == 2 * to_step || from_step == 3 * to_step))
      return copy_by_vectors(to, 1, from, from_step == 2 * to_step ? 2 : 3, n, size);
    if (to_step == size && from_step == -size) return copy_by_vectors(to, 1, from, -1, n, size);
    if (from_step == size && to_step == 2 * from_step)
      return copy_by_vectors(to, 2, from, 1, n, size);
  }
  visit_size(size, [=]<class T>(std::type_identity<T>) {
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < n; ++i)
      std::memcpy(to + i * to_step, from + i * from_step, sizeof(T));
  });
}

}  // namespace plait::detail::cpu
