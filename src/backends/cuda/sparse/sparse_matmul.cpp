// Sparse products. cuSPARSE multiplies vectors by floats in sorted rows without duplicates. Plait's
// own kernels take the rest, which they do faster, and everything if results must repeat.

#include "primitives/sparse_matmul.hpp"

#include <cusparse.h>

#include <bit>

#include "backends/cuda/runtime/backend.hpp"
#include "backends/cuda/sparse/sparse_params.hpp"
#include "backends/cuda/vendor/data_type.hpp"
#include "plait/runtime.hpp"

namespace plait::detail::cuda {
namespace {

struct Cusparse : SharedLibrary {
  Cusparse()
      : SharedLibrary(text("libcusparse.so.", CUSPARSE_VER_MAJOR),
                      "sparse: cuSPARSE, of the CUDA toolkit,", toolkit_folders()) {}

  PLAIT_IMPORT(cusparseCreate);
  PLAIT_IMPORT(cusparseGetErrorString);
  PLAIT_IMPORT(cusparseSetStream);
  PLAIT_IMPORT(cusparseCreateConstCsr);
  PLAIT_IMPORT(cusparseCreateDnVec);
  PLAIT_IMPORT(cusparseDestroySpMat);
  PLAIT_IMPORT(cusparseDestroyDnVec);
  PLAIT_IMPORT(cusparseSpMV_bufferSize);
  PLAIT_IMPORT(cusparseSpMV);
};

void check(cusparseStatus_t status, const char* function) {
  if (status == CUSPARSE_STATUS_SUCCESS) return;
  if (status == CUSPARSE_STATUS_ALLOC_FAILED)
    fail<MemoryError>(function, "cuSPARSE is out of memory");
  fail<Error>(function, "cuSPARSE error: ", library<Cusparse>().cusparseGetErrorString(status));
}

/// The library's state for one GPU. Workspaces are the caller's, so streams can take turns at it.
struct Handle {
  static Handle& of(const CudaBackend& backend) {
    static std::mutex all_mutex;
    static auto& all = *new std::unordered_map<int, Handle>();
    const std::scoped_lock lock(all_mutex);
    return all[backend.index()];
  }

  std::mutex mutex;
  std::atomic<cusparseHandle_t> handle = nullptr;
};

/// Only the library's most travelled path is taken: aligned operands that 32 bits can count.
bool suits_cusparse(const SparseMatmul& product, Arrays inputs, const Array& output) {
  const auto is_aligned = [](const Array* x) {
    return reinterpret_cast<std::uintptr_t>(x->data()) % 16 == 0;
  };
  const std::int64_t largest = std::max(output.count(), inputs[SparseMatmul::x]->count());
  return product.is_canonical && output.dtype.is_inexact() && !is_deterministic() &&
         inputs[SparseMatmul::indices]->dtype == int32 && largest >> 31 == 0 &&
         width_of(output) == 1 && std::ranges::all_of(inputs, is_aligned) && is_aligned(&output);
}

/// One product through cuSPARSE.
class LibraryProduct {
 public:
  LibraryProduct(cusparseHandle_t handle, Arrays inputs, const Array& output, const char* function)
      : handle_(handle),
        x_(*inputs[SparseMatmul::x]),
        y_(output),
        function_(function),
        type_(data_type(output.dtype)) {
    Scalar(1).store(output.dtype, &one_, function);
    const Array& values = *inputs[SparseMatmul::values];
    cusparseConstSpMatDescr_t matrix = nullptr;
    check(library_.cusparseCreateConstCsr(&matrix, y_.shape[0], x_.shape[0], values.count(),
                                          inputs[SparseMatmul::starts]->data(),
                                          inputs[SparseMatmul::indices]->data(), values.data(),
                                          CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                                          CUSPARSE_INDEX_BASE_ZERO, type_),
          function);
    matrix_ = {matrix, library_.cusparseDestroySpMat};
  }

  void run() const {
    const auto x = vector(x_);
    const auto y = vector(y_);
    // The two routines differ in their last argument: where the workspace's size goes, or its
    // start.
    const auto call = [&](auto routine, auto* last) {
      check(routine(handle_, CUSPARSE_OPERATION_NON_TRANSPOSE, &one_, matrix_.get(), x.get(),
                    &zero_, y.get(), type_, CUSPARSE_SPMV_ALG_DEFAULT, last),
            function_);
    };
    std::size_t bytes = 0;
    call(library_.cusparseSpMV_bufferSize, &bytes);
    const Array workspace =
        Array::allocate(y_.runtime(), {static_cast<std::int64_t>(bytes) + 1}, uint8, function_);
    call(library_.cusparseSpMV, workspace.data());
  }

 private:
  std::shared_ptr<cusparseDnVecDescr> vector(const Array& dense) const {
    cusparseDnVecDescr_t made = nullptr;
    check(library_.cusparseCreateDnVec(&made, dense.count(), dense.data(), type_), function_);
    return {made, library_.cusparseDestroyDnVec};
  }

  const Cusparse& library_ = library<Cusparse>();
  cusparseHandle_t handle_;
  const Array& x_;
  const Array& y_;
  const char* function_;
  cudaDataType type_;
  /// Each holds a number of the product's dtype.
  alignas(16) std::complex<double> one_;
  alignas(16) std::complex<double> zero_;
  std::shared_ptr<const cusparseSpMatDescr> matrix_;
};

/// See `sparse_matmul.cuh`.
void multiply_stretches(CudaBackend& backend, Arrays inputs, const Array& output,
                        const char* function) {
  using Stage = kernels::SparseStage;
  const bool is_vector = width_of(output) == 1;
  const int span = is_vector ? 8 : 1;
  const SparseWork work(inputs, span);
  const Array carries =
      Array::allocate(backend, {work.stretches, work.width}, output.dtype, function);
  const kernels::SparseMatmulParams<> params{
      .values = inputs[SparseMatmul::values]->data(),
      .x = inputs[SparseMatmul::x]->data(),
      .starts = inputs[SparseMatmul::starts]->data(),
      .indices = inputs[SparseMatmul::indices]->data(),
      .tile_rows = inputs[SparseMatmul::tile_rows]->data(),
      .order = work.has_order ? inputs[SparseMatmul::order]->data() : nullptr,
      .y = output.data(),
      .carries = carries.data(),
      .rows = work.rows,
      .entries = work.entries,
      .width = work.width,
      .tiles = work.tiles,
      .stretches = work.stretches};
  const auto launch = [&](Stage stage, std::int64_t blocks) {
    KernelSpec kernel("backends/cuda/sparse/sparse_matmul.cuh", "SparseMatmulKernel");
    kernel.with("Element", output.dtype).with("Index", inputs[SparseMatmul::indices]->dtype);
    kernel.with("TILE", SparseMatmul::tile).with("SPAN", span).with("HAS_ORDER", work.has_order);
    kernel.with("STAGE", stage);
    backend.launch(kernel, {blocks}, Arguments(params), function);
  };
  const std::int64_t blocks = ceil_div(carries.count(), threads_in_block);
  is_vector ? launch(Stage::by_block, work.stretches) : launch(Stage::by_thread, blocks);
  if (work.stretches > 1) launch(Stage::add_carries, blocks);
}

}  // namespace

void CudaBackend::sparse_matmul(const SparseMatmul& product, Arrays inputs, Arrays outputs) {
  const char* function = product.function();
  const Array& output = *outputs[0];
  if (!suits_cusparse(product, inputs, output))
    return multiply_stretches(*this, inputs, output, function);

  const Scope scope(*this);
  const auto& cusparse = library<Cusparse>();
  Handle& own = Handle::of(*this);
  if (own.handle == nullptr) {
    // Creating one may allocate and wait.
    refuse_to_record();
    const std::shared_lock no_recording(recording_mutex_);
    const std::scoped_lock lock(own.mutex);
    cusparseHandle_t made = own.handle;
    if (made == nullptr) check(cusparse.cusparseCreate(&made), function);
    own.handle = made;
  }
  const std::scoped_lock lock(own.mutex);
  check(cusparse.cusparseSetStream(own.handle, stream()), function);
  LibraryProduct(own.handle, inputs, output, function).run();
}

void CudaBackend::sampled_matmul(const SampledMatmul& product, Arrays inputs, Arrays outputs) {
  const Array& output = *outputs[0];
  const std::int64_t width = width_of(*inputs[SampledMatmul::a]);
  const auto group_size = static_cast<std::int64_t>(
      std::bit_floor<std::uint64_t>(std::clamp<std::int64_t>(width / 4, 1, 32)));
  const kernels::SampledMatmulParams<> params{.a = inputs[SampledMatmul::a]->data(),
                                              .b = inputs[SampledMatmul::b]->data(),
                                              .rows_of_a = inputs[SampledMatmul::rows_of_a]->data(),
                                              .rows_of_b = inputs[SampledMatmul::rows_of_b]->data(),
                                              .dots = output.data(),
                                              .entries = output.count(),
                                              .width = width};
  KernelSpec kernel("backends/cuda/sparse/sampled_matmul.cuh", "SampledMatmulKernel");
  kernel.with("Element", output.dtype).with("Index", inputs[SampledMatmul::rows_of_a]->dtype);
  launch(kernel.with("GROUP_SIZE", group_size),
         {ceil_div(output.count() * group_size, threads_in_block)}, Arguments(params),
         product.function());
}

}  // namespace plait::detail::cuda
