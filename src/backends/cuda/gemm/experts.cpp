// A few rows each read their expert's matrix. More are first put in the order of their experts.

#include "primitives/experts.hpp"

#include "backends/cuda/gemm/product.hpp"
#include "backends/cuda/mma/tensor_map.hpp"
#include "embedded/block_sum.hpp"
#include "embedded/fault.hpp"
#include "embedded/route.hpp"
#include "ir/builder.hpp"

namespace plait::detail::cuda {
namespace {

constexpr std::int64_t most_rows = 1 << 30;
/// As long as a step of a product, which so may read past the end of an expert's rows.
constexpr int gap_for_terms = 64;

/// The order of rows by their experts. See `route.cuh`.
class Routes {
 public:
  Routes(CudaBackend& backend, const Array& ids, std::int64_t experts, int gap,
         const char* function)
      : backend_(backend),
        ids_(ids),
        gap_(gap),
        function_(function),
        groups_(Array::allocate(backend, {experts, 2}, int32, function)),
        origins_(Array::allocate(backend, {ids.count() + gap * experts}, int32, function)) {
    if (origins_.count() > most_rows) {
      fail<ValueError>(function, "ids is ", ids.shape, ", and a GPU takes at most 2^30 of them");
    }
    launch(Stage::sort, {experts}, nullptr, nullptr);
  }

  /// x [tokens, slots, width] in that order, as [1, places, width].
  Array sorted(const Array& x) const {
    const Array source = in_chunks(backend_, x, function_);
    // Rows start at lines of the cache.
    const std::int64_t pitch = round_up(source.shape[2], 128 / x.dtype.itemsize());
    const Array result =
        Array::allocate(backend_, {1, origins_.count(), pitch}, x.dtype, function_);
    launch(Stage::collect, {.blocks_x = origins_.count(), .threads_x = 128}, &source, &result);
    return result.with_layout(result.sliced(2, 0, source.shape[2]));
  }

  void run(Product product, Product::Grouping grouping) const {
    product.grouping = grouping;
    product.groups = groups_.data();
    product.origins = origins_.data();
    multiply_tiles(backend_, product);
  }

 private:
  enum class Stage : std::uint8_t { sort, collect };

  void launch(Stage stage, LaunchShape shape, const Array* source, const Array* result) const {
    Arguments arguments;
    arguments.add_pointer(ids_.data());
    arguments.add(ids_.count());
    arguments.add(groups_.shape[0]);
    arguments.add_pointer(groups_.data());
    arguments.add_pointer(origins_.data());
    backend_.add_fault_arguments(arguments, function_);
    const bool collects = source != nullptr;
    const int size = collects ? source->dtype.itemsize() : 0;
    arguments.add_pointer(collects ? source->data() : nullptr);
    for (const int axis : {0, 1}) arguments.add(collects ? source->strides[axis] * size : 0);
    arguments.add(ids_.shape[1]);
    arguments.add(collects ? source->shape[2] * size / 16 : 0);
    arguments.add_pointer(collects ? result->data() : nullptr);
    arguments.add(collects ? result->shape[2] * size / 16 : 0);
    Kernel kernel(embedded::route);
    kernel.with("STAGE", static_cast<int>(stage)).with("GAP", gap_);
    backend_.launch(kernel.after(embedded::fault).after(embedded::block_sum), shape, arguments,
                    function_);
  }

  CudaBackend& backend_;
  const Array& ids_;
  int gap_;
  const char* function_;
  Array groups_;
  Array origins_;
};

}  // namespace

void CudaBackend::expert_matmul(const ExpertMatmul& matmul, Arrays inputs, Arrays outputs) {
  const char* function = matmul.function();
  const Array& x = *inputs[ExpertMatmul::x];
  const Array weight = transposed(*inputs[ExpertMatmul::weight]);
  const Array& ids = *inputs[ExpertMatmul::ids];
  const std::int64_t experts = weight.shape[0];
  Product product{{&matmul.epilogue, matmul.epilogue_operands(inputs, outputs)}, x, weight};

  if (2 * ids.count() <= std::max<std::int64_t>(experts, 8) && suits_rows(product, 1)) {
    const Choices choices{ids, experts};
    return multiply_rows(*this, product, &choices);
  }
  const Routes routes(*this, ids, experts, 0, function);
  product.a = routes.sorted(x);
  routes.run(product, Product::by_rows);
}

void CudaBackend::expert_gradient(const ExpertGradient& gradient, Arrays inputs,
                                  const Array& output) {
  const char* function = gradient.function();
  const Routes routes(*this, *inputs[ExpertGradient::ids], gradient.experts, gap_for_terms,
                      function);
  const auto sorted = [&](const Array& x) {
    const Array padded = routes.sorted(x);
    return padded.with_layout(padded.sliced(2, 0, x.shape[2]));
  };
  const Map epilogue(function, cast_program(compute_type(output.dtype), output.dtype),
                     output.shape);
  routes.run({{&epilogue, {output}},
              transposed(sorted(*inputs[ExpertGradient::y])),
              sorted(*inputs[ExpertGradient::x])},
             Product::by_terms);
}

}  // namespace plait::detail::cuda
