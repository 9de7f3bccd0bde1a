// A Jacobian is a call's pullback, or its forward derivative, mapped over unit vectors.

#include "transforms/jacobian.hpp"

#include "plait/manipulation.hpp"
#include "transforms/vmap/vmap.hpp"

namespace plait::detail {
namespace {

/// Unit vectors go in batches in which no tensor has more elements than this, unless one alone has.
constexpr std::int64_t most_elements_in_batch = std::int64_t{1} << 24;

std::int64_t total_size(const Tensors& tensors) {
  std::int64_t total = 0;
  for (const Tensor& x : tensors) total += x.size();
  return total;
}

/// One way of computing a call's Jacobian.
struct JacobianPasses {
  Tensors blocks() const {
    const std::size_t width = call.primals().size();
    Tensors all(call.outputs().size() * width);
    for (std::size_t seed = 0; seed < seeds().size(); ++seed) {
      const std::vector<Tensors> found = derivatives_by(seed);
      for (std::size_t i = 0; i < found.size(); ++i) {
        const auto [row, column] = is_forward ? std::pair(i, seed) : std::pair(seed, i);
        all[row * width + column] = block(found[i], call.outputs()[row], call.primals()[column]);
      }
    }
    return all;
  }

  /// The tensors whose elements get the unit vectors, and those that the passes end at.
  const Tensors& seeds() const { return is_forward ? call.primals() : call.outputs(); }
  const Tensors& ends() const { return is_forward ? call.outputs() : call.primals(); }

  /// For each end, its derivatives along the unit vectors of one seed, a batch at a time.
  std::vector<Tensors> derivatives_by(std::size_t seed) const {
    const Tensor& x = seeds()[seed];
    const auto pass = [&](const Tensors& unit) {
      Tensors incoming(seeds().size());
      incoming[seed] = unit[0];
      return is_forward ? call.push_forward(incoming) : call.pull_back(incoming);
    };
    const std::int64_t largest =
        std::max({call.graph().largest_output(), x.size(), std::int64_t{1}});
    const std::int64_t batch = is_mapped ? ceil_div(most_elements_in_batch, largest) : 1;
    std::vector<Tensors> found(ends().size());
    for (std::int64_t first = 0; first < x.size(); first += batch) {
      const std::int64_t count = std::min(batch, x.size() - first);
      const Tensor units = eye(count, x.size(), {first, x.dtype(), x.device()});
      auto end = found.begin();
      if (is_mapped) {
        const Batched each{units.reshape(joined({count}, x.shape())), true};
        for (const Batched& y : map_examples(pass, {each}, count, function))
          end++->push_back(y.tensor);
      } else {
        for (const Tensor& y : pass({units.reshape(x.shape())}))
          end++->push_back(expand_dims(y, 0));
      }
    }
    return found;
  }

  Tensor block(const Tensors& batches, const Tensor& output, const Tensor& primal) const {
    const Shape shape = joined(output.shape(), primal.shape());
    if (batches.empty()) return zeros(shape, {primal.dtype(), primal.device()});
    const Tensor whole = batches.size() == 1 ? batches[0] : concat(batches);
    return (is_forward ? moveaxis(whole, 0, -1) : whole)
        .astype(primal.dtype(), {.copy = false})
        .to_device(primal.device())
        .contiguous()
        .reshape(shape);
  }

  const MarkedCall& call;
  const char* function;
  bool is_forward;
  bool is_mapped;
};

}  // namespace

Tensors jacobian_blocks(const MarkedCall& call, JacobianMode mode, const char* function) {
  const bool must_go_forward = mode == JacobianMode::forward;
  std::vector<JacobianPasses> ways;
  if (mode == JacobianMode::cheaper && total_size(call.primals()) < total_size(call.outputs()))
    ways.push_back({call, function, /*is_forward=*/true, /*is_mapped=*/true});
  ways.push_back({call, function, must_go_forward, /*is_mapped=*/true});
  // Only running a rule shows whether it exists, or reads values as an iterative solver's does. A
  // trace that fails has done no work, and any other error comes again from the last way.
  for (const JacobianPasses& way : ways) {
    try {
      return way.blocks();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  return JacobianPasses{call, function, must_go_forward, /*is_mapped=*/false}.blocks();
}

}  // namespace plait::detail
