#include "primitives/indexing.hpp"

#include "plait/linalg.hpp"
#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

/// Back ends never see an empty tensor, in which every index is out of range.
void check_selectable(const Selection& selection, const Array& tensor, const char* function) {
  if (tensor.count() == 0 && element_count(selection.shape) > 0) {
    fail<IndexError>(function, "cannot index into the empty shape ", tensor.shape);
  }
}

}  // namespace

Selection::IndexedAxes Selection::indexed_axes(const Layout& tensor) const {
  IndexedAxes axes;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const std::int64_t size = tensor.shape[axis];
    if (sources[axis] == indexed) axes.push_back({size, tensor.strides[axis], from_end ? size : 0});
  }
  return axes;
}

Loop Selection::loop(const Layout& tensor, const Layout& dense_side, Arrays indices) const {
  Loop result(shape, first_index + indices.size());
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (sources[axis] != indexed && tensor.shape[axis] != 1) {
      result.stride(static_cast<int>(sources[axis]), picked) = tensor.strides[axis];
    }
  }
  result.follow(dense, dense_side);
  for (std::size_t i = 0; i < indices.size(); ++i) result.follow(first_index + i, *indices[i]);
  // Positions stay in row-major order, so that of two writes to one element the later can win.
  result.merge_axes();
  return result;
}

void fail_index(const char* function, std::int64_t index, std::int64_t size) {
  const std::string_view message = function;
  if (const std::size_t gap = message.find("{}"); gap != std::string_view::npos) {
    // The index counts back from the end of a stack of matrices, to the one that failed a check.
    const std::string entry = size > 1 ? text(" at batch entry ", size + index) : "";
    throw linalg::LinAlgError(text(message.substr(0, gap), entry, message.substr(gap + 2)));
  }
  // A check of indices that has lost track of which one was wrong says so in its own words.
  if (message.find("out of range") != std::string_view::npos) throw IndexError(function);
  if (message.find(": ") != std::string_view::npos) throw ValueError(function);
  fail<IndexError>(function, "index ", index, " is out of range for an axis of size ", size);
}

void Gather::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  check_selectable(selection, *inputs[0], function());
  output.shape = selection.shape;
  output.dtype = inputs[0]->dtype;
}

void Gather::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.gather(*this, *inputs[0], inputs.subspan(1), *outputs[0]);
}

void Scatter::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  check_selectable(selection, *inputs[0], function());
  output.shape = inputs[0]->shape;
  output.dtype = inputs[0]->dtype;
}

void Scatter::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  if (!same_elements(*inputs[0], *outputs[0])) backend.copy(*inputs[0], *outputs[0], function());
  if (element_count(selection.shape) > 0) {
    backend.scatter(*this, *inputs[1], inputs.subspan(2), *outputs[0]);
  }
}

}  // namespace plait::detail
