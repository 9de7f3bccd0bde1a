// Weights of 4 bits: each block of 32 has a float16 scale, and then two elements in each byte.

#include <iostream>
#include <plait/plait.hpp>

namespace pl = plait;
using pl::Tensor;

int main(int count, char** arguments) try {
  // An element is scale * (code - 8). Encoding, decoding and products all follow from this.
  const pl::BlockLayout layout{
      .codes = {.fields = {{.byte = 2, .bits = 4}}, .offset = 8},
      .scale = {.fields = {{.byte = 0, .bits = 16}}, .encoding = pl::Encoding::float16},
  };
  const pl::DType q4 =
      pl::register_dtype({.name = "q4", .block_size = 32, .block_bytes = 18, .layout = layout});

  const Tensor weight = pl::random::normal({.shape = {64, 256}});
  const Tensor packed = weight.astype(q4).to_device(count > 1 ? arguments[1] : "cpu");
  const pl::Index part = {pl::slice(8, 16), pl::slice(64, 128)};
  const Tensor error = packed[part].astype(pl::float32).to_device("cpu") - weight[part];
  const Tensor x = pl::ones({256}, {.device = packed.device()});
  std::cout << "the first row sums to " << weight[0].sum().item() << ", or in 4 bits to "
            << pl::nn::linear(x, pl::nn::pack(packed))[0].item() << '\n';
  std::cout << packed.dtype() << " takes " << packed.nbytes() << " bytes for " << weight.nbytes()
            << "\nlargest error " << abs(error).max().item() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
