#pragma once

#include <array>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "plait/tensor.hpp"

namespace plait::detail {

class SparsePattern;
using Pattern = std::shared_ptr<const SparsePattern>;

/// The entries of a pattern line by line, along one axis: the inputs of `SparseMatmul`.
struct Lines {
  Tensor starts;
  /// Each entry's coordinate on the other axis.
  Tensor indices;
  Tensor tile_rows;
  /// Each entry's position in the pattern. Undefined if they are in the pattern's own order.
  Tensor order;
};

/// The distinct places of a pattern's entries, in order of one axis and then of the other.
struct Places {
  /// Its first axis is that one.
  Pattern pattern;
  /// The place of each entry. Undefined if each is at its own position, or `order` serves.
  Tensor slots;
  /// The entry at each place, if a canonical pattern was transposed.
  Tensor order{};
};

/// Where the entries of a sparse matrix are. It never changes, so whatever derives from it is made
/// on first use and kept, by any thread, and is a constant to `compile`.
///
/// Its indices are valid, and `int32` where that holds every size and position.
class SparsePattern : public std::enable_shared_from_this<SparsePattern> {
 public:
  using Sizes = std::array<std::int64_t, 2>;
  /// What is known of the entries. Canonical ones are in row-major order, with no two at a place.
  enum class Order : std::uint8_t { any, canonical };

  // These take valid integers, which nothing may write to later.

  static Pattern of_coordinates(Sizes sizes, const Tensor& first, const Tensor& second,
                                Order order);
  static Pattern of_lines(Sizes sizes, const Tensor& starts, const Tensor& second,
                          Order order = Order::any);
  static DType index_type(Sizes sizes, std::int64_t count);

  /// For the functions above.
  SparsePattern(Sizes sizes, const Tensor& second);

  Sizes sizes() const { return sizes_; }
  std::int64_t count() const { return second_.size(); }
  /// Whether it was made in a trace, so that its indices have no values yet.
  bool is_traced() const { return is_traced_; }

  const Tensor& coordinates(int axis) const;
  const Lines& lines(int axis) const;
  /// Waits for the device, as `places` does.
  bool is_canonical() const;
  Places places(int axis) const;
  /// The entries at `positions`, which ascend, of a canonical pattern.
  Pattern subset(const Tensor& positions) const;

 private:
  template <class T, class Make>
  const T& cached(std::optional<T>& slot, const Make& make) const;
  Lines find_lines(int axis) const;
  Places find_places(int axis) const;

  Sizes sizes_;
  bool is_traced_;
  Tensor second_;
  /// Defined if the pattern was given in compressed form.
  Tensor starts_;

  mutable std::recursive_mutex mutex_;
  mutable std::optional<Tensor> first_;
  mutable std::optional<bool> is_canonical_;
  mutable std::array<std::optional<Lines>, 2> lines_;
  mutable std::array<std::optional<Places>, 2> places_;
};

/// Runs work that reads nothing but these patterns. Unless one of them is traced it runs at once,
/// even in a trace, and so may read values.
void derive_from(std::initializer_list<const SparsePattern*> patterns,
                 const std::function<void()>& work);

/// For each of `count` positions, the line that it is in. `starts` ends with `count`.
Tensor line_of_each(const Tensor& starts, std::int64_t count);

/// For each of `size` slots, the sum of the values that name it, in their dtype.
Tensor add_into_slots(const Tensor& values, const Tensor& slots, std::int64_t size,
                      const char* function);

}  // namespace plait::detail
