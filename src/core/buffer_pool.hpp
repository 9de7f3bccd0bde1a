#pragma once

#include <memory>
#include <vector>

#include "core/runtime.hpp"

namespace plait::detail {

/// The buffers that kernels allocate for themselves within recorded work, which still uses them
/// after they are freed. To the cache they are live for as long as the pool is.
class BufferPool {
 public:
  /// A scope in which the pool serves this thread.
  class Scope {
   public:
    explicit Scope(BufferPool& pool) : runtime_(pool.runtime_), outer_(runtime_.current_pool()) {
      runtime_.set_current_pool(&pool);
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { runtime_.set_current_pool(outer_); }

   private:
    Runtime& runtime_;
    BufferPool* outer_;
  };

  /// For work that runs in the current stream.
  explicit BufferPool(Runtime& runtime) : runtime_(runtime), stream_(runtime.current_stream()) {}

  /// The smallest buffer that is large enough and not lent. The loan ends with the pointer.
  std::shared_ptr<const BufferCache::Buffer> lend(std::size_t bytes, const char* function);
  /// From now on a recording may use any buffer. Until then, a larger one replaces one that is
  /// idle.
  void keep_all() { keeps_all_ = true; }

 private:
  Runtime& runtime_;
  void* stream_;
  bool keeps_all_ = false;
  /// In ascending order of size.
  std::vector<std::shared_ptr<const BufferCache::Buffer>> buffers_;
};

}  // namespace plait::detail
