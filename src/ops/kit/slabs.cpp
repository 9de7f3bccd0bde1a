#include "ops/kit/slabs.hpp"

#include "dispatch/dispatch.hpp"
#include "dispatch/trace.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "platform/integers.hpp"

namespace plait::detail {

Tensor by_slabs(Device device, std::int64_t count, std::int64_t bytes_each,
                const std::function<Tensor(std::int64_t first, std::int64_t length)>& slab) {
  // It does not grow with the threads, since a sum's order may depend on its shape.
  constexpr std::int64_t slab_bytes = 6 << 20;
  const std::int64_t length = ceil_div(slab_bytes, std::max<std::int64_t>(bytes_each, 1));
  // Joining the slabs takes a pass, which only many repay.
  if (device.type() != "cpu" || Trace::current() != nullptr || count <= 3 * length)
    return slab(0, count);
  Tensors parts{slab(0, length)};
  const Tensor whole =
      is_tracked({parts.data()})
          ? Tensor()
          : empty(joined({count}, sublist(parts[0].shape(), 1)), {parts[0].dtype(), device});
  for (std::int64_t first = 0; first < count; first += length) {
    if (first > 0) parts.push_back(slab(first, std::min(length, count - first)));
    if (!whole.defined()) continue;
    narrow(whole, 0, first, parts[0].shape(0)).assign(parts[0]);
    parts.clear();
  }
  return whole.defined() ? whole : concat(parts);
}

}  // namespace plait::detail
