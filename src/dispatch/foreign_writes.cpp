#include "dispatch/foreign_writes.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "core/block_types.hpp"
#include "dispatch/dispatch.hpp"
#include "dispatch/untraced.hpp"
#include "ir/builder.hpp"
#include "platform/fork.hpp"
#include "primitives/indexing.hpp"
#include "primitives/reduce.hpp"

namespace plait::detail {
namespace {

constexpr const char* hash_name = "backward";

/// How many of the latest watches `unwatch` looks through.
constexpr std::ptrdiff_t most_searched = 64;

using Watch = std::pair<const Storage*, const Array*>;

struct Watches {
  Watches() { hold_across_fork(mutex); }

  /// Never destroyed, since tensors in static variables may outlive it.
  static Watches& all() {
    static auto& watches = *new Watches;
    return watches;
  }

  /// Moves the recent watches to where they can be found by their storage.
  void index_recent() {
    for (; !recent.empty(); recent.pop_back()) unhashed.insert(recent.back());
  }

  std::mutex mutex;
  /// The watches that no other library has been able to reach so far. A backward pass ends them in
  /// about the reverse order, so most never leave `recent`, which is far cheaper than a set.
  std::vector<Watch> recent;
  std::set<Watch> unhashed;
  std::map<const Array*, Tensor> hashes;
  /// How many exports each storage has now.
  std::map<const Storage*, int> exports;
  /// Whether there has ever been a hash, without which a backward pass need not take the lock.
  std::atomic<bool> has_hashed{false};
};

/// Contiguous integers as 64-bit ones, which are fewer to hash, if they fill aligned words.
Array in_whole_words(const Array& bits) {
  const auto start = reinterpret_cast<std::uintptr_t>(bits.storage->memory());
  if (start % 8 != 0 || bits.byte_offset() % 8 != 0 || bits.byte_count() % 8 != 0) return bits;
  const int in_word = 8 / bits.dtype.itemsize();
  return {{{bits.count() / in_word}, {1}, bits.offset / in_word}, uint64, bits.storage};
}

/// The array's distinct elements as unsigned integers, in their order in memory.
Array bits_to_hash(const Array& given) {
  const Array array = is_block_type(given.dtype) ? bytes_of_blocks(given) : given;
  const int parts = array.dtype.is_complex() ? 2 : 1;
  Array bits{
      {{}, {}, array.offset * parts}, unsigned_type(array.dtype.itemsize() / parts), array.storage};
  for (const std::int64_t axis : array.axes_by_stride()) {
    if (array.shape[axis] == 1 || array.strides[axis] == 0) continue;
    bits.shape.push_back(array.shape[axis]);
    bits.strides.push_back(array.strides[axis] * parts);
  }
  if (parts == 2) {
    bits.shape.push_back(2);
    bits.strides.push_back(1);
  }
  return bits.is_contiguous() ? in_whole_words(bits) : bits;
}

/// Mixes an element with its position, one to one, so a change to one element always shows.
const Program& hash_term(DType dtype) {
  static const auto programs = [] {
    std::map<int, const Program*> by_size;
    for (const int size : {1, 2, 4, 8}) {
      Builder builder(hash_name);
      const Value bits = convert(builder.input(unsigned_type(size)), uint64);
      const auto fold = [](const Value& x) { return x ^ (x >> 32); };
      const Value keyed = bits + convert(builder.index(), uint64) * 0x2545F4914F6CDD1D;
      by_size[size] = Program::intern(builder.finish({fold(fold(keyed) * 0x5851F42D4C957F2D)}));
    }
    return by_size;
  }();
  return *programs.at(dtype.itemsize());
}

Tensor hash_of(const Array& array) {
  const Tensor bits = tensor_of(bits_to_hash(array));
  const Reduce sum(Map(hash_name, hash_term(bits.dtype()), bits.shape()), Combine::add,
                   AxisSet({}, bits.ndim(), hash_name), false, uint64);
  Tensor hash;
  run_untraced([&] { hash = dispatch(sum, no_rules, {&bits}); });
  return hash;
}

/// As `require_all` does, this reports through an index that is out of range.
void require_equal(const Tensor& first, const Tensor& second) {
  static const Program* differs = [] {
    Builder builder(hash_name);
    const Value x = builder.input(uint64);
    return Program::intern(builder.finish({convert(x != builder.input(uint64), int64)}));
  }();
  const Gather report(
      "backward: a gradient needs a tensor whose memory another library has changed since; share "
      "a copy instead, as asarray(x, copy=True) does",
      {{1}, {Selection::indexed}});
  run_untraced([&] {
    const Tensor index = dispatch(Map(hash_name, *differs, {1}), no_rules, {&first, &second});
    dispatch(report, no_rules, {&index, &index});
  });
}

}  // namespace

void watch(const Array& saved) {
  const Storage* storage = saved.storage.get();
  if (storage->is_placeholder() || saved.count() == 0) return;
  Watches& watches = Watches::all();
  std::unique_lock lock(watches.mutex);
  if (!storage->is_foreign() && !watches.exports.contains(storage)) [[likely]] {
    watches.recent.emplace_back(storage, &saved);
    return;
  }
  lock.unlock();
  Tensor hash = hash_of(saved);
  lock.lock();
  watches.has_hashed = true;
  watches.hashes.emplace(&saved, std::move(hash));
}

void unwatch(const Array& saved) noexcept {
  if (!saved.storage) return;
  Watches& watches = Watches::all();
  decltype(watches.hashes)::node_type hash;  // Dropped after the lock.
  const std::scoped_lock lock(watches.mutex);
  const Watch own{saved.storage.get(), &saved};
  std::vector<Watch>& recent = watches.recent;
  const auto end = recent.rbegin() + std::min(most_searched, std::ssize(recent));
  if (const auto found = std::find(recent.rbegin(), end, own); found != end) [[likely]] {
    recent.erase(found.base() - 1);
    return;
  }
  hash = watches.hashes.extract(&saved);
  if (hash || watches.unhashed.erase(own) > 0) return;
  try {
    watches.index_recent();
  } catch (const std::bad_alloc&) {
    std::erase(recent, own);
  }
  watches.unhashed.erase(own);
}

void require_unchanged(const Array* saved, const Array& elements) {
  Watches& watches = Watches::all();
  if (!watches.has_hashed) return;
  std::unique_lock lock(watches.mutex);
  const auto found = watches.hashes.find(saved);
  if (found == watches.hashes.end()) return;
  const Tensor before = found->second;
  lock.unlock();
  require_equal(before, hash_of(elements));
}

Export::Export(const Storage& storage) : storage_(&storage) {
  Watches& watches = Watches::all();
  Tensor hash;  // Never dropped under the lock.
  std::unique_lock lock(watches.mutex);
  for (;;) {
    watches.index_recent();
    const auto next = watches.unhashed.lower_bound({storage_, nullptr});
    if (next == watches.unhashed.end() || next->first != storage_) break;
    const Array* saved = next->second;
    const Array elements = *saved;
    lock.unlock();
    hash = hash_of(elements);
    lock.lock();
    // Another thread may have ended the watch meanwhile, and begun a new one in its place.
    if (!watches.unhashed.contains({storage_, saved}) || saved->layout() != elements.layout() ||
        saved->dtype != elements.dtype) {
      continue;
    }
    watches.has_hashed = true;
    watches.hashes.emplace(saved, std::exchange(hash, {}));
    watches.unhashed.erase({storage_, saved});
  }
  ++watches.exports[storage_];
}

Export::~Export() {
  Watches& watches = Watches::all();
  const std::scoped_lock lock(watches.mutex);
  if (const auto own = watches.exports.find(storage_); --own->second == 0)
    watches.exports.erase(own);
}

}  // namespace plait::detail
