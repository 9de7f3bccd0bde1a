#include "platform/fork.hpp"

#include <cstdio>
#include <cstdlib>

#include "platform/errors.hpp"
#include "platform/process.hpp"

namespace plait::detail {
namespace {

struct ForkLock {
  void* mutex;
  void (*lock)(void*);
  void (*unlock)(void*);
  const ForkLock* next;
};

/// The list takes no lock, since a mutex may be added while it is held.
std::atomic<const ForkLock*> fork_locks{nullptr};
thread_local const ForkLock* taken_locks = nullptr;

void before_fork() {
  taken_locks = fork_locks;
  for (const ForkLock* entry = taken_locks; entry != nullptr; entry = entry->next)
    entry->lock(entry->mutex);
}

void after_fork() {
  for (const ForkLock* entry = taken_locks; entry != nullptr; entry = entry->next)
    entry->unlock(entry->mutex);
}

/// NVIDIA's Vulkan driver has exit handlers that, in a child, hang and destroy the parent's device.
/// No handler can be taken back, so the child ends before any that it has inherited.
void skip_inherited_exit_handlers(int status) {
  std::fflush(nullptr);
  std::_Exit(status);
}

void after_fork_in_child() {
  after_fork();
  cuda_driver.note_fork();
  webgpu_driver.note_fork();
  if (webgpu_driver.is_inherited()) on_exit_with_status(skip_inherited_exit_handlers);
}

[[maybe_unused]] const bool fork_handlers = on_fork(before_fork, after_fork, after_fork_in_child);

}  // namespace

void hold_across_fork(void* mutex, void (*lock)(void*), void (*unlock)(void*)) {
  auto* entry = new ForkLock{mutex, lock, unlock, fork_locks};
  while (!fork_locks.compare_exchange_weak(entry->next, entry)) {
  }
}

void GpuDriver::refuse() const {
  fail<ValueError>(
      name_, "the parent of this forked process had started the driver, which a child ",
      "cannot use; start workers with \"spawn\", or fork before using or listing GPUs");
}

}  // namespace plait::detail
