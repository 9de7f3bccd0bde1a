// A decaying running sum, y[t] = x[t] + y[t - 1] / 2, as an operation with kernels of its own.

#include <iostream>
#include <plait/plait.hpp>

namespace pl = plait;

void decay_on_cuda(const float* x, float* y, std::int64_t rows, std::int64_t length, int device,
                   void* stream);

namespace {

std::int64_t rows_of(const pl::KernelOperand& x) { return x.shape[0]; }

void decay_on_cpu(const pl::KernelCall& call) {
  const auto* x = static_cast<const float*>(call.inputs[0].data);
  auto* y = static_cast<float*>(call.outputs[0].data);
  const std::int64_t length = call.inputs[0].shape[1];
  // Rows are independent, so Plait's threads share them, at least 16,384 elements at a time.
  pl::parallel_for(rows_of(call.inputs[0]), 16384 / length + 1,
                   [&](std::int64_t begin, std::int64_t end) {
                     for (std::int64_t i = begin * length; i < end * length; ++i)
                       y[i] = x[i] + (i % length > 0 ? y[i - 1] / 2 : 0);
                   });
}

pl::Tensor decay(const pl::Tensor& x);

pl::CustomOp definition() {
  using pl::Tensors;
  pl::CustomOp op{.name = "decay", .kernels = {{"cpu", decay_on_cpu}}};
  op.outputs = [](const std::vector<pl::TensorSpec>& inputs) {
    if (inputs[0].dtype != pl::float32 || inputs[0].shape.size() != 2)
      throw pl::ValueError("decay: needs a float32 matrix");
    return inputs;
  };
#ifdef WITH_CUDA
  op.kernels["cuda"] = [](const pl::KernelCall& call) {
    decay_on_cuda(static_cast<const float*>(call.inputs[0].data),
                  static_cast<float*>(call.outputs[0].data), rows_of(call.inputs[0]),
                  call.inputs[0].shape[1], call.device.index(), call.stream);
  };
#endif
  // It is linear, and its transpose runs backwards in time.
  op.vjp = [](const Tensors& /*inputs*/, const Tensors& /*outputs*/, const Tensors& seeds) {
    return Tensors{flip(decay(flip(seeds[0], {.axis = 1})), {.axis = 1})};
  };
  op.jvp = [](const Tensors& /*inputs*/, const Tensors& /*outputs*/, const Tensors& seeds) {
    return Tensors{decay(seeds[0])};
  };
  return op;
}

pl::Tensor decay(const pl::Tensor& x) {
  static const pl::Function function = pl::custom_op(definition());
  return function({x})[0];
}

}  // namespace

int main(int count, char** arguments) try {
  const pl::Device device = count > 1 ? arguments[1] : "cpu";
  const pl::Tensor x = pl::asarray({{8.0, 0.0, 1.0}}, {.device = device}).set_requires_grad();
  const pl::Tensor y = decay(x);
  y.sum().backward();
  const auto compiled =
      pl::compile([](const pl::Tensors& in) { return pl::Tensors{decay(in[0] * 2) + 1}; });
  compiled({pl::zeros_like(x)});
  std::cout << "result " << y.detach() << "\ngradient " << x.grad().value_or(pl::Tensor())
            << "\ncompiled " << compiled({x.detach()})[0] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
