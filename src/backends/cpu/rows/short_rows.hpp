#pragma once

#include "primitives/row_map.hpp"

namespace plait::detail::cpu {

/// Runs a row map whose rows are short and lie side by side in memory, and returns true. Does
/// nothing for any other.
bool map_rows_side_by_side(const RowMap& map, Arrays inputs, Arrays outputs);

}  // namespace plait::detail::cpu
