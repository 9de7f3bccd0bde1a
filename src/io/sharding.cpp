#include "io/sharding.hpp"

#include <iomanip>

#include "platform/errors.hpp"

namespace plait::detail {

Shards split(const io::OrderedTensors& tensors, std::int64_t max_shard_size) {
  Shards shards;
  std::int64_t filled = 0;
  for (const auto& [name, x] : tensors) {
    if (shards.empty() || x.nbytes() > max_shard_size - filled) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().emplace_back(name, x);
    filled += x.nbytes();
  }
  return shards;
}

std::string shard_name(const std::string& stem, std::size_t number, std::size_t count) {
  return text(stem, '-', std::setfill('0'), std::setw(5), number, "-of-", std::setw(5), count);
}

}  // namespace plait::detail
