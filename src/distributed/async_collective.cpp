#include "distributed/async_collective.hpp"

#include <utility>

#include "dispatch/dispatch.hpp"

namespace plait::detail::cluster {

struct AsyncCollective::State {
  void wait() {
    if (const Completion finish = std::exchange(completion, nullptr)) finish();
  }

  void infer(std::size_t which, Array& output) const {
    output.shape = which == 0 ? Shape() : output_shape;
    output.dtype = which == 0 ? bool_ : output_dtype;
  }

  std::shared_ptr<Group> group;
  Call call;
  Shape output_shape{};
  DType output_dtype{};
  Completion completion{};
};

namespace {

struct Start final : PrimitiveBase<Start> {
  explicit Start(std::shared_ptr<AsyncCollective::State> shared)
      : PrimitiveBase(shared->call.function), state(std::move(shared)) {}

  const char* name() const override { return "Start"; }
  bool operator==(const Start&) const = default;
  bool has_effects() const override { return true; }
  void infer(Arrays, std::size_t which, Array& output) const override {
    state->infer(which, output);
  }
  void run(Backend&, Arrays inputs, Arrays outputs) const override {
    state->wait();  // An earlier replay may have stopped halfway.
    const Array& output = *outputs.back();
    Completion finish =
        state->group->start(state->call, inputs.empty() ? output : *inputs[0], output);
    if (!state->call.is_detached) state->completion = std::move(finish);
  }

  std::shared_ptr<AsyncCollective::State> state;
};

struct Wait final : PrimitiveBase<Wait> {
  explicit Wait(std::shared_ptr<AsyncCollective::State> shared)
      : PrimitiveBase(shared->call.function), state(std::move(shared)) {}

  const char* name() const override { return "Wait"; }
  bool operator==(const Wait&) const = default;
  bool has_effects() const override { return true; }
  void infer(Arrays, std::size_t which, Array& output) const override {
    state->infer(which, output);
  }
  void run(Backend&, Arrays, Arrays) const override { state->wait(); }

  std::shared_ptr<AsyncCollective::State> state;
};

}  // namespace

AsyncCollective::AsyncCollective(const std::shared_ptr<Group>& group, Call call, Tensor input,
                                 Tensor output, Device device)
    : state_(new State{group, std::move(call)}),
      results_{allocate({}, bool_, device, state_->call.function)} {
  if (input.defined()) operands_.push_back(std::move(input));
  if (output.defined()) {
    state_->output_shape = output.shape();
    state_->output_dtype = output.dtype();
    results_.push_back(std::move(output));
  }
  dispatch_into(Start(state_), inputs_of(operands_), results_);
}

// An eager call keeps its own operands alive, but a compiled one needs the second step for that.
AsyncCollective::~AsyncCollective() {
  if (has_landed_ || trace_ == nullptr || trace_ != Trace::current()) return;
  try {
    add_wait();
  } catch (const std::exception& error) {
    end_process(error.what());
  }
}

void AsyncCollective::require_same_trace() const {
  if (trace_ == Trace::current()) return;
  fail<ValueError>(state_->call.function,
                   "a compiled function must both start a call and wait for it, or do neither");
}

Tensor AsyncCollective::land() {
  has_landed_ = true;
  add_wait();
  return results_.size() > 1 ? results_[1] : Tensor();
}

void AsyncCollective::add_wait() {
  Inputs inputs = inputs_of(operands_);
  if (results_.size() > 1) inputs.push_back(&results_[1]);
  dispatch_into(Wait(state_), inputs, results_);
}

std::string describe(const Tensor& x) {
  return text(x.dtype(), ' ', x.shape(), " on ", x.device().type());
}

}  // namespace plait::detail::cluster
