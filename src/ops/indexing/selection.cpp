// Gathering and scattering, whose derivatives are each other.

#include "ops/indexing/selection.hpp"

#include <limits>

#include "ops/indexing/repeats.hpp"
#include "ops/indexing/totals.hpp"
#include "ops/indexing/write.hpp"
#include "ops/kit/formula.hpp"
#include "ops/kit/gradient_type.hpp"
#include "ops/reductions/offsets.hpp"
#include "ops/reductions/reduction.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/runtime.hpp"
#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

Inputs with_indices(Inputs inputs, const Tensors& indices) {
  for (const Tensor& index : indices) inputs.push_back(&index);
  return inputs;
}

/// What the rules of gather and scatter share: their last inputs are indices, which are saved.
template <class P, std::size_t FirstIndex>
struct SelectionRules : Rules {
  void save(Node& node) const override {
    for (std::size_t i = FirstIndex; i < node.edges().size(); ++i) node.save_input(i);
  }

  static IndexedSelection selection_of(const Node& node) {
    IndexedSelection where{node.primitive<P>().selection, {}, node.primitive().function()};
    for (std::size_t i = FirstIndex; i < node.edges().size(); ++i) {
      where.indices.push_back(node.input(i));
    }
    return where;
  }
};

/// Whether one element can be selected so often that adding its terms in turn would lose digits.
/// Fewer indices, such as a batch of tokens, are not worth a wider copy of the whole gradient.
bool may_sum_long(const IndexedSelection& places) {
  Shape shape;
  for (const Tensor& index : places.indices) broadcast_with(shape, index.shape(), places.function);
  return element_count(shape) > 1 << 14;
}

const struct GatherRules final : SelectionRules<Gather, 1> {
  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const Tensor gradient = cotangents[0].astype(gradient_spec(node, 0).dtype, {.copy = false});
    const Tensor zeros =
        broadcast_zeros(node.input_spec(0).shape, gradient.dtype(), gradient.device());
    Tensors result(wanted.size());
    const IndexedSelection places = selection_of(node);
    result[0] = may_sum_long(places) ? scatter_sums(zeros, places, gradient)
                                     : scatter(zeros, places, gradient, Combine::add);
    return result;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    return {gather(tangents[0], selection_of(node))};
  }
} gather_rules;

const struct ScatterAddRules final : SelectionRules<Scatter, 2> {
  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    Tensors result(wanted.size());
    result[0] = cotangents[0];
    if (wanted[1]) result[1] = gather(cotangents[0], selection_of(node));
    return result;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const Tensors filled = or_zeros(node, {tangents[0], tangents[1]});
    return {scatter(filled[0], selection_of(node), filled[1], Combine::add)};
  }
} scatter_add_rules;

/// For values of which only one has a gradient, among those for one element.
const struct ReplaceRules final : SelectionRules<Scatter, 2> {
  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    Tensors result(wanted.size());
    if (wanted[0]) result[0] = cleared(node, cotangents[0]);
    if (wanted[1]) result[1] = gather(cotangents[0], selection_of(node));
    return result;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const Tensors filled = or_zeros(node, {tangents[0], tangents[1]});
    return {scatter(cleared(node, filled[0]), selection_of(node), filled[1], Combine::add)};
  }

  static Tensor cleared(const Node& node, const Tensor& x) {
    const Tensor zeros = broadcast_zeros(node.input_spec(1).shape, x.dtype(), x.device());
    return scatter(x, selection_of(node), zeros, std::nullopt);
  }
} replace_rules;

class ScatterExtremeRules final : public SelectionRules<Scatter, 2> {
 public:
  explicit ScatterExtremeRules(bool self_ties) noexcept : self_ties_(self_ties) {}

  void save(Node& node) const override {
    node.save_inputs();
    node.save_outputs();
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const Winners winners = winners_of(node);
    const Tensor share = cotangents[0] / winners.count;
    Tensors result(wanted.size());
    if (wanted[0]) result[0] = where(winners.own, share, 0);
    if (wanted[1]) result[1] = where(winners.values, gather(share, selection_of(node)), 0);
    return result;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const Winners winners = winners_of(node);
    const Tensors filled = or_zeros(node, {tangents[0], tangents[1]});
    return {scatter(where(winners.own, filled[0], 0), selection_of(node),
                    where(winners.values, filled[1], 0), Combine::add) /
            winners.count};
  }

 private:
  /// Which of x's elements and of the values are the result, and how many are for each element.
  struct Winners {
    Tensor own;
    Tensor values;
    Tensor count;
  };

  Winners winners_of(const Node& node) const {
    static const Formula is_hit("scatter_reduce",
                                [](Value x, Value best) { return (x == best) | isnan(x); });
    const auto scope = no_grad();
    const IndexedSelection places = selection_of(node);
    const Tensor best = node.output(0);
    const Tensor values = is_hit(node.input(1), gather(best, places));
    const Tensor count = scatter(broadcast_zeros(best.shape(), int64, best.device()), places,
                                 values.astype(int64), Combine::add);
    const Tensor own = self_ties_ ? is_hit(node.input(0), best) : count == 0;
    return {own, values, count + own};
  }

  bool self_ties_;
};

const ScatterExtremeRules extremes_with_self_rules(true);
const ScatterExtremeRules extremes_without_self_rules(false);

/// Whether the order in which a GPU's threads reach one element must not show.
bool must_order_updates(const Tensor& x, const Tensor& values) {
  return is_deterministic() && values.size() > 1 && !array_of(x).runtime().is_host();
}

/// For each value, whether no later one is for the same element.
Tensor is_last_to_arrive(const Shape& shape, const IndexedSelection& places, const Tensor& values) {
  const TensorOptions numbers{values.size() >> 31 == 0 ? int32 : int64, values.device()};
  const Tensor order = arange(values.size(), numbers).reshape(values.shape());
  const Tensor start = broadcast_zeros(shape, order.dtype(), order.device());
  return gather(scatter(start, places, order, Combine::maximum), places) == order;
}

/// Replacing, on a GPU as a choice between old and new elements. Of several values for one element
/// the last wins, and only it gets a gradient.
Tensor replace_differentiably(const Tensor& x, const IndexedSelection& places,
                              const Tensor& values) {
  if (values.size() == 0) return x.copy();
  const TensorOptions on_device{.device = x.device()};
  if (array_of(x).runtime().is_host()) {
    // Here the last value wins by itself, so the others only need to lose their gradients.
    const Tensor written =
        is_tracked({&values})
            ? where(is_last_to_arrive(x.shape(), places, values), values, values.detach())
            : values;
    return dispatch(Scatter(places.function, places.selection, std::nullopt), replace_rules,
                    with_indices({&x, &written}, places.indices));
  }
  const Tensor order = arange(values.size(), on_device).reshape(values.shape());
  const Tensor winner = scatter(full(x.shape(), -1, on_device), places, order, Combine::maximum);
  const Tensor flat = values.flatten();
  return where(winner >= 0, gather(flat, select_on_axis(flat, winner, 0, places.function)), x);
}

/// Scatters into x itself, whose memory no operand shares.
void scatter_into(const Tensor& x, const IndexedSelection& where, const Tensor& values,
                  std::optional<Combine> combine) {
  dispatch_into(Scatter(where.function, where.selection, combine),
                with_indices({&x, &values}, where.indices), {&x, 1});
}

/// The values, with each that a later one overwrites replaced by that one, without its gradient.
Tensor with_repeats_agreeing(const Shape& shape, const IndexedSelection& places,
                             const Tensor& values) {
  const Tensor order = arange(values.size(), {.device = values.device()}).reshape(values.shape());
  // Only the selected elements of this are ever touched.
  const Tensor latest = allocate(shape, int64, values.device(), places.function);
  scatter_into(latest, places, order, std::nullopt);
  scatter_into(latest, places, order, Combine::maximum);
  const Tensor winner = gather(latest, places);
  const Tensor flat = values.detach().flatten();
  return where(winner == order, values,
               gather(flat, select_on_axis(flat, winner, 0, places.function)));
}

}  // namespace

Tensor as_indices(const Tensor& indices, const char* function) {
  // A uint64 must not wrap around to a valid negative index.
  static const Formula saturated("index", [](Value index) {
    return cast(minimum(index, std::numeric_limits<std::int64_t>::max()), int64);
  });
  if (!indices.dtype().is_integer()) {
    fail<TypeError>(function, "indices must be integers, not ", indices.dtype());
  }
  return indices.dtype() == uint64 ? saturated(indices) : indices.astype(int64, {.copy = false});
}

IndexedSelection select_on_axis(const Tensor& x, const Tensor& indices, int axis,
                                const char* function) {
  const Shape after = sublist(x.shape(), axis + 1);
  Selection selection{joined(joined(sublist(x.shape(), 0, axis), indices.shape()), after), {}};
  for (int i = 0; i < x.ndim(); ++i) {
    selection.sources.push_back(i < axis    ? i
                                : i == axis ? Selection::indexed
                                            : i + indices.ndim() - 1);
  }
  const Shape aligned = joined(indices.shape(), Shape(after.size(), 1));
  return {selection, {as_indices(indices, function).reshape(aligned)}, function};
}

IndexedSelection select_along_axis(const Tensor& x, const Tensor& indices, int axis,
                                   const char* function) {
  if (indices.ndim() != x.ndim()) {
    fail<ValueError>(function, "x is ", x.shape(), " and the indices are ", indices.shape(),
                     ", but both must have the same number of axes");
  }
  axis = normalize_axis(axis, x.ndim(), function);
  Selection selection{x.shape(), iota(x.ndim())};
  selection.shape[axis] = indices.shape(axis);
  selection.sources[axis] = Selection::indexed;
  broadcast_with(selection.shape, indices.shape(), function);
  return {selection, {as_indices(indices, function)}, function};
}

Tensor gather(const Tensor& x, const IndexedSelection& where) {
  return dispatch(Gather(where.function, where.selection), gather_rules,
                  with_indices({&x}, where.indices));
}

Tensor scatter(const Tensor& x, const IndexedSelection& where, const Tensor& values,
               std::optional<Combine> combine) {
  static const Formula from_parts("scatter", Op::make_complex);
  const DType dtype = x.dtype();
  if (!combine && (is_tracked({&x, &values}) || must_order_updates(x, values)))
    return replace_differentiably(x, where, values);
  if (combine == Combine::add && dtype.is_complex()) {
    return from_parts(scatter(real(x), where, real(values), combine),
                      scatter(imag(x), where, imag(values), combine));
  }
  if (const DType wide = compute_type(dtype); combine && wide != dtype) {
    return scatter(x.astype(wide), where, values.astype(wide), combine).astype(dtype);
  }
  const Scatter primitive(where.function, where.selection, combine);
  const Rules& rules = combine == Combine::add ? scatter_add_rules : no_rules;
  const Inputs inputs = with_indices({&x, &values}, where.indices);
  const bool rounds =
      dtype.is_floating() && (combine == Combine::add || combine == Combine::multiply);
  if (!rounds || !must_order_updates(x, values)) return dispatch(primitive, rules, inputs);

  const Tensor start = x.detach();
  const Tensor totals = with_repeats_combined(x.shape(), where, values, *combine);
  Tensor result = dispatch(primitive, no_rules, with_indices({&start, &totals}, where.indices));
  if (is_tracked(inputs)) record(primitive, rules, inputs, {&result, 1});
  return result;
}

Tensor scatter_extremes(const Tensor& x, const IndexedSelection& where, const Tensor& values,
                        Combine combine, bool self_ties) {
  return dispatch(Scatter(where.function, where.selection, combine),
                  self_ties ? extremes_with_self_rules : extremes_without_self_rules,
                  with_indices({&x, &values}, where.indices));
}

Tensor tally(const Tensor& slots, std::int64_t size, const std::optional<Tensor>& weights,
             const char* function) {
  const DType given = weights ? weights->dtype() : int64;
  const DType dtype = given.is_inexact() ? promote(given, widest_float(slots.device()), function)
                                         : sum_type(given, {});
  const Tensor terms = weights ? weights->astype(dtype, {.copy = false})
                               : broadcast_to(ones({}, {dtype, slots.device()}), slots.shape());
  const Tensor totals = broadcast_zeros({size}, dtype, slots.device());
  return scatter_sums(totals, select_on_axis(totals, slots, 0, function), terms);
}

void require_all(const Tensor& holds, const char* message) {
  if (is_seen_to_hold(holds)) return;
  // The index into this one element is 1 if the check fails.
  const Tensor fails = logical_not(holds.all()).astype(int64).reshape({1});
  gather(fails, select_on_axis(fails, fails, 0, message));
}

IndexedSelection recorded_selection(const Node& node) {
  return node.primitive().as<Gather>() != nullptr ? GatherRules::selection_of(node)
                                                  : ReplaceRules::selection_of(node);
}

void replace_selection(const Tensor& x, const IndexedSelection& where, const Tensor& values) {
  // The caller may go on to change its indices.
  IndexedSelection places = where;
  for (Tensor& index : places.indices) index = index.copy();
  const Tensor written = with_repeats_agreeing(x.shape(), places, values);
  const Edge old_history = history_of(x, where.function);
  scatter_into(x, places, written, std::nullopt);
  const Tensor before = x.detach();
  set_history(before, old_history);
  record(Scatter(where.function, where.selection, std::nullopt), replace_rules,
         with_indices({&before, &written}, places.indices), {&x, 1});
}

void add_to_selection(const Tensor& x, const IndexedSelection& where, const Tensor& values) {
  if (x.dtype() != float64 && may_sum_long(where)) {
    x.assign(scatter_sums(x, where, values));
    return;
  }
  const Tensor terms = must_order_updates(x, values)
                           ? with_repeats_combined(x.shape(), where, values, Combine::add)
                           : values;
  scatter_into(x, where, terms, Combine::add);
}

void scatter_in_place(const Tensor& x, const IndexedSelection& where, const Tensor& values) {
  if (must_order_updates(x, values)) {
    x.detach().assign(replace_differentiably(x.detach(), where, values.detach()));
    return;
  }
  // Unlike a map, a scatter would be disturbed even by an input that is exactly its target.
  Tensors operands = where.indices;
  operands.insert(operands.begin(), values);
  for (Tensor& operand : operands) {
    if (same_elements(array_of(operand), array_of(x))) operand = operand.copy();
  }
  dispatch_into(Scatter(where.function, where.selection, std::nullopt),
                with_indices({&x}, operands), {&x, 1});
}

}  // namespace plait::detail
