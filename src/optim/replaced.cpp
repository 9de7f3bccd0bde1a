#include "optim/replaced.hpp"

#include <mutex>
#include <set>

#include "dispatch/tensor.hpp"
#include "platform/fork.hpp"

namespace plait::detail {
namespace {

struct ReplacedParameters {
  static ReplacedParameters& all() {
    static ReplacedParameters* const instance = [] {
      auto* made = new ReplacedParameters;
      hold_across_fork(made->mutex);
      return made;
    }();
    return *instance;
  }

  std::mutex mutex;
  std::set<std::weak_ptr<TensorImpl>, std::owner_less<>> tensors;
  /// Dead tensors are dropped whenever the set has doubled.
  std::size_t limit = 0;
};

}  // namespace

void note_replaced(const Tensor& parameter) {
  if (!impl_of(parameter).is_leaf) return;
  auto& [mutex, tensors, limit] = ReplacedParameters::all();
  const std::scoped_lock lock(mutex);
  if (tensors.size() >= limit) {
    std::erase_if(tensors, [](const auto& x) { return x.expired(); });
    limit = 2 * tensors.size();
  }
  tensors.insert(TensorAccess::handle(parameter));
}

bool was_replaced(const Tensor& parameter) {
  auto& [mutex, tensors, limit] = ReplacedParameters::all();
  const std::scoped_lock lock(mutex);
  return tensors.contains(TensorAccess::handle(parameter));
}

}  // namespace plait::detail
