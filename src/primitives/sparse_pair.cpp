#include "primitives/sparse_pair.hpp"

#include "primitives/backend.hpp"

namespace plait::detail {

void SparsePair::infer(Arrays inputs, std::size_t which, Array& output) const {
  output.shape = {entries.value_or(inputs[a_starts]->count() - 1)};
  output.dtype = !entries ? int64 : which == 0 ? int32 : inputs[a_values]->dtype;
}

void SparsePair::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.sparse_pair(*this, inputs, outputs);
}

}  // namespace plait::detail
