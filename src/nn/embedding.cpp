#include <limits>

#include "ops/indexing/selection.hpp"
#include "ops/kit/formula.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/nn.hpp"
#include "plait/reduction.hpp"

namespace plait::nn {

using detail::fail;
using detail::Formula;
using detail::Value;

Tensor embedding(const Tensor& ids, const Tensor& table) {
  if (table.ndim() != 2) {
    fail<ValueError>("embedding", "the table is ", table.shape(), " but must be a matrix");
  }
  return gather(table, detail::select_on_axis(table, ids, 0, "embedding"));
}

Tensor one_hot(const Tensor& ids, OneHotOptions options) {
  constexpr const char* function = "one_hot";
  static const Formula matches(function, [](Value id, Value candidate, Value to) {
    return cast(id == candidate, to.dtype());
  });
  const Tensor indices = detail::as_indices(ids, function);
  std::int64_t count = options.num_classes;
  if (count < -1) fail<ValueError>(function, "num_classes is ", count, " but must be at least -1");
  if (count == -1) {
    if (ids.size() == 0) fail<ValueError>(function, "there are no ids to infer num_classes from");
    const auto largest = max(indices).item<std::int64_t>();
    count = std::clamp<std::int64_t>(largest, -1, std::numeric_limits<std::int64_t>::max() - 1) + 1;
  }
  const Tensor classes = arange(count, {int64, ids.device()});
  // Looking the ids up checks their range and resolves the negative ones.
  const Tensor chosen = gather(classes, detail::select_on_axis(classes, indices, 0, function));
  return matches(expand_dims(chosen, -1), classes, options.dtype);
}

}  // namespace plait::nn
