#include "primitives/backend.hpp"

#include "ir/builder.hpp"
#include "primitives/attention.hpp"
#include "primitives/convolution.hpp"
#include "primitives/experts.hpp"
#include "primitives/factorization.hpp"
#include "primitives/fourier.hpp"
#include "primitives/fused_matmul.hpp"
#include "primitives/generate.hpp"
#include "primitives/indexing.hpp"
#include "primitives/matmul.hpp"
#include "primitives/packed.hpp"
#include "primitives/reduce.hpp"
#include "primitives/routine.hpp"
#include "primitives/rows.hpp"
#include "primitives/sparse_matmul.hpp"
#include "primitives/sparse_pair.hpp"
#include "primitives/sparse_solve.hpp"

namespace plait::detail {
namespace {

[[noreturn]] void lacks(Backend& backend, const Primitive& primitive, const char* kernel) {
  fail<ValueError>(primitive.function(), "needs the ", kernel, " kernel, which ", backend.device(),
                   " does not have");
}

}  // namespace

void Backend::require(DType dtype, const char* function) {
  if (has(dtype)) return;
  fail<TypeError>(function, device(), " has no ", dtype, "; use ",
                  dtype.is_complex() ? complex64 : float32);
}

void Backend::map(const Map& map, Arrays, Arrays) { lacks(*this, map, "map"); }

void Backend::generate(const Generate& generate, Arrays, Arrays) {
  lacks(*this, generate, "generate");
}

void Backend::reduce(const Reduce& reduce, Arrays, const Array&) { lacks(*this, reduce, "reduce"); }

void Backend::gather(const Gather& gather, const Array&, Arrays, const Array&) {
  lacks(*this, gather, "gather");
}

void Backend::scatter(const Scatter& scatter, const Array&, Arrays, const Array&) {
  lacks(*this, scatter, "scatter");
}

void Backend::matmul(const Matmul& matmul, const Array&, const Array&, const Array&) {
  lacks(*this, matmul, "matmul");
}

void Backend::fused_matmul(const FusedMatmul& product, Arrays inputs, Arrays outputs) {
  const Array& a = *inputs[0];
  if (product.form != FusedMatmul::Form::dense || a.dtype.itemsize() == 1) {
    lacks(*this, product, "fused_matmul");
  }
  if (is_narrower(inputs[1]->dtype, a.dtype)) {
    return product.in_widened_slabs(*this, inputs, outputs,
                                    [&](const FusedMatmul& slab, Arrays from, Arrays to) {
                                      Backend::fused_matmul(slab, from, to);
                                    });
  }
  const Matmul plain(product.function(), compute_type(a.dtype), product.allows_tf32);
  const Array sums = Array::allocate(*this, outputs[0]->shape, plain.dtype, product.function());
  matmul(plain, a, *inputs[1], sums);
  product.finish(*this, sums, inputs, outputs);
}

void Backend::expert_matmul(const ExpertMatmul& product, Arrays, Arrays) {
  lacks(*this, product, "expert_matmul");
}

void Backend::expert_gradient(const ExpertGradient& gradient, Arrays, const Array&) {
  lacks(*this, gradient, "expert_gradient");
}

void Backend::pack_weight(const PackWeight& pack, const Array&, const Array&) {
  lacks(*this, pack, "pack_weight");
}

void Backend::unpack_weight(const UnpackWeight& unpack, Arrays, Arrays) {
  lacks(*this, unpack, "unpack_weight");
}

void Backend::packed_matmul(const PackedProduct& product) {
  lacks(*this, product.epilogue, "packed_matmul");
}

void Backend::scan(const Scan& scan, const Array&, const Array&) { lacks(*this, scan, "scan"); }

void Backend::sort(const Sort& sort, const Array&, const Array&) { lacks(*this, sort, "sort"); }

void Backend::find_extreme(const FindExtreme& find, const Array&, const Array&) {
  lacks(*this, find, "find_extreme");
}

void Backend::search(const Search& search, const Array&, const Array&, const Array&) {
  lacks(*this, search, "search");
}

void Backend::fourier(const Fourier& what, const Array&, const Array&) {
  lacks(*this, what, "fourier");
}

void Backend::count_flags(const CountFlags& count, const Array&, const Array&) {
  lacks(*this, count, "count_flags");
}

void Backend::locate_flags(const LocateFlags& locate, const Array&, const Array&, const Array&) {
  lacks(*this, locate, "locate_flags");
}

void Backend::semiring_matmul(const SemiringMatmul& product, const Array&, const Array&,
                              const Array&) {
  lacks(*this, product, "semiring_matmul");
}

void Backend::convolve(const Convolution& convolution, const Array&, const Array&, const Array&) {
  lacks(*this, convolution, "convolve");
}

void Backend::sparse_matmul(const SparseMatmul& product, Arrays, Arrays) {
  lacks(*this, product, "sparse_matmul");
}

void Backend::sampled_matmul(const SampledMatmul& product, Arrays, Arrays) {
  lacks(*this, product, "sampled_matmul");
}

void Backend::sparse_pair(const SparsePair& pair, Arrays, Arrays) {
  lacks(*this, pair, "sparse_pair");
}

void Backend::sparse_solve(const SparseSolve& solve, Arrays, Arrays) {
  lacks(*this, solve, "sparse_solve");
}

void Backend::run_routine(const Routine& routine, Arrays, const Array&) {
  lacks(*this, routine, "run_routine");
}

void Backend::attention(const Attention& attention, Arrays, Arrays) {
  lacks(*this, attention, "attention");
}

void Backend::attention_gradient(const AttentionGradient& gradient, Arrays, Arrays) {
  lacks(*this, gradient, "attention_gradient");
}

void Backend::factor(const Factorization& what, Arrays, Arrays) { lacks(*this, what, "factor"); }

void Backend::copy(const Array& source, const Array& destination, const char* function) {
  if (destination.count() == 0) return;
  map(Map(function, cast_program(source.dtype, destination.dtype), destination.shape),
      std::array{&source}, std::array{&destination});
}

Array Backend::copy_as(const Array& source, DType dtype, const char* function) {
  Array result = Array::allocate(*this, source.shape, dtype, function);
  copy(source, result, function);
  return result;
}

void Backend::fill(const Array& destination, int value, const char* function) {
  Builder builder(function);
  const Program* program =
      Program::intern(builder.finish({builder.constant(value, destination.dtype)}));
  map(Map(function, *program, destination.shape), {}, std::array{&destination});
}

}  // namespace plait::detail
