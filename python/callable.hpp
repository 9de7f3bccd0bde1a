#pragma once

// Python's callables as `std::function`s.

#include <functional>
#include <memory>
#include <unordered_map>
#include <unordered_set>

#include "casters.hpp"
#include "gil.hpp"
#include "plait/tensor.hpp"

namespace plait::python {

/// The one reference that C++ has to a callable. All of this needs Python's lock.
struct HeldCallable : std::enable_shared_from_this<HeldCallable> {
  explicit HeldCallable(nanobind::handle callable);
  HeldCallable(const HeldCallable&) = delete;
  HeldCallable& operator=(const HeldCallable&) = delete;
  ~HeldCallable();

  static std::unordered_set<HeldCallable*>& all();

  /// Null once the garbage collector has freed it.
  PyObject* object;
};

/// A handle to a callable, which any thread may copy, call and drop.
class Callable {
 public:
  using Tally = std::unordered_map<const HeldCallable*, std::int64_t>;
  /// While set, it counts the handles that this thread makes by copying, less those that it drops.
  /// So copying a `std::function` shows which callables it holds, however they are wrapped.
  static inline thread_local Tally* tally = nullptr;

  explicit Callable(nanobind::handle callable) : held_(std::make_shared<HeldCallable>(callable)) {}
  Callable(const Callable& other);
  Callable& operator=(const Callable&) = delete;
  ~Callable();

  template <class Result, class... Arguments>
  Result call(const Arguments&... arguments) const {
    const GilAcquire locked;
    const nanobind::object result = call_python(object(), arguments...);
    if constexpr (!std::is_void_v<Result>) return nanobind::cast<Result>(result);
  }

 private:
  nanobind::object object() const;

  std::shared_ptr<HeldCallable> held_;
};

template <class Result, class... Arguments>
struct CallableCaster {
  template <class T>
  using Caster = nanobind::detail::make_caster<
      std::conditional_t<std::is_void_v<T>, nanobind::detail::void_type, T>>;

  using Value = std::function<Result(Arguments...)>;
  static constexpr auto Name = nanobind::detail::const_name("collections.abc.Callable[[") +
                               nanobind::detail::concat(Caster<Arguments>::Name...) +
                               nanobind::detail::const_name("], ") + Caster<Result>::Name +
                               nanobind::detail::const_name("]");
  template <class T>
  using Cast = nanobind::detail::movable_cast_t<T>;
  template <class T>
  static constexpr bool can_cast() {
    return true;
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): nanobind leaves no way to report a lack of memory.
  bool from_python(nanobind::handle source, std::uint8_t /*flags*/,
                   nanobind::detail::cleanup_list* /*cleanup*/) noexcept {
    if (PyCallable_Check(source.ptr()) == 0) return false;
    value = [callable = Callable(source)](Arguments... arguments) {
      return callable.template call<Result>(arguments...);
    };
    return true;
  }

  explicit operator Value*() { return &value; }
  explicit operator Value&() { return value; }
  explicit operator Value&&() { return std::move(value); }

  Value value;
};

}  // namespace plait::python

namespace nanobind::detail {

template <class Result>
struct type_caster<std::function<Result(const plait::Tensor&)>>
    : plait::python::CallableCaster<Result, const plait::Tensor&> {};

template <class Result, class... Others>
struct type_caster<std::function<Result(const std::vector<plait::Tensor>&, Others...)>>
    : plait::python::CallableCaster<Result, const std::vector<plait::Tensor>&, Others...> {};

}  // namespace nanobind::detail
