#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "plait/optional_list.hpp"
#include "plait/tensor.hpp"

#pragma GCC visibility push(default)
namespace plait {

namespace detail {
struct GeneratorState;
}

namespace random {

/// The engine: `"philox"` (4x32-10), `"threefry"` (4x32-20), `"pcg64"` or `"xoshiro256"` (**).
struct GeneratorOptions {
  std::string_view engine = "philox";
};

/// A handle to a stream of random numbers from the engine `"philox"`, `"threefry"`, `"pcg64"` or
/// `"xoshiro256"`. Copies share their state, and one generator serves any device with the same
/// bits.
class Generator {
 public:
  /// Throws `ValueError` for an unknown engine.
  explicit Generator(std::uint64_t seed, GeneratorOptions options = {});

  /// The name of the engine.
  std::string_view engine() const;
  /// A copy of the engine's state, as a `uint64` vector.
  Tensor state() const;
  /// Continues from a saved state. Throws `ValueError` unless the engine can be in it.
  void set_state(const Tensor& state) const;
  /// The engine's next `n` outputs: `uint32` for Philox and Threefry, and `uint64` for the others.
  /// Another unsigned dtype holds the same bits, lowest first. Throws `ValueError` for a negative
  /// `n`, and `TypeError` for any other dtype.
  Tensor bits(std::int64_t n, const TensorOptions& options = {}) const;

 private:
  friend struct detail::GeneratorState;
  std::shared_ptr<detail::GeneratorState> state_;
};

/// The generator that draws on `device` use unless they are given one. Until `seed` is called, the
/// system seeds it.
Generator default_generator(Device device = {});
/// Restarts every device's default generator.
void seed(std::uint64_t seed);

// Every distribution throws `TypeError` for a dtype of the wrong kind, and `ValueError` for
// parameters that do not broadcast to the shape or lie on another device. A number outside a
// parameter's range throws too. Such an element of a tensor gives an *invalid* draw: NaN, the
// lowest value of a signed integer, or the highest of an unsigned one.

/// What to draw. Parameters that are tensors broadcast to the shape and supply the defaults. Where
/// one draw is a vector or a matrix, its axes follow the shape.
struct DrawOptions {
  OptionalDims shape{};
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  std::optional<Generator> generator{};
};

/// Uniform numbers from `low` up to but never `high`. Throws `ValueError` if `high - low` is
/// negative or not finite, and `TypeError` unless the dtype is floating.
Tensor uniform(const Operand& low, const Operand& high, const DrawOptions& options = {});
/// Uniform numbers from 0 up to but never 1.
Tensor uniform(const DrawOptions& options = {});

/// Normal numbers with mean `loc` and standard deviation `scale`. Throws `TypeError` unless the
/// dtype is floating, and `ValueError` if `scale` is negative or not finite.
Tensor normal(const Operand& loc, const Operand& scale, const DrawOptions& options = {});
/// Standard normal numbers.
Tensor normal(const DrawOptions& options = {});

/// Exponential numbers with mean `scale`. Throws as `normal` does.
Tensor exponential(const Operand& scale, const DrawOptions& options = {});
/// Exponential numbers with mean 1.
Tensor exponential(const DrawOptions& options = {});

/// Numbers whose density falls as exp(-|x - loc| / scale). Throws as `normal` does.
Tensor laplace(const Operand& loc, const Operand& scale, const DrawOptions& options = {});
/// Laplace numbers about 0, of scale 1.
Tensor laplace(const DrawOptions& options = {});

/// Gamma numbers with mean `concentration * scale`. Throws `ValueError` if either is negative or
/// not finite.
Tensor gamma(const Operand& concentration, const Operand& scale, const DrawOptions& options = {});
/// Gamma numbers of scale 1.
Tensor gamma(const Operand& concentration, const DrawOptions& options = {});
/// Beta numbers with mean `a / (a + b)`. Throws `ValueError` unless both are positive and finite.
Tensor beta(const Operand& a, const Operand& b, const DrawOptions& options = {});
/// Chi-square numbers with `df` degrees of freedom. Throws `ValueError` unless that is positive and
/// finite.
Tensor chisquare(const Operand& df, const DrawOptions& options = {});
/// Student's t numbers with `df` degrees of freedom. Throws as `chisquare` does.
Tensor standard_t(const Operand& df, const DrawOptions& options = {});
/// Ratios of two chi-square numbers, each over its degrees of freedom. Throws as `chisquare` does.
Tensor f(const Operand& dfnum, const Operand& dfden, const DrawOptions& options = {});

/// For concentrations [..., k], vectors of k shares that sum to 1. They are NaN if a concentration
/// is negative or not finite, or all are 0. Throws `ValueError` if there is none.
Tensor dirichlet(const Tensor& alpha, const DrawOptions& options = {});
/// Normal vectors with mean [..., d] and covariance [..., d, d]. They are NaN unless that is
/// symmetric and positive semi-definite. Throws `ValueError` for other shapes.
Tensor multivariate_normal(const Tensor& mean, const Tensor& cov, const DrawOptions& options = {});
/// Wishart matrices with mean `df * scale`. They are NaN unless `scale` [..., d, d] is symmetric
/// and positive semi-definite. Throws `ValueError` for another shape, or unless `df` exceeds d - 1.
Tensor wishart(const Operand& df, const Tensor& scale, const DrawOptions& options = {});

/// Uniform integers from `low` up to but without `high`, by default `int64`. Throws `ValueError` if
/// there are none or they do not fit the dtype, and `TypeError` unless that is an integer.
Tensor integers(std::int64_t low, std::int64_t high, const DrawOptions& options = {});

/// The entries of x along `axis`, or the integers from 0 up to x, in a random order. With a shape,
/// that many orders. Throws `ValueError` for a negative x or one too large for the dtype, and
/// `IndexError` if there is no such axis.
Tensor permutation(const Tensor& x, int axis, const DrawOptions& options = {});
/// As above, along the first axis.
Tensor permutation(const Tensor& x, const DrawOptions& options = {});
/// The integers from 0 up to but without x, in a random order.
Tensor permutation(std::int64_t x, const DrawOptions& options = {});

/// Options of `choice`.
struct ChoiceOptions {
  /// Whether an entry may be drawn again.
  bool replace = true;
  /// The probability of each entry; by default all are alike.
  std::optional<Tensor> p{};
  int axis = 0;
  std::optional<Shape> shape{};
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  std::optional<Generator> generator{};
};

/// Random entries of `a` along `axis`, whose place `shape` takes, or integers from 0 up to `a`.
/// Throws `ValueError` if there are too few, or unless `p` has one share for each and those sum to
/// 1, which a GPU reports at the next read.
Tensor choice(const Tensor& a, const ChoiceOptions& options = {});
/// As above.
Tensor choice(std::int64_t a, const ChoiceOptions& options = {});

/// For logits [..., classes], a class drawn from the softmax of each row. A row whose largest logit
/// is not finite gives the dtype's lowest value, or its highest if unsigned. Throws `ValueError` if
/// there is no class or the dtype cannot hold them all, and `TypeError` unless that is an integer.
Tensor categorical(const Tensor& logits, const DrawOptions& options = {});

// Counts are `int64` by default, and may have any real dtype. One that does not fit is invalid.
// They have no gradient, so a floating dtype throws `ValueError` if a parameter requires one.

/// 1 with probability `p`, and otherwise 0, by default as `int64`. Throws `ValueError` for a number
/// outside [0, 1]. As `bool` cannot mark such an element of a tensor, it then throws that too.
Tensor bernoulli(const Operand& p, const DrawOptions& options = {});
/// Poisson counts with mean `lam`, by default `int64`. Throws `ValueError` unless that is from 0 to
/// 9e18.
Tensor poisson(const Operand& lam, const DrawOptions& options = {});
/// The successes in `n` trials of probability `p`, by default `int64`. Throws `ValueError` unless
/// `n` is whole, not negative and fits the dtype, and `p` is from 0 to 1.
Tensor binomial(const Operand& n, const Operand& p, const DrawOptions& options = {});
/// For probabilities [..., k], how often each class comes up in `n` trials, by default as `int64`.
/// If they do not sum to 1, the last class has what the others leave. Throws `ValueError` if there
/// is no class, or for an `n` that `binomial` refuses.
Tensor multinomial(const Operand& n, const Tensor& pvals, const DrawOptions& options = {});

/// Options of `sobol` and `halton`. A shape asks for that many independent scramblings.
struct SequenceOptions {
  bool scramble = true;
  /// How many of the sequence's first points to leave out.
  std::int64_t skip = 0;
  OptionalDims shape{};
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  std::optional<Generator> generator{};
};

/// Points [n, d] of Sobol's sequence in the unit cube, from the `skip`th on; most even when `n` is
/// a power of two. Throws `ValueError` for a negative count, a point past the 2^32nd, or more than
/// 21,201 dimensions.
Tensor sobol(std::int64_t n, std::int64_t d, const SequenceOptions& options = {});
/// Points [n, d] of Halton's sequence in the unit cube, from the `skip`th on. Throws `ValueError`
/// for a negative count, a point past the 2^32nd, or more than a million dimensions.
Tensor halton(std::int64_t n, std::int64_t d, const SequenceOptions& options = {});

/// Options of `latin_hypercube`. A shape asks for that many independent designs.
struct LatinHypercubeOptions {
  /// Whether a point lies anywhere in its cell, or at the centre.
  bool scramble = true;
  OptionalDims shape{};
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  std::optional<Generator> generator{};
};

/// Points [n, d] in the unit cube, one in each of n equal slices of every axis; without `scramble`,
/// at their centres. Throws `ValueError` for a negative count.
Tensor latin_hypercube(std::int64_t n, std::int64_t d, const LatinHypercubeOptions& options = {});

}  // namespace random
}  // namespace plait
#pragma GCC visibility pop
