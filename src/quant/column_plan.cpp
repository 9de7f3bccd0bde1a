#include "quant/column_plan.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "platform/integers.hpp"

namespace plait::detail {
namespace {

using Numbers = std::vector<std::int64_t>;

constexpr std::int64_t kernel_group = 16;

/// For each size that a group has, how many have it.
using SizeCounts = std::map<std::int64_t, std::int64_t>;

std::int64_t choose_block_size(const SizeCounts& sizes, int code_bits, int header_bytes) {
  const auto bytes_with = [&](std::int64_t block) {
    std::int64_t blocks = 0;
    for (const auto [size, count] : sizes) blocks += count * ceil_div(size, block);
    return blocks * (ceil_div(block * code_bits, 8) + header_bytes);
  };
  std::int64_t exact = 0;
  for (const auto [size, count] : sizes) exact = std::gcd(exact, size);
  std::int64_t padded = kernel_group;
  for (std::int64_t block = 2 * kernel_group; block < sizes.rbegin()->first + kernel_group;
       block += kernel_group) {
    if (bytes_with(block) < bytes_with(padded)) padded = block;
  }
  // Padding costs each product a pass over x, so it must save a twentieth if it is not needed.
  const bool is_exact_better = exact % kernel_group == 0
                                   ? 20 * bytes_with(exact) <= 21 * bytes_with(padded)
                                   : 2 * bytes_with(exact) < bytes_with(padded);
  return is_exact_better ? exact : padded;
}

/// Whether each `length` numbers count up from 0.
bool counts_up(const Numbers& numbers, std::int64_t length) {
  for (std::int64_t i = 0; i < std::ssize(numbers); ++i) {
    if (numbers[i] != i % length) return false;
  }
  return true;
}

}  // namespace

ColumnPlan::ColumnPlan(const std::vector<Numbers>& groups_of_columns, std::int64_t groups,
                       int code_bits, int header_bytes) {
  std::vector<Numbers> sizes;
  SizeCounts size_counts;
  for (const Numbers& matrix : groups_of_columns) {
    Numbers& of_groups = sizes.emplace_back(groups);
    for (const std::int64_t group : matrix) ++of_groups[group];
    for (const std::int64_t size : of_groups) ++size_counts[size];
  }
  block_size = choose_block_size(size_counts, code_bits, header_bytes);

  std::int64_t blocks = 0;
  for (const Numbers& of_groups : sizes) {
    std::int64_t needed = 0;
    for (const std::int64_t size : of_groups) needed += ceil_div(size, block_size);
    blocks = std::max(blocks, needed);
  }
  const std::int64_t in = std::ssize(groups_of_columns[0]);
  groups_of_blocks.resize(sizes.size() * blocks);
  columns.assign(groups_of_blocks.size() * block_size, in);
  for (std::int64_t matrix = 0; matrix < std::ssize(sizes); ++matrix) {
    Numbers next_places;
    std::int64_t block = matrix * blocks;
    for (std::int64_t group = 0; group < groups; ++group) {
      next_places.push_back(block * block_size);
      const std::int64_t count = ceil_div(sizes[matrix][group], block_size);
      std::fill_n(groups_of_blocks.begin() + block, count, group);
      block += count;
    }
    for (std::int64_t column = 0; column < in; ++column)
      columns[next_places[groups_of_columns[matrix][column]]++] = column;
  }
  if (counts_up(columns, in)) columns.clear();
  if (blocks == groups && counts_up(groups_of_blocks, groups)) groups_of_blocks.clear();
}

}  // namespace plait::detail
