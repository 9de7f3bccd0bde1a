// Drives the fused row kernel's loop over each row, in the interpreter's tiles, so that a reduction
// adds its terms in the same order.

#include "backends/cpu/rows/fused_row.hpp"

#include <algorithm>
#include <cstring>

namespace plait::detail::cpu {
namespace {

constexpr std::int64_t tile = Bytecode::register_bytes / sizeof(float);

bool has_narrow_floats(const FusedRowForm& form) {
  return std::ranges::any_of(
      std::array{form.first, form.second, form.weight, form.bias, form.cotangent, form.stored},
      [](const RowSlot* slot) { return slot != nullptr && slot->array->dtype != float32; });
}

FusedRowOperands::Row row_at(const RowSlot* slot, std::int64_t row, std::int64_t column = 0) {
  if (slot == nullptr) return {};
  return {slot->at(row, column), slot->array->dtype};
}

float* floats_at(const RowSlot* slot, std::int64_t row) {
  return slot == nullptr ? nullptr : reinterpret_cast<float*>(slot->at(row));
}

float number_at(const RowSlot* slot, std::int64_t row, float otherwise) {
  return slot == nullptr ? otherwise : *floats_at(slot, row);
}

}  // namespace

FusedRowKernel::FusedRowKernel(const FusedRowForm& form, std::int64_t width, Prefetcher& prefetcher)
    : form_(form),
      width_(width),
      prefetcher_(prefetcher),
      kernel_(fused_row_loop(form.kind, has_narrow_floats(form), form.groupings)),
      fold_(fold_kernel(form.kind == FusedRowKind::row_max ? Op::maximum : Op::add, float32)),
      streaming_copy_(form.stored != nullptr && form.stored->is_streamed ? streaming_copy_kernel()
                                                                         : nullptr),
      tile_totals_(ceil_div(width, tile), 0.0F) {}

float FusedRowKernel::run_tile(const FusedRowOperands& operands, std::int64_t row,
                               std::int64_t start) const {
  const std::int64_t n = std::min(tile, width_ - start);
  const FusedRowOperands::Row results = row_at(form_.stored, row, start);
  const bool streams = streaming_copy_ != nullptr;
  const bool can_stream_itself =
      results.dtype == float32 && reinterpret_cast<std::uintptr_t>(results.data) % cache_line == 0;
  if (form_.duplicate == nullptr && (!streams || can_stream_itself)) {
    return kernel_(operands, start, n, results, streams);
  }
  alignas(cache_line) std::byte staging[Bytecode::register_bytes];
  const float total = kernel_(operands, start, n, {staging, results.dtype}, false);
  for (const RowSlot* slot : {form_.stored, form_.duplicate}) {
    if (slot == nullptr) continue;
    if (streams) {
      streaming_copy_(slot->at(row, start), staging, nullptr, nullptr, n * slot->itemsize);
    } else {
      std::memcpy(slot->at(row, start), staging, n * slot->itemsize);
    }
  }
  return total;
}

void FusedRowKernel::run(std::int64_t rows) {
  const std::int64_t tiles = std::ssize(tile_totals_);
  for (std::int64_t row = 0; row < rows; ++row) {
    const FusedRowOperands operands{.first = row_at(form_.first, row),
                                    .second = row_at(form_.second, row),
                                    .weight = row_at(form_.weight, row),
                                    .bias = row_at(form_.bias, row),
                                    .cotangent = row_at(form_.cotangent, row),
                                    .weight_gradient = floats_at(form_.weight_gradient, 0),
                                    .bias_gradient = floats_at(form_.bias_gradient, 0),
                                    .centre = number_at(form_.centre, row, 0),
                                    .scale = number_at(form_.scale, row, 1),
                                    .coefficient = number_at(form_.coefficient, row, 0),
                                    .groupings = form_.groupings,
                                    .prefetcher = &prefetcher_};
    for (std::int64_t i = 0; i < tiles; ++i) tile_totals_[i] = run_tile(operands, row, i * tile);
    if (form_.reduced == nullptr) continue;
    float* total = floats_at(form_.reduced, row);
    *total = tile_totals_[0];
    if (tiles > 1) fold_(total, tile_totals_.data(), nullptr, nullptr, tiles);
  }
}

}  // namespace plait::detail::cpu
