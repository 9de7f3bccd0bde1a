#pragma once

// What a binding needs to know of the tape, for a language with a garbage collector.

#include <any>
#include <unordered_map>

#include "plait/autograd.hpp"

#pragma GCC visibility push(default)
namespace plait {
namespace sparse::linalg {
class LinearOperator;
}
namespace optim {
class Optimizer;
}

namespace detail {

class Node;
struct TensorImpl;

// Whether x was made to require a gradient, and so was not computed from a tensor that does.
bool is_leaf(const Tensor& x);

// Finds the functions, such as hooks, that would be destroyed with some handles. No other thread
// may use those. It looks into an object only once it has met every reference to it, so it reads
// nothing that another thread can reach.
class OwnershipWalk {
 public:
  void add(const Tensor& x);
  void add(const std::shared_ptr<Node>& node);
  void add(const optim::Optimizer& optimizer);
  // Notes one reference, and returns whether all references to the object have now been noted.
  template <class T>
  bool owns(const std::shared_ptr<T>& object) {
    return object != nullptr && is_last(object.get(), object.use_count());
  }
  // Notes an object that holds functions by value.
  template <class T>
  void add_functions(const T& holder) {
    copiers_.emplace_back([&holder] { return std::any(holder); });
  }

  // Ends the walk, and returns one copy of each of the functions.
  std::vector<std::any> copy_functions();

 private:
  bool is_last(const void* object, std::int64_t references);
  void add(const std::shared_ptr<TensorImpl>& impl);

  std::unordered_map<const void*, std::int64_t> met_;
  std::vector<Node*> nodes_;
  std::vector<std::function<std::any()>> copiers_;
};

// A step on the tape that holds functions through pointers, so that a copy of it copies none.
class SharesFunctions {
 public:
  virtual ~SharesFunctions() = default;
  virtual void add_to(OwnershipWalk& walk) const = 0;
};

// Adds what a pullback from `vjp` holds.
void add_pullback(OwnershipWalk& walk, const Function& pullback);
void add_operator(OwnershipWalk& walk, const sparse::linalg::LinearOperator& given);

}  // namespace detail
}  // namespace plait
#pragma GCC visibility pop
