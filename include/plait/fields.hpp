#pragma once

// Takes a struct apart into its fields.

#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>

#pragma GCC visibility push(default)
namespace plait {
namespace detail {

// C++20 has no variadic structured binding, so each number of fields needs a case of its own.
// `PLAIT_CASES_N` writes N cases, starting from the names that it is given and adding one name to
// each further case.
// clang-format off
#define PLAIT_CASE(n, ...)               \
  if constexpr (Count == (n)) {          \
    auto& [__VA_ARGS__] = whole;         \
    return use(__VA_ARGS__);             \
  }
#define PLAIT_4(x) x##0, x##1, x##2, x##3
#define PLAIT_16(x) PLAIT_4(x##0), PLAIT_4(x##1), PLAIT_4(x##2), PLAIT_4(x##3)
#define PLAIT_CASES_2(n, ...)  PLAIT_CASE(n, __VA_ARGS__)     PLAIT_CASE((n) + 1, __VA_ARGS__, a)
#define PLAIT_CASES_4(n, ...)  PLAIT_CASES_2(n, __VA_ARGS__)  PLAIT_CASES_2((n) + 2, __VA_ARGS__, b, c)
#define PLAIT_CASES_8(n, ...)  PLAIT_CASES_4(n, __VA_ARGS__)  PLAIT_CASES_4((n) + 4, __VA_ARGS__, PLAIT_4(d))
#define PLAIT_CASES_16(n, ...) PLAIT_CASES_8(n, __VA_ARGS__)  PLAIT_CASES_8((n) + 8, __VA_ARGS__, PLAIT_4(e), PLAIT_4(f))
#define PLAIT_CASES_32(n, ...) PLAIT_CASES_16(n, __VA_ARGS__) PLAIT_CASES_16((n) + 16, __VA_ARGS__, PLAIT_16(g))
#define PLAIT_CASES_64(n, ...) PLAIT_CASES_32(n, __VA_ARGS__) PLAIT_CASES_32((n) + 32, __VA_ARGS__, PLAIT_16(h), PLAIT_16(i))
// clang-format on

/// `use(fields...)`. It does not compile unless the struct has exactly `Count` fields.
template <std::size_t Count, class Struct, class Use>
constexpr auto with_fields(Struct& whole, const Use& use) {
  static_assert(Count >= 1 && Count <= 64, "one more PLAIT_CASES line doubles the range");
  PLAIT_CASES_64(1, first)
}

#undef PLAIT_CASES_64
#undef PLAIT_CASES_32
#undef PLAIT_CASES_16
#undef PLAIT_CASES_8
#undef PLAIT_CASES_4
#undef PLAIT_CASES_2
#undef PLAIT_16
#undef PLAIT_4
#undef PLAIT_CASE

struct Anything {
  template <class T>
  operator T() const&;
};

/// How many fields a plain struct has, or 0 for any other type.
template <class T, class... Fields>
consteval std::size_t field_count() {
  if constexpr (!std::is_aggregate_v<T> || !std::is_class_v<T> || sizeof...(Fields) > 64) {
    return 0;
  } else if constexpr (
      requires { T{std::declval<Fields>()...}; } &&
      !requires { T{std::declval<Fields>()..., Anything()}; }) {
    return sizeof...(Fields);
  } else {
    return field_count<T, Fields..., Anything>();
  }
}

// The fields of a wide struct all arrive, in their order.
static_assert([] {
  struct Wide {
    int a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t;
  };
  const Wide wide{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20};
  return with_fields<20>(wide, [](auto... fields) { return std::array{fields...}; }) ==
         std::array{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20};
}());

}  // namespace detail
}  // namespace plait
#pragma GCC visibility pop
