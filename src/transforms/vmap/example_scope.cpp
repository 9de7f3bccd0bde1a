#include "transforms/vmap/example_scope.hpp"

#include <atomic>
#include <utility>

#include "dispatch/trace.hpp"
#include "plait/operators.hpp"

namespace plait::detail {
namespace {

thread_local ExampleScope* innermost_scope = nullptr;
std::atomic<std::uint64_t> scope_count{0};

}  // namespace

ExampleScope::ExampleScope(std::int64_t size)
    : size_(size), number_(scope_count++), outer_(std::exchange(innermost_scope, this)) {}

ExampleScope::~ExampleScope() { innermost_scope = outer_; }

std::uint64_t ExampleScope::next_number() { return scope_count; }

std::optional<ExampleScope::Position> ExampleScope::position(std::uint64_t since, Device device) {
  std::optional<Position> found;
  // Work that is run untraced belongs to no example.
  if (Trace::current() == nullptr) return found;
  for (ExampleScope* scope = innermost_scope; scope != nullptr && scope->number_ >= since;
       scope = scope->outer_) {
    const Tensor own = scope->index_on(device);
    found = found ? Position{found->count * scope->size_, own * found->count + found->index}
                  : Position{scope->size_, own};
  }
  return found;
}

Tensor ExampleScope::index_on(Device device) {
  const auto known = std::ranges::find(indices_, device, &Tensor::device);
  if (known != indices_.end()) return *known;
  return indices_.emplace_back(
      tensor_of({{}, int64, std::make_shared<Storage>(Runtime::of(device))}));
}

}  // namespace plait::detail
