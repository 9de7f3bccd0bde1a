// In-place writes, and how the tape follows them.

#include "ops/indexing/write.hpp"

#include "ops/blocks/blocks.hpp"
#include "ops/kit/float_arguments.hpp"
#include "ops/shape/views.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace detail {
namespace {

const Formula& cast_formula() {
  static const Formula formula("assign", [](Value x, Value to) { return cast(x, to.dtype()); });
  return formula;
}

Tensor broadcast_values(const Tensor& values, const Shape& shape, const char* function) {
  Shape given = values.shape();
  while (given.size() > shape.size() && given[0] == 1) given.erase(given.begin());
  if (!broadcasts_to(given, shape)) {
    fail<ValueError>(function, "values of the shape ", values.shape(), " do not broadcast to ",
                     shape);
  }
  return values.shape() == shape ? values : broadcast_to(values.reshape(given), shape);
}

void write_untracked(const Tensor& x, const Argument& values) {
  cast_formula()
      .bind(for_cast(values, x.dtype(), x.device()), x.dtype())
      .over(x.shape(), x.device())
      .run_into({&x, 1});
}

/// The tensor that owns the elements gets a new history. Its views then derive theirs from it.
void write_tracked(const Tensor& x, const Operand& given) {
  const TensorImpl& impl = impl_of(x);
  const Tensor owner = impl.base ? TensorAccess::wrap(impl.base) : x;
  if (impl_of(owner).is_leaf) {
    fail<ValueError>("assign", "cannot write to a leaf that requires a gradient, or to a view of ",
                     "one, outside no_grad");
  }
  const Layout region = impl.base ? region_in_base(impl, "assign") : Layout::row_major(x.shape());
  const Tensor values = as_values_for(x, given, x.shape(), "assign");
  const Edge old_history = history_of(owner, "assign");
  const Edge values_history = history_of(values, "assign");
  write_untracked(x, values);
  record_overwrite(owner, old_history, region, values, values_history);
}

}  // namespace

bool is_tracked_write(const Tensor& x, const Operand& values) {
  return x.dtype().is_inexact() && is_tracked({&x, values.tensor() ? values.tensor() : &x});
}

void write_selection_tracked(const Tensor& x, const IndexedSelection& where, const Tensor& values) {
  const TensorImpl& impl = impl_of(x);
  const Tensor owner = impl.base ? TensorAccess::wrap(impl.base) : x;
  const bool is_small_part = values.size() > 0 && 2 * values.size() < x.size();
  if (is_small_part && !impl_of(owner).is_leaf && impl.array.layout() == array_of(owner).layout()) {
    replace_selection(owner, where, values);
  } else {
    x.assign(scatter(x, where, values, std::nullopt));
  }
}

Tensor as_values_for(const Tensor& x, const Operand& values, const Shape& shape,
                     const char* function) {
  const Tensor typed = values.tensor()
                           ? values.tensor()->astype(x.dtype(), {.copy = false})
                           : cast_formula()
                                 .bind(for_cast(values, x.dtype(), x.device()), x.dtype())
                                 .over({}, x.device())
                                 .run();
  return broadcast_values(typed, shape, function);
}

Value in_place_result(const Value& result, DType dtype) {
  if (kind_rank(result.dtype()) > kind_rank(dtype)) {
    fail<TypeError>(result.builder().function(), "cannot store a ", result.dtype(), " result in a ",
                    dtype, " tensor");
  }
  return cast(result, dtype);
}

const Tensor& update(const Tensor& x, const Formula& formula, const Operand& y) {
  if (!is_tracked_write(x, y)) {
    formula.bind(x, y).over(x.shape(), x.device()).run_into({&x, 1});
    return x;
  }
  // The gradient may need the operands as they are before the write.
  const Tensor old = x.copy();
  const Tensor* other = y.tensor();
  const Tensor kept = other != nullptr && other->shares_storage_with(x) ? other->copy() : Tensor();
  return x.assign(formula.bind(old, kept.defined() ? kept : y).over(x.shape(), x.device()).run());
}

}  // namespace detail

const Tensor& Tensor::assign(const Operand& values) const {
  const Tensor* source = values.tensor();
  if (detail::is_block_type(dtype())) {
    const Tensor given =
        source != nullptr ? *source : full({}, values.scalar(), {float32, device()});
    const Tensor each = detail::broadcast_values(given, shape(), "assign");
    to_blocks(*this).assign(to_blocks(each.astype(dtype(), {.copy = false})));
  } else if (detail::is_tracked_write(*this, values)) {
    detail::write_tracked(*this, values);
  } else if (source == nullptr) {
    detail::write_untracked(*this, values);
  } else if (const auto& mine = detail::array_of(*this);
             !same_elements(mine, detail::array_of(*source)) || mine.may_overlap_itself()) {
    // Python's `x[i] += y` ends by assigning a view to itself, which needs no work.
    detail::write_untracked(*this, detail::broadcast_values(*source, shape(), "assign"));
  }
  return *this;
}

}  // namespace plait
