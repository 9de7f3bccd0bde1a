#include "core/variable_number.hpp"

#include <mutex>
#include <unordered_map>

namespace plait {
namespace detail {
namespace {

struct LiveNumbers {
  std::mutex mutex;
  std::unordered_map<std::uint64_t, std::weak_ptr<VariableNumber>> by_id;
};

/// Never destroyed, since a compiled function may be a global variable.
LiveNumbers& live_numbers() {
  static auto* numbers = new LiveNumbers;
  return *numbers;
}

}  // namespace

VariableNumber::VariableNumber(double value) : scalar_(value) {
  static std::atomic<std::uint64_t> last_id = 0;
  scalar_.variable_ = ++last_id;
}

VariableNumber::~VariableNumber() {
  const std::scoped_lock lock(live_numbers().mutex);
  live_numbers().by_id.erase(scalar_.variable_);
}

std::shared_ptr<VariableNumber> VariableNumber::make(double value) {
  std::shared_ptr<VariableNumber> number(new VariableNumber(value));
  const std::scoped_lock lock(live_numbers().mutex);
  live_numbers().by_id[number->scalar_.variable_] = number;
  return number;
}

std::shared_ptr<VariableNumber> VariableNumber::of(const Scalar& scalar) {
  if (scalar.variable_ == 0) return nullptr;
  const std::scoped_lock lock(live_numbers().mutex);
  const auto found = live_numbers().by_id.find(scalar.variable_);
  return found == live_numbers().by_id.end() ? nullptr : found->second.lock();
}

}  // namespace detail

void Scalar::note_read() const {
  if (const auto number = detail::VariableNumber::of(*this)) number->note_read();
}

}  // namespace plait
