#include "backends/cpu/runtime/task_array.hpp"

#include <algorithm>
#include <vector>

#include "backends/cpu/runtime/scratch.hpp"

namespace plait::detail::cpu {

Array task_array(Runtime& runtime, const Shape& shape, DType dtype) {
  struct Block {
    std::vector<CacheLine> lines;
    std::shared_ptr<Storage> storage;
  };
  thread_local std::vector<Block> blocks;

  const auto idle = std::ranges::find_if(
      blocks, [](const Block& block) { return block.storage.use_count() <= 1; });
  Block& block = idle != blocks.end() ? *idle : blocks.emplace_back();
  Array array{Layout::row_major(shape), dtype, nullptr};
  if (!block.storage || block.lines.size() * sizeof(CacheLine) < array.byte_count()) {
    block.storage = nullptr;
    block.lines = lines_for(array.byte_count());
    block.storage = std::make_shared<Storage>(runtime, block.lines.data(), nullptr);
  }
  array.storage = block.storage;
  return array;
}

}  // namespace plait::detail::cpu
