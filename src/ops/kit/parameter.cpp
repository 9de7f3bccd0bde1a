#include "ops/kit/parameter.hpp"

#include "dispatch/trace.hpp"

namespace plait::detail {

Tensor element_at(const Tensor& words, int which, DType dtype) {
  const Array& array = array_of(words);
  const std::int64_t offset = (array.offset + which) * int64.itemsize() / dtype.itemsize();
  return tensor_of({{{}, {}, offset}, dtype, array.storage});
}

Parameter word_of(const HostInput& input, int which) {
  if (input.traced.defined()) return element_at(input.traced, which, int64);
  return Scalar(static_cast<std::int64_t>(input.words[which]));
}

Parameter HostNumber::in(DType dtype, Device device) const {
  if (!read_ || Trace::current() == nullptr) return Scalar(now_);
  for (const Tensor& x : traced_) {
    if (x.dtype() == dtype && x.device() == device) return x;
  }
  const auto source = [read = read_, dtype] {
    HostWords words{};
    Scalar(read()).store(dtype, words.data(), "compile");
    return words;
  };
  return traced_.emplace_back(element_at(read_host_input(source, device).traced, 0, dtype));
}

}  // namespace plait::detail
