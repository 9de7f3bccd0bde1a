#include "backends/cpu/linalg/blocked_qr.hpp"

#include <cstring>

#include "plait/scalar.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

using Method = Factorization::Method;
using std::int64_t;

constexpr int64_t qr_panel = 96;

int64_t count_reflections(const Factorization& what, const FactorizationOperands& operands) {
  if (what.method == Method::reflect) return std::min(operands.rows, operands.columns);
  return what.method == Method::expand_reflections ? operands.inputs[1]->shape.back() : 0;
}

}  // namespace

bool BlockedQr::suits(const Factorization& what, const FactorizationOperands& operands) {
  return count_reflections(what, operands) >= 2 * qr_panel;
}

bool BlockedQr::fills_pool(const FactorizationOperands& operands) {
  return operands.columns >= 2 * qr_panel * thread_count();
}

BlockedQr::BlockedQr(const Factorization& what, const FactorizationOperands& operands)
    : FactorizationOperands(operands),
      what_(what),
      reflections_(count_reflections(what, operands)),
      piece_(fills_pool(operands) ? qr_panel : columns),
      triangles_(
          Array::allocate(outputs[0]->runtime(), {reflections_, qr_panel}, dtype, what.function())),
      work_(Array::allocate(outputs[0]->runtime(), {columns, qr_panel}, dtype, what.function())),
      apply_(dtype, "larfb", what.function()) {}

void BlockedQr::run(int64_t entry) {
  if (what_.method == Method::reflect) {
    reflect(output(0, entry), output(1, entry));
  } else {
    expand(output(0, entry), input(1, entry));
  }
  *status(entry) = 0;
}

void BlockedQr::reflect(std::byte* a, std::byte* scales) const {
  const LapackRoutine factor(dtype, "geqrt3", what_.function());
  const int64_t size = dtype.itemsize();
  const auto factor_panel = [&](int64_t k) {
    int info = 0;
    factor({rows - k, width_at(k), element(a, k, k), rows, from_column(triangles_, k), qr_panel,
            &info});
    for (int64_t j = 0; j < width_at(k); ++j)
      std::memcpy(scales + (k + j) * size, from_column(triangles_, k + j) + j * size, size);
  };
  factor_panel(0);
  for (int64_t k = 0; k < reflections_; k += qr_panel) {
    const int64_t next = k + width_at(k);
    // The first piece holds the next panel, which is factored while the others are updated.
    parallel_tasks(ceil_div(columns - next, piece_), [&](int64_t i) {
      const int64_t begin = next + i * piece_;
      apply(dtype.is_complex() ? 'C' : 'T', a, k, a, begin, std::min(columns, begin + piece_));
      if (begin == next && next < reflections_) factor_panel(next);
    });
  }
}

void BlockedQr::expand(std::byte* a, const std::byte* scales) const {
  const LapackRoutine combine(dtype, "larft", what_.function());
  const int64_t size = dtype.itemsize();
  const Array kept =
      Array::allocate(outputs[0]->runtime(), {reflections_, rows}, dtype, what_.function());
  std::byte* vectors = kept.data();
  parallel_tasks(ceil_div(reflections_, qr_panel), [&](int64_t i) {
    const int64_t k = i * qr_panel;
    std::memcpy(element(vectors, 0, k), element(a, 0, k), width_at(k) * rows * size);
    combine({'F', 'C', rows - k, width_at(k), element(vectors, k, k), rows, scales + k * size,
             from_column(triangles_, k), qr_panel});
  });
  // Columns are independent from here on. The last meet the most panels, so they go first.
  const int64_t pieces = ceil_div(columns, piece_);
  parallel_tasks(pieces, [&](int64_t i) {
    const int64_t begin = (pieces - 1 - i) * piece_;
    const int64_t end = std::min(columns, begin + piece_);
    std::memset(element(a, 0, begin), 0, (end - begin) * rows * size);
    for (int64_t j = begin; j < end; ++j)
      Scalar(1).store(dtype, element(a, j, j), what_.function());
    for (int64_t k = (std::min(end, reflections_) - 1) / qr_panel * qr_panel; k >= 0; k -= qr_panel)
      apply('N', vectors, k, a, std::max(begin, k), end);
  });
}

void BlockedQr::apply(char transposition, std::byte* vectors, int64_t k, std::byte* a,
                      int64_t begin, int64_t end) const {
  apply_({'L', transposition, 'F', 'C', rows - k, end - begin, width_at(k), element(vectors, k, k),
          rows, from_column(triangles_, k), qr_panel, element(a, k, begin), rows,
          from_column(work_, begin), end - begin});
}

int64_t BlockedQr::width_at(int64_t k) const { return std::min(qr_panel, reflections_ - k); }

std::byte* BlockedQr::element(std::byte* matrix, int64_t row, int64_t column) const {
  return matrix + (column * rows + row) * dtype.itemsize();
}

std::byte* BlockedQr::from_column(const Array& scratch, int64_t column) const {
  return scratch.data() + column * qr_panel * dtype.itemsize();
}

}  // namespace plait::detail::cpu
