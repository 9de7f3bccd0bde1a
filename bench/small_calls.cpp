// Times a sample of the small calls from C++, for small_calls.py. Its arguments are the sizes of
// the operands: a vector's, and then a matrix's rows and columns.

#include <algorithm>
#include <array>
#include <chrono>
#include <exception>
#include <iostream>
#include <plait/plait.hpp>
#include <string>

namespace {

namespace pl = plait;

/// Prints the median seconds of a call after its spelling in Python.
template <class Call>
void report(const char* spelling, const Call& call) {
  constexpr int count = 5000;
  std::array<double, 7> rounds{};
  for (double& seconds : rounds) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) call();
    seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count;
  }
  std::ranges::sort(rounds);
  std::cout << spelling << '\t' << rounds[rounds.size() / 2] << '\n';
}

void report_all(std::int64_t n, std::int64_t rows, std::int64_t columns) {
  const auto reals = [](const pl::Shape& shape) {
    return pl::random::uniform(-3, 3, {.shape = shape});
  };
  const pl::Tensor v = reals({n}), w = reals({n}), row = reals({columns});
  const pl::Tensor m = reals({rows, columns}), m2 = reals({rows, columns}),
                   mask = reals(m.shape()) > 0;
  const pl::Tensor ids = pl::random::integers(0, rows, {.shape = {rows}});
  report("pl.add(x0, x1)", [&] { return v + w; });
  report("pl.add(m, row)", [&] { return m + row; });
  report("pl.exp(x0)", [&] { return pl::exp(v); });
  report("pl.where(mask, m, m2)", [&] { return pl::where(mask, m, m2); });
  report("pl.transpose(m)", [&] { return m.T(); });
  report("pl.concat([m, m2], axis=1)", [&] { return pl::concat({m, m2}, {.axis = 1}); });
  report("pl.take(m, ids, axis=0)", [&] { return pl::take(m, ids, {.axis = 0}); });
  report("pl.sum(m, axis=1)", [&] { return m.sum({.axis = 1}); });
  report("pl.argmax(v)", [&] { return v.argmax(); });
  report("pl.sort(v)", [&] { return pl::sort(v); });
  report("pl.matmul(m, row)", [&] { return pl::matmul(m, row); });
  report("pl.nn.softmax(m)", [&] { return pl::nn::softmax(m); });
  report("pl.nn.layer_norm(m, row, row)", [&] { return pl::nn::layer_norm(m, row, row); });
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 4) {
    std::cerr << "usage: small_calls LENGTH ROWS COLUMNS\n";
    return 2;
  }
  report_all(std::stoll(arguments[1]), std::stoll(arguments[2]), std::stoll(arguments[3]));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
