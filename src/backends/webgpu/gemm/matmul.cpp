// Launches batched GEMMs. A plain one is a fused one whose epilogue only stores.

#include "primitives/matmul.hpp"

#include "backends/webgpu/gemm/epilogue.hpp"
#include "backends/webgpu/gemm/gemm.hpp"
#include "backends/webgpu/gemm/prologue.hpp"
#include "primitives/fused_matmul.hpp"

namespace plait::detail::webgpu {
namespace {

using Form = FusedMatmul::Form;

Layout batch_axes(const Layout& matrices) {
  return {sublist(matrices.shape, 0, -2), sublist(matrices.strides, 0, -2)};
}

class MatmulLaunch {
 public:
  MatmulLaunch(WebGpuBackend& backend, const FusedMatmul& fused, Arrays inputs)
      : backend_(backend),
        fused_(fused),
        inputs_(inputs),
        a_(*inputs[0]),
        b_(*inputs[1]),
        shape_(fused.epilogue.shape),
        sizes_(a_, b_, Layout::row_major(shape_)) {}

  void run(Arrays outputs, Combine sum = Combine::add, Combine term = Combine::multiply) {
    const char* function = fused_.function();
    if (fused_.form == Form::block_scaled) keep_batches_apart();
    const DType accumulator = compute_type(a_.dtype);
    const GemmTiling tiling = tiling_for(sum, term);
    if (tiling.splits() == 1) {
      return launch(tiling, fused_.epilogue, inputs_.subspan(fused_.operands().size()), outputs);
    }
    const Array accumulators = Array::allocate(backend_, shape_, accumulator, function);
    const Array partials = tiling.target_for(accumulators, function);
    launch(tiling, Map(function, cast_program(accumulator, accumulator), shape_), {},
           std::array{&partials});
    Reduce::combine_partials(backend_, sum, partials, accumulators, function);
    fused_.finish(backend_, accumulators, inputs_, outputs);
  }

  /// Returns false if K would be split.
  bool run_after(const ShaderLaunch& row, Arrays outputs) {
    const GemmTiling tiling = tiling_for(Combine::add, Combine::multiply);
    if (tiling.splits() > 1) return false;
    launch(tiling, fused_.epilogue, inputs_.subspan(2), outputs, &row);
    return true;
  }

 private:
  using Operand = FusedMatmul::Operand;

  GemmTiling tiling_for(Combine sum, Combine term) const {
    const GemmOperand right = fused_.form == Form::sparse
                                  ? GemmOperand{true, true}
                                  : GemmOperand::of(b_, b_.rank() - 1, b_.rank() - 2);
    GemmOperand left = GemmOperand::of(a_, a_.rank() - 2, a_.rank() - 1);
    // Each row has its own scale, so four neighbours along M cannot share one load.
    if (fused_.form == Form::block_scaled && !left.is_k_major) left.has_vector_loads = false;
    return {backend_,
            {sizes_.batch.count(), sizes_.m, sizes_.n, sizes_.k, left, right,
             compute_type(a_.dtype), sum, term}};
  }

  const Array& operand(Operand name) const { return *fused_.operands().find(name, inputs_); }

  /// Loops over the scales too, whose rows may not continue from one batch to the next.
  void keep_batches_apart() {
    sizes_.m = a_.shape[a_.rank() - 2];
    sizes_.a_steps.row = a_.strides[a_.rank() - 2];
    sizes_.batch = Loop(sublist(shape_, 0, -2), 4);
    for (std::size_t i = 0; i < 4; ++i) sizes_.batch.follow(i, batch_axes(*inputs_[i]));
    sizes_.batch.merge_axes();
  }

  void pass_operands(ShaderLaunch& kernel, const GemmTiling& tiling) const {
    constexpr std::array forms{"DENSE", "BLOCK_SCALED", "SPARSE"};
    kernel.choose("FORM", forms[static_cast<std::size_t>(fused_.form)]);
    kernel.pass("batches", sizes_.batch);
    kernel.pass("a_stride_m", sizes_.a_steps.row);
    kernel.pass("a_stride_k", sizes_.a_steps.column);
    kernel.pass("b_stride_n", sizes_.b_steps.column);
    kernel.pass("b_stride_k", sizes_.b_steps.row);
    kernel.read("a", a_, tiling.left_lanes());
    kernel.read("b", b_, fused_.form == Form::sparse ? Lanes() : tiling.right_lanes());
    if (fused_.form == Form::sparse) {
      kernel.pass("metadata_stride_n", operand(Operand::metadata).shape.back());
      kernel.read("metadata", operand(Operand::metadata));
    } else if (fused_.form == Form::block_scaled) {
      const Array& of_a = operand(Operand::a_scales);
      const Array& of_b = operand(Operand::b_scales);
      kernel.define("SCALE_BLOCK", FusedMatmul::scale_block);
      kernel.pass("a_scales_stride_m", of_a.strides[of_a.rank() - 2]);
      kernel.pass("a_scales_stride_k", of_a.strides.back());
      kernel.pass("b_scales_stride_n", of_b.strides.back());
      kernel.pass("b_scales_stride_k", of_b.strides[of_b.rank() - 2]);
      kernel.read("a_scales", of_a);
      kernel.read("b_scales", of_b);
    }
  }

  void launch(const GemmTiling& tiling, const Map& epilogue, Arrays others, Arrays outputs,
              const ShaderLaunch* row = nullptr) const {
    const int lanes = tiling.is_tiled() && sizes_.n % 4 == 0 ? 4 : 1;
    ShaderLaunch kernel(backend_, fused_.function());
    kernel.start_with(row, sizes_.k);
    pass_operands(kernel, tiling);
    pass_epilogue(kernel, epilogue, others, outputs, Layout::row_major(shape_), lanes);
    tiling.run(kernel, "matmul", element_count(shape_), lanes);
  }

  WebGpuBackend& backend_;
  const FusedMatmul& fused_;
  Arrays inputs_;
  const Array& a_;
  const Array& b_;
  const Shape& shape_;
  MatmulShape sizes_;
};

FusedMatmul only_storing(const Primitive& product, const Array& a, const Array& output) {
  const Program& store = cast_program(compute_type(a.dtype), output.dtype);
  return {Form::dense, Map(product.function(), store, output.shape)};
}

}  // namespace

bool matmul_after(WebGpuBackend& backend, const ShaderLaunch& row, const RowProduct& product) {
  SmallVector<const Array*, 8> operands{&product.x, &product.weight};
  for (const Array& operand : product.operands) operands.push_back(&operand);
  FusedMatmul fused(Form::dense, product.epilogue);
  fused.epilogue.shape = product.operands.back().shape;
  const std::size_t inputs = 1 + product.epilogue.program->inputs.size();
  return MatmulLaunch(backend, fused, Arrays(operands).first(inputs))
      .run_after(row, Arrays(operands).subspan(inputs));
}

void WebGpuBackend::fused_matmul(const FusedMatmul& product, Arrays inputs, Arrays outputs) {
  MatmulLaunch(*this, product, inputs).run(outputs);
}

void WebGpuBackend::matmul(const Matmul& matmul, const Array& a, const Array& b,
                           const Array& output) {
  fused_matmul(only_storing(matmul, a, output), std::array{&a, &b}, std::array{&output});
}

KernelSupport WebGpuBackend::supports(const SemiringMatmul& product, Arrays /*inputs*/) {
  return {.has_kernel = product.gap == SemiringMatmul::Gap::none};
}

void WebGpuBackend::semiring_matmul(const SemiringMatmul& product, const Array& a, const Array& b,
                                    const Array& output) {
  MatmulLaunch(*this, only_storing(product, a, output), std::array{&a, &b})
      .run(std::array{&output}, product.sum, product.product);
}

}  // namespace plait::detail::webgpu
