#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/rows/simd_fused_row.hpp"
#include "primitives/row_map.hpp"

namespace plait::detail::cpu {

/// For each pass that the CPU makes over the elements of a row map's rows, the fused row kernel's
/// formula, or nothing where the interpreter runs. It is empty if the rows are too short or too
/// long to be run in batches. Results are the same either way, so tests ask here.
std::vector<std::optional<FusedRowKind>> fused_row_passes(const RowMap& map, Arrays inputs,
                                                          Arrays outputs);

}  // namespace plait::detail::cpu
