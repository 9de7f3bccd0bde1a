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
      needs_tiles_(reduction_count(form.kind) > 0 || has_narrow_floats(form)),
      kernel_(fused_row_loop(form.kind, has_narrow_floats(form), form.groupings)),
      streaming_copy_(form.stored != nullptr && form.stored->is_streamed ? streaming_copy_kernel()
                                                                         : nullptr) {
  using enum FusedRowKind;
  for (std::size_t i = 0; i < folds_.size(); ++i) {
    const bool is_maximum =
        form.kind == row_max || form.kind == magnitude || (form.kind == range && i > 0);
    folds_[i] = fold_kernel(is_maximum ? Op::maximum : Op::add, float32);
  }
  tile_totals_.resize(most_row_reductions * ceil_div(width, tile));
}

bool FusedRowKernel::stores_directly(FusedRowOperands::Row results) const {
  const bool can_stream_itself =
      results.dtype == float32 && reinterpret_cast<std::uintptr_t>(results.data) % cache_line == 0;
  return form_.duplicate == nullptr && (streaming_copy_ == nullptr || can_stream_itself);
}

void FusedRowKernel::run_tile(const FusedRowOperands& operands, std::int64_t row,
                              std::int64_t start, float* totals) const {
  const std::int64_t n = std::min(tile, width_ - start);
  const FusedRowOperands::Row results = row_at(form_.stored, row, start);
  const bool streams = streaming_copy_ != nullptr;
  if (stores_directly(results)) return kernel_(operands, start, n, results, streams, totals);
  alignas(cache_line) std::byte staging[Bytecode::register_bytes];
  kernel_(operands, start, n, {staging, results.dtype}, false, totals);
  for (const RowSlot* slot : {form_.stored, form_.duplicate}) {
    if (slot == nullptr) continue;
    if (streams) {
      streaming_copy_(slot->at(row, start), staging, nullptr, nullptr, n * slot->itemsize);
    } else {
      std::memcpy(slot->at(row, start), staging, n * slot->itemsize);
    }
  }
}

void FusedRowKernel::run(std::int64_t rows) {
  const std::int64_t tiles = ceil_div(width_, tile);
  const std::size_t reductions = reduction_count(form_.kind);
  for (std::int64_t row = 0; row < rows; ++row) {
    const FusedRowOperands operands{.first = row_at(form_.first, row),
                                    .second = row_at(form_.second, row),
                                    .weight = row_at(form_.weight, row),
                                    .bias = row_at(form_.bias, row),
                                    .cotangent = row_at(form_.cotangent, row),
                                    .weight_gradient = floats_at(form_.weight_gradient, 0),
                                    .bias_gradient = floats_at(form_.bias_gradient, 0),
                                    .unit = number_at(form_.unit, row, 1),
                                    // Adding -0 changes nothing, not even the sign of a zero.
                                    .shift = number_at(form_.shift, row, -0.0F),
                                    .centre = number_at(form_.centre, row, 0),
                                    .scale = number_at(form_.scale, row, 1),
                                    .coefficient = number_at(form_.coefficient, row, 0),
                                    .offset = number_at(form_.offset, row, -0.0F),
                                    .groupings = form_.groupings,
                                    .prefetcher = &prefetcher_,
                                    .totals_step = tiles};
    const FusedRowOperands::Row results = row_at(form_.stored, row);
    if (!needs_tiles_ && stores_directly(results)) {
      kernel_(operands, 0, width_, results, streaming_copy_ != nullptr, nullptr);
      continue;
    }
    for (std::int64_t i = 0; i < tiles; ++i)
      run_tile(operands, row, i * tile, tile_totals_.data() + i);
    for (std::size_t j = 0; j < reductions; ++j) {
      float* total = floats_at(form_.reduced[j], row);
      const float* parts = &tile_totals_[j * tiles];
      *total = parts[0];
      if (tiles > 1) folds_[j](total, parts, nullptr, nullptr, tiles);
    }
  }
}

}  // namespace plait::detail::cpu
