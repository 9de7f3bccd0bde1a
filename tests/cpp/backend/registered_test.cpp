// The example's device against the CPU. It is a program of its own, since a device stays listed.

#include "devices.hpp"
#include "plain_device.hpp"

namespace {

namespace pl = plait;
using pl::slice;
using pl::Tensor;

pl::Device plain() {
  static const pl::Device device = pl::register_backend(plain_device());
  return device;
}

Tensor attended(const Tensor& x) {
  const Tensor heads = x.reshape({1, 2, 3, 6});
  return pl::nn::attention(heads, heads, heads, {.causal = true});
}

TEST(RegisteredBackend, GetsTheCompositionsOfItsKernels) {
  const auto normed = [](const Tensor& x) { return pl::nn::softmax(pl::nn::layer_norm(x)); };
  const std::vector<pl::UnaryFunction> functions{
      [](const Tensor& x) { return tanh(x.mT() * x[0]) + exp(flip(x)); },
      [](const Tensor& x) { return x.astype(pl::bfloat16) * 3 / 7; },
      [](const Tensor& x) { return ((x * 99).astype(pl::int8) * 5 % 7) << 1; },
      [](const Tensor& x) { return abs(sqrt(x.astype(pl::complex64)).mT().copy() + 1); },
      [](const Tensor& x) { return x.var({.axis = 0}) + x.argmax({.axis = 1}); },
      [](const Tensor& x) { return matmul(x.reshape({3, 2, 6}), x.mT()); },
      [](const Tensor& x) { return pl::nn::linear(x, x.astype(pl::bfloat16), x[0]); },
      [](const Tensor& x) { return pl::quant::hqq(x, {.bits = 2, .group = 6}).codes; },
      [](const Tensor& x) {
        return cumulative_sum(x, {.axis = 0}) * sort(x, {.descending = true});
      },
      [](const Tensor& x) { return x[argsort(x[0])]; },
      [](const Tensor& x) {
        return pl::linalg::inv(x + 5 * pl::eye(6, {}, {.device = x.device()}));
      },
      [](const Tensor& x) { return pl::special::gammaln(abs(x)); },
      pl::grad([](const Tensor& x) { return x[argmax(x, {.axis = 0})].prod(); }),
      pl::grad([&](const Tensor& x) { return normed(x)[{slice(), 0}].sum(); }),
      pl::grad([](const Tensor& x) { return attended(x).sum(); }),
      [&](const Tensor& x) {
        return pl::compile([&](const pl::Tensors& in) { return pl::Tensors{normed(in[0] * 2)}; })(
            {x})[0];
      }};
  const Tensor x = sin(pl::arange(1, 37)).reshape({6, 6});
  for (std::size_t i = 0; i < functions.size(); ++i) {
    const Tensor expected = functions[i](x).astype(pl::float64);
    const Tensor found = functions[i](x.to_device(plain()));
    EXPECT_EQ(found.device(), plain());
    EXPECT_LE(abs(found.to_device("cpu") - expected).max().item<double>(),
              1e-5 * abs(expected).max().item<double>())
        << "function " << i;
  }
}

TEST(RegisteredBackend, IsNamedAndListed) {
  EXPECT_EQ(plain().name(), "plain");
  EXPECT_EQ(pl::Device("plain:0"), plain());
  EXPECT_THROW(pl::Device("plain:1"), pl::ValueError);
  EXPECT_EQ(std::ranges::count(pl::devices(), pl::Device("plain")), 1);
  // It comes after the CPU and before every GPU.
  const std::vector<pl::Device> listed = pl::devices({.software = true});
  EXPECT_EQ(listed.front(), pl::Device());
  EXPECT_TRUE(std::none_of(listed.begin(), std::ranges::find(listed, plain()), [](pl::Device d) {
    return d.type() == "cuda" || d.type() == "webgpu";
  }));
  EXPECT_EQ(pl::device_info(plain()).name, "Plain loops");
}

TEST(RegisteredBackend, ReportsIndicesAndMissingKernels) {
  const Tensor x = pl::ones({4}, {.device = plain()});
  EXPECT_THROW(x[pl::asarray({4}, {.device = plain()})], pl::IndexError);
  pl::backend::Definition partial = plain_device();
  partial.type = "partial";
  partial.reduce = nullptr;
  const Tensor y = x.to_device(pl::register_backend(partial)) + 1;
  EXPECT_EQ(numbers(y), Numbers(4, 2));
  EXPECT_EQ(message_of<pl::ValueError>([&] { y.sum(); }),
            "sum: needs the reduce kernel, which partial does not have");
}

TEST(RegisteredBackend, IsChecked) {
  plain();
  pl::backend::Definition definition = plain_device();
  for (const char* type : {"cuda", "", "a:1", "plain"}) {
    definition.type = type;
    EXPECT_THROW(pl::register_backend(definition), pl::ValueError);
  }
  definition.type = "fresh";
  EXPECT_THROW(pl::register_backend(definition, pl::backend::version + 1), pl::ValueError);
  definition.upload = nullptr;
  EXPECT_THROW(pl::register_backend(definition), pl::ValueError);
}

}  // namespace
