#include "embedded/gemv.hpp"

#include <bit>

#include "backends/cuda/gemm/product.hpp"
#include "backends/cuda/mma/tensor_map.hpp"
#include "embedded/fault.hpp"

namespace plait::detail::cuda {
namespace {

std::int64_t step_along(const Array& x, int axis) {
  return x.shape[axis] > 1 ? x.strides[axis] : 0;
}

/// The most terms that are aligned as one vector in each line of both operands.
int vector_width(const Array& a, const Array& b) {
  const int size = a.dtype.itemsize();
  const std::int64_t steps =
      b.shape[1] | step_along(a, 0) | step_along(a, 1) | step_along(b, 0) | step_along(b, 2);
  const std::uint64_t bits = reinterpret_cast<std::uintptr_t>(a.data()) |
                             reinterpret_cast<std::uintptr_t>(b.data()) | steps * size | 16;
  return (1 << std::countr_zero(bits)) / size;
}

}  // namespace

bool suits_rows(const Product& product, std::int64_t rows) {
  if (product.b.strides[1] != 1 || !product.scales.empty()) return false;
  const int size = product.a.dtype.itemsize();
  const bool is_sparse = product.metadata != nullptr;
  // Tiles would need a copy of b.
  if ((size <= 2 || is_sparse) && !is_in_chunks(transposed(product.b))) return rows <= 8;
  // Past these, converting and multiplying take longer than reading.
  return size > 2 ? rows <= 4 : size == 2 && !is_sparse && rows <= 2;
}

void multiply_rows(CudaBackend& backend, const Product& product, const Choices* choices) {
  const char* function = product.function();
  const Array a =
      product.a.strides[2] == 1 ? product.a : backend.copy_as(product.a, product.a.dtype, function);
  const Array& b = product.b;
  const std::int64_t items = choices != nullptr ? choices->ids.count() : product.batches();
  Kernel kernel(embedded::gemv);
  const bool is_sparse = product.metadata != nullptr;
  kernel.with("A", a.dtype)
      .with("B", b.dtype)
      .with("IS_SPARSE", is_sparse)
      .with("Sum", compute_type(a.dtype));
  kernel.with("ROWS", choices != nullptr ? 1 : product.rows());
  kernel.with("WIDTH", std::min(vector_width(a, b), is_sparse ? 2 : 16));
  kernel.with("CHOOSES", choices != nullptr).after(embedded::fault);
  product.epilogue.define(kernel, 1);

  Arguments arguments;
  arguments.add_pointer(a.data());
  arguments.add_pointer(b.data());
  for (const std::int64_t word : {step_along(a, 0), step_along(a, 1), step_along(b, 0),
                                  step_along(b, 2), items, product.columns(), b.shape[1]}) {
    arguments.add(word);
  }
  arguments.add_pointer(is_sparse ? product.metadata->data() : nullptr);
  arguments.add_pointer(choices != nullptr ? choices->ids.data() : nullptr);
  arguments.add(choices != nullptr ? a.shape[1] : 1);
  arguments.add(choices != nullptr ? choices->matrices : 0);
  backend.add_fault_arguments(arguments, function);
  product.epilogue.add_to(arguments);
  backend.launch(kernel, {items * ceil_div(product.columns(), threads_in_block / 32)}, arguments,
                 function);
}

}  // namespace plait::detail::cuda
