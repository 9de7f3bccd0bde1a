#include "dispatch/hooks.hpp"

#include "dispatch/trace.hpp"

namespace plait {
namespace detail {

std::uint64_t Hooks::add(std::size_t output, Call call) {
  auto entry = std::make_shared<const Entry>(Entry{output, std::move(call)});
  const std::scoped_lock lock(mutex_);
  entries_.emplace(added_, std::move(entry));
  note_change();
  return added_++;
}

void Hooks::note_change() {
  static std::atomic<std::uint64_t> changes{0};
  version_ = entries_.empty() ? 0 : ++changes;
}

void Hooks::remove(std::uint64_t number) {
  std::unique_lock lock(mutex_);
  const auto removed = entries_.extract(number);
  note_change();
  lock.unlock();
}

Tensor Hooks::apply(std::size_t output, Tensor gradient) const {
  std::unique_lock lock(mutex_);
  const auto entries = entries_;
  lock.unlock();
  for (const auto& [number, entry] : entries) {
    if (entry->output != output) continue;
    const std::uint64_t version = array_of(gradient).storage->version();
    const std::optional<Tensor> other = entry->call(gradient);
    if (array_of(gradient).storage->version() != version) {
      fail<ValueError>("register_hook", "the hook wrote to a gradient that other tensors may ",
                       "share; return a new one instead");
    }
    if (!other) continue;
    check_like(*other, gradient, "register_hook", "the hook's result");
    gradient = *other;
  }
  return gradient;
}

std::vector<Hooks::Call> Hooks::copy_calls() const {
  std::unique_lock lock(mutex_);
  const auto entries = entries_;
  lock.unlock();
  std::vector<Call> calls;
  calls.reserve(entries.size());
  for (const auto& [number, entry] : entries) calls.push_back(entry->call);
  return calls;
}

}  // namespace detail

Hook Tensor::register_hook(std::function<std::optional<Tensor>(const Tensor&)> hook) const {
  constexpr const char* function = "register_hook";
  if (!hook) detail::fail<ValueError>(function, "the hook is empty");
  if (detail::Trace::is_fusing()) {
    detail::fail<ValueError>(function, "a fused function has no tensors of its own to hook; ",
                             "register the hook on an argument or a result, outside it");
  }
  const detail::Edge edge = detail::history_of(*this, function);
  if (!edge) detail::fail<ValueError>(function, "the tensor does not require a gradient");
  if (const auto* trace = detail::Trace::current();
      trace != nullptr && edge.node->sequence() < trace->first_sequence()) {
    detail::fail<ValueError>(function, "a replay cannot add a hook to an argument or a captured ",
                             "tensor; register it outside the compiled function");
  }
  // A view's history may have been derived just now, and later uses must find the same node.
  detail::set_history(*this, edge);
  const std::shared_ptr<detail::Hooks> hooks = edge.node->hooks(true);
  return Hook([weak = std::weak_ptr(hooks), number = hooks->add(edge.output, std::move(hook))] {
    if (const auto alive = weak.lock()) alive->remove(number);
  });
}

}  // namespace plait
