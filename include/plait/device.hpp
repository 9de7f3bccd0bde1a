#pragma once

#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace plait {

namespace detail {
class Runtime;
}

/// Where a tensor lives. A `Device` always names one that is present.
class Device {
 public:
  /// The CPU.
  Device();
  /// `"cpu"`, `"cuda"`, `"cuda:1"` or `"webgpu"`. Throws `ValueError`, saying why, if it is not
  /// available.
  Device(std::string_view name);
  Device(const char* name) : Device(std::string_view(name)) {}
  Device(const std::string& name) : Device(std::string_view(name)) {}

  /// `"cpu"`, `"cuda"`, `"webgpu"`, or a type from `register_backend`.
  std::string_view type() const;
  /// Which of the devices of its type it is.
  int index() const;
  /// The type, followed by the index unless that is 0: `"cuda"`, `"cuda:1"`.
  std::string name() const;

  friend bool operator==(Device, Device) = default;

 private:
  friend class detail::Runtime;
  explicit Device(detail::Runtime& runtime) : runtime_(&runtime) {}

  detail::Runtime* runtime_;
};

/// Writes the device's name.
std::ostream& operator<<(std::ostream& out, Device device);

struct DevicesOptions {
  /// Also list software adapters, such as Mesa's lavapipe, on which the CPU acts as a GPU. They
  /// are for testing, being far slower than `"cpu"`. WebGPU offers one only if it finds no GPU.
  bool software = false;
};

/// The devices that are present: the CPU first, and the best last. After the CPU come those from
/// `register_backend`, then WebGPU's, then CUDA's. Within a type the first choice has index 0, so
/// it is listed last. To give each rank a GPU of its own, name it: `"cuda:1"`.
///
/// Software adapters are left out unless `software` is set, but `"webgpu"` still opens one.
std::vector<Device> devices(const DevicesOptions& options = {});

}  // namespace plait
#pragma GCC visibility pop
