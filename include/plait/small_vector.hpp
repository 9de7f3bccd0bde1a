#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <type_traits>
#include <vector>

#pragma GCC visibility push(default)
namespace plait {

/// A vector of trivially copyable values that allocates only beyond `Inline` of them.
/// Its members mean what those of `std::vector` mean.
template <class T, std::size_t Inline>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() noexcept {}  // NOLINT(modernize-use-equals-default): must not zero the buffer.
  SmallVector(std::initializer_list<T> values) : SmallVector(values.begin(), values.end()) {}
  /// As in NumPy, one integer serves for a list of sizes: `zeros(3)`, `{.stride = 2}`.
  template <std::integral Integer>
    requires(std::same_as<T, std::int64_t> && !std::same_as<Integer, bool>)
  SmallVector(Integer only) {
    push_back(static_cast<T>(only));
  }
  SmallVector(const std::vector<T>& values) : SmallVector(values.begin(), values.end()) {}
  SmallVector(std::size_t count, T value) { resize(count, value); }
  template <std::input_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(static_cast<T>(*first));
  }
  SmallVector(const SmallVector& other) { copy_from(other); }
  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) copy_from(other);
    return *this;
  }
  ~SmallVector() { release(); }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](std::size_t i) { return data_[i]; }
  const T& operator[](std::size_t i) const { return data_[i]; }
  const T& front() const { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void push_back(T value) {
    if (size_ == capacity_) grow(2 * size());
    data_[size_++] = value;
  }
  void pop_back() { --size_; }
  void resize(std::size_t count, T value = T()) {
    if (count > capacity_) grow(count);
    for (std::size_t i = size_; i < count; ++i) data_[i] = value;
    size_ = static_cast<std::uint32_t>(count);
  }
  void insert(const T* position, T value) {
    const std::ptrdiff_t at = position - data_;
    push_back(value);
    std::rotate(begin() + at, end() - 1, end());
  }
  void erase(const T* position) {
    T* gap = begin() + (position - data_);
    std::copy(gap + 1, end(), gap);
    --size_;
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (std::size_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  T* buffer() { return reinterpret_cast<T*>(buffer_); }
  void release() {
    if (capacity_ > Inline) std::allocator<T>().deallocate(data_, capacity_);
  }
  [[gnu::noinline]] void grow(std::size_t capacity) {
    T* larger = std::allocator<T>().allocate(capacity);
    std::copy(begin(), end(), larger);
    release();
    data_ = larger;
    capacity_ = static_cast<std::uint32_t>(capacity);
  }
  void copy_from(const SmallVector& other) {
    if (other.size_ > capacity_) grow(other.size_);
    size_ = other.size_;
    T* next = data_;
    for (const T& value : other) *next++ = value;
  }

  T* data_ = buffer();
  std::uint32_t size_ = 0;
  std::uint32_t capacity_ = Inline;
  alignas(T) std::byte buffer_[sizeof(T[Inline])];
};

}  // namespace plait
#pragma GCC visibility pop
