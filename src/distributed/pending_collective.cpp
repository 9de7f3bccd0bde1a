#include "distributed/pending_collective.hpp"

#include <iomanip>

#include "dispatch/dispatch.hpp"
#include "distributed/encoding.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"

namespace plait::detail::cluster {
namespace {

constexpr std::array<std::string_view, 5> reduction_names{"sum", "mean", "prod", "min", "max"};

bool reduces(const Call& call) {
  return call.pattern == Pattern::all_reduce || call.pattern == Pattern::reduce_scatter;
}

bool is_linear(const Call& call) {
  return call.reduction == Reduction::sum || call.reduction == Reduction::mean;
}

Shape result_shape(const Call& call, Shape shape, int size) {
  if (call.pattern == Pattern::send) return {};
  if (call.pattern == Pattern::all_gather) {
    if (shape.empty()) return {size};
    shape[0] *= size;
  } else if (call.pattern == Pattern::reduce_scatter || call.pattern == Pattern::all_to_all) {
    if (shape.empty() || shape[0] % size != 0) {
      fail<ValueError>(call.function, "axis 0 of the shape ", shape, " does not divide among ",
                       size, " ranks");
    }
    if (call.pattern == Pattern::reduce_scatter) shape[0] /= size;
  }
  return shape;
}

std::string description_of(const Call& call, const Tensor& x) {
  if (call.is_pairwise()) return describe(x);
  const bool has_peer = call.pattern == Pattern::broadcast || call.pattern == Pattern::shift;
  const std::string argument = reduces(call) ? text(", ", reduction_names[int(call.reduction)])
                               : has_peer    ? text(", ", call.peer)
                                             : "";
  return text(call.function, '(', describe(x), argument, ')');
}

// A reduction can also be done by moving every rank's terms to where they are needed, and calling
// `fold` there.

Call unreduced(Call call) {
  call.pattern = call.pattern == Pattern::all_reduce ? Pattern::all_gather : Pattern::all_to_all;
  call.reduction = Reduction::sum;
  return call;
}

/// The product, minimum or maximum of `size` terms of this shape.
Tensor fold(const Tensor& terms, Reduction reduction, const Shape& shape, int size) {
  const Tensor rows = terms.reshape({size, element_count(shape)});
  return (reduction == Reduction::prod  ? rows.prod({.axis = 0})
          : reduction == Reduction::min ? rows.min({.axis = 0})
                                        : rows.max({.axis = 0}))
      .reshape(shape);
}

/// Neither MPI nor NCCL is asked to multiply complex numbers.
bool is_folded(const Call& call, DType dtype) {
  return dtype.is_complex() && call.reduction == Reduction::prod;
}

/// A tensor that has a history, a shape and a dtype, but no elements.
Tensor stand_in(const Shape& shape, DType dtype, Device device) {
  return tensor_of(
      {Layout::row_major(shape), dtype, std::make_shared<Storage>(Runtime::of(device))});
}

struct Communication final : RecordedStep<Communication> {
  Communication(std::shared_ptr<Group> among, Call what, Device on)
      : RecordedStep(what.function), group(std::move(among)), call(std::move(what)), device(on) {}

  /// Another call of the same function.
  Tensor make(Pattern pattern, const Tensor& x, int peer = 0) const {
    return communicate(group, {function(), pattern, Reduction::sum, peer}, x);
  }

  /// A reduction as the composition that has its derivatives.
  Function composed(const Shape& shape) const {
    return [=, *this](const Tensors& x) {
      return Tensors{
          fold(communicate(group, unreduced(call), x[0]), call.reduction, shape, group->size())};
    };
  }

  std::shared_ptr<Group> group;
  Call call;
  Device device;
};

const struct CommunicationRules final : Rules {
  void save(Node& node) const override {
    if (!is_linear(node.primitive<Communication>().call)) node.save_input(0);
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& /*wanted*/) const override {
    const auto& step = node.primitive<Communication>();
    if (is_linear(step.call)) return {transposed(node, step, cotangents[0])};
    return plait::vjp(step.composed(node.output_spec(0).shape), {node.input(0)})
        .pullback(cotangents);
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const auto& step = node.primitive<Communication>();
    if (is_linear(step.call)) return {communicate(step.group, step.call, tangents[0])};
    return plait::jvp(step.composed(node.output_spec(0).shape), {node.input(0)}, tangents).tangent;
  }

  static Tensor transposed(const Node& node, const Communication& step, const Tensor& cotangent) {
    const Call& call = step.call;
    const Array& input = node.input_spec(0);
    const int size = step.group->size();
    switch (call.pattern) {
      case Pattern::broadcast: {
        const Tensor is_root = full({}, step.group->rank() == call.peer, {bool_, step.device});
        return where(is_root, step.make(Pattern::all_reduce, cotangent), 0);
      }
      case Pattern::all_gather:
        return step.make(Pattern::reduce_scatter, cotangent).reshape(input.shape);
      case Pattern::reduce_scatter:
        return step.make(Pattern::all_gather,
                         call.reduction == Reduction::mean ? cotangent / size : cotangent);
      case Pattern::shift:
        return step.make(Pattern::shift, cotangent, (size - call.peer) % size);
      case Pattern::send: {
        const Tensor like = stand_in(input.shape, input.dtype, step.device);
        set_history(like, node.edges()[0]);
        return step.make(Pattern::recv, like, call.peer);
      }
      case Pattern::recv: {
        // Ranks in a ring would otherwise all be waiting to send.
        const Call back{step.function(), Pattern::send, {}, call.peer, /*is_detached=*/true};
        return broadcast_to(communicate(step.group, back, cotangent), input.shape);
      }
      default:
        return communicate(step.group, call, cotangent);
    }
  }
} communication_rules;

}  // namespace

Reduction reduction_named(std::string_view name, const char* function) {
  const auto* found = std::ranges::find(reduction_names, name);
  if (found == reduction_names.end()) {
    fail<ValueError>(function, "op is ", std::quoted(name),
                     R"( but must be "sum", "mean", "prod", "min" or "max")");
  }
  return static_cast<Reduction>(found - reduction_names.begin());
}

PendingCollective::PendingCollective(std::shared_ptr<Group> group, const Call& call,
                                     const Tensor& x, bool snapshots)
    : group_(std::move(group)),
      call_(call),
      dtype_(x.dtype()),
      device_(x.device()),
      result_shape_(result_shape(call, x.shape(), group_->size())) {
  if (call.peer < 0 || call.peer >= group_->size())
    fail<ValueError>(call.function, "there is no rank ", call.peer, " among ", group_->size());
  if (dtype_.is_complex() && !is_linear(call) && call.reduction != Reduction::prod)
    fail<TypeError>(call.function, dtype_, " numbers have no order");
  if (group_->settings().checks) call_.description = description_of(call, x);
  if (is_tracked({&x})) {
    const Tensor result = stand_in(result_shape_, dtype_, device_);
    record(Communication(group_, call, device_), communication_rules, {&x}, {&result, 1});
    history_ = impl_of(result).history;
  }
  const auto scope = no_grad();
  start(x, snapshots);
}

void PendingCollective::start(const Tensor& x, bool snapshots) {
  const Call call = is_folded(call_, dtype_) ? unreduced(call_) : call_;
  Tensor input;
  if (call.pattern != Pattern::recv) {
    input = (reduces(call) ? encode(x, call.reduction) : x).contiguous();
    if (snapshots && input.shares_storage_with(x)) input = input.copy();
  }
  const bool may_be_in_place =
      call.pattern == Pattern::all_reduce || call.pattern == Pattern::broadcast;
  Tensor output;
  if (may_be_in_place && !input.shares_storage_with(x)) {
    output = input;
  } else if (call.pattern != Pattern::send) {
    output = allocate(result_shape(call, x.shape(), group_->size()),
                      input.defined() ? input.dtype() : dtype_, device_, call.function);
  }
  collective_.emplace(group_, call, input, output, device_);
}

Tensor PendingCollective::get() {
  const std::scoped_lock lock(mutex_);
  if (error_) std::rethrow_exception(error_);
  if (result_.defined()) return result_;
  collective_->require_same_trace();
  try {
    const auto scope = no_grad();
    result_ = result_from(collective_->land());
  } catch (...) {
    error_ = std::current_exception();
    throw;
  }
  collective_.reset();
  if (history_) set_history(result_, std::move(history_));
  return result_;
}

Tensor PendingCollective::result_from(const Tensor& arrived) const {
  const int size = group_->size();
  if (call_.pattern == Pattern::send) return zeros({}, {dtype_, device_});
  if (is_folded(call_, dtype_)) return fold(arrived, call_.reduction, result_shape_, size).copy();
  return reduces(call_) ? decode(arrived, call_.reduction, dtype_, size) : arrived;
}

}  // namespace plait::detail::cluster
