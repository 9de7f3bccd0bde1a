#pragma once

#include <optional>
#include <vector>

#include "ops/indexing/selection.hpp"

namespace plait::detail {

/// The terms of one tensor's gradient, as a backward pass finds them. For a narrow float, terms may
/// also be `float32`, and all are summed in that.
///
/// Terms for a part of the tensor are added where they belong, not first spread over zeros, so they
/// cost in proportion to the part. That work is in place, and not recorded. Their regions have
/// elements, and repeat none.
class GradientSum {
 public:
  /// `tensor` gives the dtype, and the layout that suits the total. It must outlive the sum.
  void describe(const Array& tensor) { whole_ = &tensor; }

  void add(Tensor term);
  /// The gradient of a region or, with `selection`, of what that gathers from the region.
  void add_part(const Layout& region, Tensor term, std::optional<IndexedSelection> selection = {});

  /// Whether all terms are parts, and together smaller than the tensor.
  bool has_only_small_parts() const {
    return !total_.defined() && elements_in_parts_ < whole_->count();
  }
  /// Hands those on to `base`, of whose tensor this one is the `region`. Returns false, changing
  /// nothing, if strides cannot express their places there.
  bool move_parts_to(GradientSum& base, const Layout& region);
  /// Where this tensor is the one that `before` is for, with a region or a selection from it
  /// overwritten: returns the gradient of that part, and hands the rest on. There must be a term.
  Tensor split_off(const Layout& region, GradientSum& before,
                   const std::optional<IndexedSelection>& selection = {});

  /// The total, or nothing if there was no term. It has the tensor's dtype if `rounds`, and may
  /// otherwise be `float32`.
  Tensor take(bool rounds);

 private:
  struct Part {
    Layout region;
    Tensor term;
    std::optional<IndexedSelection> selection;
  };

  void add_latest();
  /// Leaves a total that may be written to, and that `region`, if given, is a view of. With
  /// `rounds`, no more terms follow.
  void add_up_parts(bool rounds, const Layout* region = nullptr);
  bool parts_are_disjoint() const;
  Tensor place_of(const Layout& region) const;

  const Array* whole_ = nullptr;
  Tensor total_;
  /// Whether nothing else can see `total_`, which may then be written to.
  bool owns_total_ = false;
  /// A narrow float's latest term. It waits, so that the last addition can also do the rounding.
  Tensor latest_;
  std::vector<Part> parts_;
  std::int64_t elements_in_parts_ = 0;
};

}  // namespace plait::detail
