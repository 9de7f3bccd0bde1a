// The list of back ends: the one place above them that knows their names.

#include "dispatch/devices.hpp"

#include <array>
#include <charconv>
#include <iomanip>
#include <mutex>

#include "backends/cpu/entry.hpp"
#include "backends/cuda/entry.hpp"
#include "backends/webgpu/entry.hpp"
#include "platform/fork.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/backend.hpp"

namespace plait {
namespace {

struct Family {
  std::string_view type;
  /// The devices, or why there are none. The first call looks for them.
  const detail::Discovery& (*search)();
  /// Null for the CPU.
  detail::GpuDriver* driver;

  /// Throws `ValueError` in a forked child that cannot use the devices.
  const detail::Discovery& discover() const {
    if (driver != nullptr) driver->require_own();
    const detail::Discovery& found = search();
    if (driver != nullptr && !found.backends.empty()) driver->note_started();
    return found;
  }

  /// The best one last.
  std::vector<detail::Backend*> usable_gpus() const {
    if (driver->is_inherited()) return {};
    const auto& backends = discover().backends;
    return {backends.rbegin(), backends.rend()};
  }
};

constexpr Family cuda_family{"cuda", detail::cuda::discover, &detail::cuda_driver};
constexpr Family webgpu_family{"webgpu", detail::webgpu::discover, &detail::webgpu_driver};
constexpr std::array families{Family{"cpu", detail::cpu::discover, nullptr}, cuda_family,
                              webgpu_family};

/// The back ends that users have added, with one device each.
struct Registered {
  static Registered& all() {
    static auto& registered = *new Registered();
    return registered;
  }

  /// Null if there is none. The mutex must be held.
  detail::Backend* find(std::string_view type) const {
    const auto match = std::ranges::find(backends, type, &detail::Backend::type);
    return match == backends.end() ? nullptr : *match;
  }

  std::mutex mutex;
  std::vector<detail::Backend*> backends;
};

detail::Backend& find_backend(std::string_view name) {
  const std::string_view type = name.substr(0, name.find(':'));
  const auto family = std::ranges::find(families, type, &Family::type);
  bool is_valid = family != families.end();
  int index = 0;
  if (type.size() < name.size()) {
    const char* end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + type.size() + 1, end, index);
    is_valid = is_valid && parsed.ec == std::errc() && parsed.ptr == end;
  }
  if (!is_valid) {
    Registered& registered = Registered::all();
    const std::scoped_lock lock(registered.mutex);
    if (auto* own = registered.find(name.substr(type.size()) == ":0" ? type : name)) return *own;
    detail::fail<ValueError>("Device", "unknown device ", std::quoted(name),
                             R"(; names look like "cpu", "cuda", "cuda:1" and "webgpu")");
  }
  const detail::Discovery& found = family->discover();
  const auto match = std::ranges::find(found.backends, index, &detail::Backend::index);
  if (match != found.backends.end()) return **match;
  detail::fail<ValueError>("Device", std::quoted(name), " is unavailable: ",
                           found.backends.empty() ? found.why_none
                                                  : detail::text("the last usable one is ",
                                                                 found.backends.back()->device()));
}

}  // namespace

Device::Device() : runtime_(detail::cpu::discover().backends.front()) {}
Device::Device(std::string_view name) : runtime_(&find_backend(name)) {}

std::vector<Device> devices(const DevicesOptions& options) {
  std::vector<Device> present{Device()};
  // Nothing is known of a user's device, so a GPU is preferred to it.
  {
    Registered& registered = Registered::all();
    const std::scoped_lock lock(registered.mutex);
    for (detail::Backend* backend : registered.backends) present.push_back(backend->device());
  }
  for (detail::Backend* backend : webgpu_family.usable_gpus()) {
    if (options.software || !detail::webgpu::is_software(*backend)) {
      present.push_back(backend->device());
    }
  }
  // CUDA comes last because it is the faster way to a GPU that Vulkan also shows.
  for (detail::Backend* backend : cuda_family.usable_gpus()) {
    present.push_back(backend->device());
  }
  return present;
}

Device detail::add_device(std::string_view type, const std::function<Backend*()>& make) {
  Registered& registered = Registered::all();
  const std::scoped_lock lock(registered.mutex);
  if (registered.find(type) != nullptr ||
      std::ranges::find(families, type, &Family::type) != families.end()) {
    fail<ValueError>("register_backend", "there is a device named ", std::quoted(type));
  }
  return registered.backends.emplace_back(make())->device();
}

void set_num_threads(int count) {
  if (count < 1) detail::fail<ValueError>("set_num_threads", count, " is less than 1");
  detail::set_thread_count(count);
}

int get_num_threads() { return detail::thread_count(); }

}  // namespace plait
