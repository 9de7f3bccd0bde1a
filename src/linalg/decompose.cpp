#include "plait/decompose.hpp"

#include <cmath>
#include <limits>
#include <utility>

#include "linalg/derivative.hpp"
#include "plait/random.hpp"
#include "plait/scan.hpp"
#include "platform/interrupt.hpp"

namespace plait::decompose {

using namespace linalg;

namespace {

Tensor decomposable(const Tensor& x, const char* function) {
  if (x.ndim() < 2 || x.size() == 0)
    fail<ValueError>(function, x.shape(), " is empty or has fewer than two axes");
  return working(x);
}

/// One positive limit for each of `count` ranks.
Dims each_rank(const std::optional<Dims>& ranks, int count, const char* function) {
  if (!ranks) return Dims(count, std::numeric_limits<int64_t>::max());
  if ((ranks->size() != 1 && std::ssize(*ranks) != count) || std::ranges::min(*ranks) < 1)
    fail<ValueError>(function, "needs 1 or ", count, " positive ranks, not ", *ranks);
  return ranks->size() == 1 ? Dims(count, ranks->front()) : *ranks;
}

void round_each(Tensors& tensors, DType given) {
  for (Tensor& x : tensors) x = rounded(x, given);
}

/// At most `rank` of the leading left singular vectors of an unfolding.
Tensor leading_vectors(const Tensor& x, int mode, int64_t rank, const char* function) {
  detail::check_for_interrupt();
  const Tensor u = singular(unfold(x, mode), Vectors::thin, function).U;
  return first(u, -1, std::min(rank, u.shape(-1)));
}

/// x in the bases of the factors, except along one mode.
Tensor projected(Tensor x, const Tensors& factors, int skipped = -1) {
  for (int mode = 0; mode < x.ndim(); ++mode) {
    if (mode != skipped) x = mode_product(x, adjoint(factors[mode]), mode);
  }
  return x;
}

/// Calls `improve` until the options end it. `model` gives the tensor reached so far.
void iterate(const Tensor& x, IterationOptions options, const char* function,
             const std::function<void()>& improve, const std::function<Tensor()>& model) {
  if (options.iterations < 0)
    fail<ValueError>(function, "cannot make ", options.iterations, " iterations");
  double error = std::numeric_limits<double>::infinity();
  for (int64_t i = 0; i < options.iterations; ++i) {
    detail::check_for_interrupt();
    improve();
    if (!(options.tol > 0)) continue;
    const auto scope = no_grad();
    const double last =
        std::exchange(error, (vector_norm(x - model()) / vector_norm(x)).item<double>());
    if (std::abs(last - error) < options.tol) return;
  }
}

Tucker fit_tucker(const Tensor& given, const std::optional<Dims>& limits, IterationOptions options,
                  const char* function) {
  const Tensor x = decomposable(given, function);
  const Dims ranks = each_rank(limits, x.ndim(), function);
  Tensors factors;
  for (int mode = 0; mode < x.ndim(); ++mode)
    factors.push_back(leading_vectors(x, mode, ranks[mode], function));
  const auto improve = [&] {
    for (int mode = 0; mode < x.ndim(); ++mode)
      factors[mode] = leading_vectors(projected(x, factors, mode), mode, ranks[mode], function);
  };
  iterate(x, options, function, improve,
          [&] { return Tucker{projected(x, factors), factors}.to_tensor(); });
  const Tensor core = rounded(projected(x, factors), given.dtype());
  round_each(factors, given.dtype());
  return {core, factors};
}

/// The Khatri-Rao product of all the factors but one, whose rows match that mode's unfolding.
Tensor others_of(const Tensors& factors, int skipped) {
  Tensor product = ones_like(first(factors[0], 0, 1));
  for (int mode = 0; mode < std::ssize(factors); ++mode) {
    if (mode != skipped) product = khatri_rao(product, factors[mode]);
  }
  return product;
}

/// Sets a factor to `columns` over their lengths, which become the weights.
void set_factor(CP& model, int mode, const Tensor& columns) {
  model.weights = vector_norm(columns, {.axis = 0});
  model.factors[mode] = columns / where(model.weights > 0, model.weights, 1);
}

void fit_factor(CP& model, const Tensor& x, int mode) {
  const Tensor others = others_of(model.factors, mode);
  const int64_t rank = others.shape(1);
  // Columns have length 1 or 0, so this is of the size of rounding errors.
  const double ridge = 2 * rank * finfo(x.dtype()).eps;
  const Tensor gram = matmul(adjoint(others), others) + identity(x, rank) * ridge;
  const Tensor overlaps = matmul(unfold(x, mode), conjugate(others));
  set_factor(model, mode, regular_system(gram, "cp")(gram, overlaps.T()).T());
}

}  // namespace

Tensor unfold(const Tensor& x, int mode) {
  const Tensor moved = moveaxis(x, detail::normalize_axis(mode, x.ndim(), "unfold"), 0);
  return moved.reshape({moved.shape(0), detail::element_count(sublist(moved.shape(), 1))});
}

Tensor fold(const Tensor& matrix, int mode, const Shape& shape) {
  detail::check_shape(shape, "fold");
  const int axis = detail::normalize_axis(mode, static_cast<int>(shape.size()), "fold");
  const Shape rest = joined(sublist(shape, 0, axis), sublist(shape, axis + 1));
  if (matrix.shape() != Shape{shape[axis], detail::element_count(rest)})
    fail<ValueError>("fold", matrix.shape(), " is no unfolding of ", shape, " along mode ", mode);
  return moveaxis(matrix.reshape(joined({shape[axis]}, rest)), 0, axis);
}

Tensor mode_product(const Tensor& x, const Tensor& matrix, int mode) {
  const int axis = detail::normalize_axis(mode, x.ndim(), "mode_product");
  if (matrix.ndim() != 2 || matrix.shape(1) != x.shape(axis)) {
    fail<ValueError>("mode_product", "the matrix ", matrix.shape(), " does not fit mode ", mode,
                     " of ", x.shape());
  }
  Shape shape = x.shape();
  shape[axis] = matrix.shape(0);
  return fold(matmul(matrix, unfold(x, axis)), axis, shape).contiguous();
}

Tensor Tucker::to_tensor() const {
  if (std::ssize(factors) != core.ndim())
    fail<ValueError>("to_tensor", factors.size(), " factors do not fit the core ", core.shape());
  Tensor x = working(core);
  for (int mode = 0; mode < x.ndim(); ++mode) x = mode_product(x, factors[mode], mode);
  return rounded(x, core.dtype());
}

Tucker hosvd(const Tensor& x, const HosvdOptions& options) {
  return fit_tucker(x, options.ranks, {.iterations = 0}, "hosvd");
}

Tucker tucker(const Tensor& x, const Dims& ranks, IterationOptions options) {
  return fit_tucker(x, ranks, options, "tucker");
}

Tensor CP::to_tensor() const {
  if (factors.empty()) fail<ValueError>("to_tensor", "there are no factors");
  Shape shape;
  Tensors wide;
  for (const Tensor& factor : factors) {
    if (factor.ndim() != 2 || weights.shape() != Shape{factor.shape(1)})
      fail<ValueError>("to_tensor", "the factor ", factor.shape(), " does not fit the weights");
    shape.push_back(factor.shape(0));
    wide.push_back(working(factor));
  }
  return rounded(matmul(wide[0] * weights, others_of(wide, 0).T()).reshape(shape), weights.dtype());
}

CP cp(const Tensor& x, int64_t rank, IterationOptions options) {
  const Tensor target = decomposable(x, "cp");
  each_rank(Dims{rank}, 1, "cp");
  CP model{{}, Tensors(x.ndim())};
  const random::Generator generator(0);
  for (int mode = 0; mode < x.ndim(); ++mode) {
    const Tensor leading = leading_vectors(target, mode, rank, "cp");
    const Tensor rest = random::uniform({.shape = Shape{x.shape(mode), rank - leading.shape(1)},
                                         .device = x.device(),
                                         .generator = generator});
    set_factor(model, mode, concat({leading, rest - 0.5}, {1}));
  }
  const auto improve = [&] {
    for (int mode = 0; mode < x.ndim(); ++mode) fit_factor(model, target, mode);
  };
  iterate(target, options, "cp", improve, [&] { return model.to_tensor(); });
  round_each(model.factors, x.dtype());
  return {rounded(model.weights, x.dtype()), model.factors};
}

Tensor TensorTrain::to_tensor() const {
  if (cores.empty()) fail<ValueError>("to_tensor", "there are no cores");
  Tensor x = identity(working(cores[0]), 1)[0];
  for (const Tensor& core : cores) {
    if (core.ndim() != 3 || core.shape(0) != x.shape(-1))
      fail<ValueError>("to_tensor", "the core ", core.shape(), " cannot follow a rank of ",
                       x.shape(-1));
    x = tensordot(x, core, {.axes = 1});
  }
  if (x.shape(-1) != 1) fail<ValueError>("to_tensor", "the last rank is ", x.shape(-1), ", not 1");
  return rounded(squeeze(x, -1), cores[0].dtype());
}

TensorTrain tensor_train(const Tensor& x, const TensorTrainOptions& options) {
  constexpr const char* function = "tensor_train";
  Tensor rest = expand_dims(decomposable(x, function).flatten(), 0);
  const Dims limits = each_rank(options.ranks, x.ndim() - 1, function);
  const Tensor length = options.tol > 0 ? vector_norm(rest.detach()) : Tensor();
  Tensors cores;
  for (int mode = 0; mode + 1 < x.ndim(); ++mode) {
    detail::check_for_interrupt();
    const int64_t before = rest.shape(0);
    const Tensor unfolded = rest.reshape({before * x.shape(mode), -1});
    const SvdResult factors = singular(unfolded, Vectors::thin, function);
    int64_t rank = std::min(limits[mode], factors.S.size());
    if (options.tol > 0) {
      // The squares of what each step drops add up.
      const Tensor tails = cumulative_sum(square(factors.S.detach() / length), {.reverse = true});
      const Tensor is_needed = tails > options.tol * options.tol / (x.ndim() - 1);
      rank = std::clamp<int64_t>(is_needed.sum().item<int64_t>(), 1, rank);
    }
    const Tensor basis = first(factors.U, 1, rank);
    cores.push_back(basis.reshape({before, x.shape(mode), rank}));
    rest = matmul(adjoint(basis), unfolded);
  }
  cores.push_back(as_column(rest));
  round_each(cores, x.dtype());
  return {cores};
}

}  // namespace plait::decompose
