#include "transforms/gradient_sum.hpp"

#include <algorithm>
#include <utility>

#include "core/relayout.hpp"
#include "dispatch/dispatch.hpp"
#include "ops/indexing/write.hpp"
#include "plait/operators.hpp"

namespace plait::detail {
namespace {

/// Comparing more parts than this in pairs costs more than filling with zeros.
constexpr std::size_t most_tiles = 64;

/// The positions between two corners, both included.
struct Box {
  bool meets(const Box& other) const {
    for (std::size_t axis = 0; axis < first.size(); ++axis) {
      if (last[axis] < other.first[axis] || other.last[axis] < first[axis]) return false;
    }
    return true;
  }

  Dims first;
  Dims last;
};

/// The box that a region fills, if it is one.
std::optional<Box> box_of(const Layout& region, const Shape& shape) {
  Layout filled = Layout::row_major(shape);
  const auto [first, last] = region.extent();
  Box box;
  for (int axis = 0; axis < filled.rank(); ++axis) {
    box.first.push_back(first / filled.strides[axis] % shape[axis]);
    box.last.push_back(last / filled.strides[axis] % shape[axis]);
    filled.shape[axis] = box.last.back() - box.first.back() + 1;
    if (filled.shape[axis] < 1) return std::nullopt;
  }
  filled.offset = first;
  if (filled.count() != region.count() || !relocated(region, filled, filled)) return std::nullopt;
  return box;
}

/// A layout without gaps whose axes lie in memory as the model's do.
Layout ordered_like(Layout model) {
  const Dims order = model.axes_by_stride();
  const Strides strides = Layout::row_major(model.permuted(order).shape).strides;
  for (int i = 0; i < model.rank(); ++i) model.strides[order[i]] = strides[i];
  model.offset = 0;
  return model;
}

Tensor sum_as(const Tensor& x, const Tensor& y, DType dtype) {
  static const Formula sum(
      "add", [](Value a, Value b, Value to) { return cast(widen(a) + widen(b), to.dtype()); });
  return x.dtype() == dtype && y.dtype() == dtype ? x + y : sum(x, y, dtype);
}

}  // namespace

void GradientSum::add(Tensor term) {
  if (!total_.defined()) {
    total_ = std::move(term);
    owns_total_ = false;
    return;
  }
  add_latest();
  latest_ = std::move(term);
  if (!is_narrow_float(whole_->dtype)) add_latest();
}

void GradientSum::add_latest() {
  if (!latest_.defined()) return;
  total_ = sum_as(total_, std::exchange(latest_, {}), compute_type(whole_->dtype));
  owns_total_ = !is_grad_enabled();
}

void GradientSum::add_part(const Layout& region, Tensor term,
                           std::optional<IndexedSelection> selection) {
  elements_in_parts_ += term.size();
  parts_.push_back({region, std::move(term), std::move(selection)});
  if (elements_in_parts_ > whole_->count()) add_up_parts(false);
}

bool GradientSum::move_parts_to(GradientSum& base, const Layout& region) {
  std::vector<Layout> places;
  for (const Part& part : parts_) {
    const auto place = relocated(part.region, Layout::row_major(whole_->shape), region);
    if (!place) return false;
    places.push_back(*place);
  }
  auto next = places.begin();
  for (Part& part : std::exchange(parts_, {}))
    base.add_part(*next++, std::move(part.term), std::move(part.selection));
  return true;
}

Tensor GradientSum::split_off(const Layout& region, GradientSum& before,
                              const std::optional<IndexedSelection>& selection) {
  add_up_parts(false, &region);
  const Tensor place = place_of(region);
  Tensor own = selection ? gather(place, *selection) : place.copy();
  if (selection) {
    scatter_in_place(place, *selection, broadcast_zeros(own.shape(), own.dtype(), own.device()));
  } else {
    place.assign(0);
  }
  const bool is_first = !before.total_.defined();
  before.add(std::exchange(total_, {}));
  if (is_first) before.owns_total_ = true;
  return own;
}

Tensor GradientSum::take(bool rounds) {
  if (!parts_.empty()) add_up_parts(rounds);
  const Tensor total = std::exchange(total_, {});
  if (latest_.defined())
    return sum_as(total, std::exchange(latest_, {}),
                  rounds ? whole_->dtype : compute_type(whole_->dtype));
  return rounds && total.defined() ? total.astype(whole_->dtype, {.copy = false}) : total;
}

bool GradientSum::parts_are_disjoint() const {
  const auto selects = [](const Part& part) { return part.selection.has_value(); };
  if (parts_.size() > most_tiles || std::ranges::any_of(parts_, selects)) return false;
  if (parts_.size() <= 1) return true;
  std::vector<Box> boxes;
  for (const Part& part : parts_) {
    const std::optional<Box> box = box_of(part.region, whole_->shape);
    if (!box || std::ranges::any_of(boxes, [&](const Box& b) { return b.meets(*box); }))
      return false;
    boxes.push_back(*box);
  }
  return true;
}

Tensor GradientSum::place_of(const Layout& region) const {
  const Array& total = array_of(total_);
  return tensor_of(total.with_layout(*relocated(region, Layout::row_major(whole_->shape), total)));
}

void GradientSum::add_up_parts(bool rounds, const Layout* region) {
  add_latest();
  const Layout row_major = Layout::row_major(whole_->shape);
  const auto places_all = [&](const Layout& layout) {
    const auto places = [&](const Layout& x) {
      return relocated(x, row_major, layout).has_value();
    };
    return std::ranges::all_of(parts_, places, &Part::region) &&
           (region == nullptr || places(*region));
  };
  const bool are_disjoint = parts_are_disjoint();
  const bool only_stores = !total_.defined() && are_disjoint;
  // A narrow total will do if each element is rounded at most once, and that is due now.
  const auto is_narrow = [&](const Tensor& x) { return x.dtype() == whole_->dtype; };
  const bool stays_narrow = (only_stores || parts_.empty() || (rounds && are_disjoint)) &&
                            (!total_.defined() || is_narrow(total_)) &&
                            std::ranges::all_of(parts_, is_narrow, &Part::term);
  const DType dtype = stays_narrow ? whole_->dtype : compute_type(whole_->dtype);

  if (!total_.defined() || !owns_total_ || total_.dtype() != dtype ||
      !places_all(array_of(total_))) {
    // In the tensor's own order, undoing the views that it came from takes no further copy.
    const Layout preferred = ordered_like(whole_->layout());
    const Device device = (total_.defined() ? total_ : parts_[0].term).device();
    const Tensor memory = allocate(whole_->shape, dtype, device, "backward");
    const Tensor start =
        tensor_of(array_of(memory).with_layout(places_all(preferred) ? preferred : row_major));
    if (total_.defined()) {
      start.assign(total_);
    } else if (!only_stores || elements_in_parts_ < whole_->count()) {
      start.assign(0);
    }
    total_ = start;
    owns_total_ = true;
  }
  for (const auto& [where, term, selection] : std::exchange(parts_, {})) {
    const Tensor place = place_of(where);
    if (selection) {
      add_to_selection(place, *selection, term.astype(dtype, {.copy = false}));
    } else {
      only_stores ? place.assign(term) : place += term;
    }
  }
  elements_in_parts_ = 0;
}

}  // namespace plait::detail
