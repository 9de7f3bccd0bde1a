#include <set>

#include "dispatch/dispatch.hpp"
#include "plait/extend.hpp"
#include "primitives/backend.hpp"
#include "transforms/vmap/batching.hpp"

namespace plait {
namespace detail {
namespace {

using Kernel = std::function<void(const KernelCall&)>;

/// A copy of the name that outlives the profiles and errors that may hold it.
const char* lasting(const std::string& name) {
  static std::mutex mutex;
  static auto& names = *new std::set<std::string>();
  const std::scoped_lock lock(mutex);
  return names.insert(name).first->c_str();
}

std::vector<KernelOperand> operands_of(Arrays arrays) {
  std::vector<KernelOperand> operands;
  for (const Array* array : arrays)
    operands.push_back(
        {{array->shape, array->dtype}, array->count() > 0 ? array->data() : nullptr});
  return operands;
}

struct CustomKernel final : PrimitiveBase<CustomKernel>, Batchable {
  CustomKernel(const char* function, std::shared_ptr<const Kernel> code,
               std::vector<TensorSpec> results)
      : PrimitiveBase(function), kernel(std::move(code)), specs(std::move(results)) {}

  const char* name() const override { return "CustomKernel"; }
  /// Calls of a user's kernel are never taken for each other.
  bool operator==(const CustomKernel& other) const { return this == &other; }
  /// Nothing says that a user's kernel can be recorded, or run only for its compiling.
  bool has_effects() const override { return true; }

  void infer(Arrays /*inputs*/, std::size_t which, Array& output) const override {
    output.shape = specs[which].shape;
    output.dtype = specs[which].dtype;
  }

  void run(Backend& backend, Arrays inputs, Arrays outputs) const override {
    (*kernel)(
        {operands_of(inputs), operands_of(outputs), backend.device(), backend.current_stream()});
  }

  /// The kernel knows only one example's shapes.
  Tensors batch(const BatchedCall& /*call*/) const override { return {}; }

  std::shared_ptr<const Kernel> kernel;
  std::vector<TensorSpec> specs;
};

Tensors call(const char* function, const std::shared_ptr<const CustomOp>& op, Tensors inputs) {
  if (inputs.empty()) fail<ValueError>(function, "needs a tensor, which tells the device");
  const Device device = inputs[0].device();
  if (!Backend::of(device).has_addresses())
    fail<ValueError>(function, "tensors on ", device, " have no address to give a kernel");
  const auto kernel = op->kernels.find(device.type());
  if (kernel == op->kernels.end() || !kernel->second)
    fail<ValueError>(function, "has no kernel for ", device);
  std::vector<TensorSpec> specs;
  for (Tensor& x : inputs) {
    x = x.contiguous();
    specs.push_back({x.shape(), x.dtype()});
  }
  const CustomKernel primitive(function, {op, &kernel->second}, op->outputs(specs));
  Tensors outputs(primitive.specs.size());
  dispatch(primitive, no_rules, inputs_of(inputs), outputs);
  return outputs;
}

}  // namespace
}  // namespace detail

Function custom_op(CustomOp definition) {
  if (definition.name.empty() || !definition.outputs || definition.kernels.empty())
    detail::fail<ValueError>("custom_op", "needs a name, outputs and a kernel");
  const char* function = detail::lasting(definition.name);
  const auto op = std::make_shared<const CustomOp>(std::move(definition));
  return custom_gradient([=](const Tensors& inputs) { return detail::call(function, op, inputs); },
                         op->vjp, op->jvp);
}

}  // namespace plait
