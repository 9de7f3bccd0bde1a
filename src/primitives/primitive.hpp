#pragma once

#include <memory>
#include <optional>
#include <type_traits>

#include "core/array.hpp"

namespace plait::detail {

class Backend;

/// One step of work with its parameters: what the dispatcher runs, tapes and traces.
class Primitive {
 public:
  virtual ~Primitive() = default;

  /// The public function that errors name.
  const char* function() const { return function_; }

  /// What `explain` and profiles call this kind of primitive, such as "Map".
  virtual const char* name() const = 0;
  /// Whether both give the same outputs for the same inputs. The function is not compared.
  virtual bool equals(const Primitive& other) const = 0;
  /// Equal primitives have equal hashes.
  virtual std::size_t hash() const { return 0; }
  /// This primitive if it is a `P`, and otherwise null.
  template <class P>
  const P* as() const {
    return dynamic_cast<const P*>(this);
  }

  virtual std::unique_ptr<Primitive> clone() const = 0;
  /// The device of the outputs, if that is not the inputs'.
  virtual std::optional<Device> target_device() const { return std::nullopt; }
  /// Whether it does more than fill its outputs, as talking to other processes does. Compiling then
  /// never drops it, keeps it in order with other effects, and runs it between recordings.
  virtual bool has_effects() const { return false; }
  /// Sets the shape and dtype of one output.
  virtual void infer(Arrays inputs, std::size_t which, Array& output) const = 0;
  /// Fills the outputs, of which one at least has elements.
  virtual void run(Backend& backend, Arrays inputs, Arrays outputs) const = 0;

 protected:
  explicit Primitive(const char* function) : function_(function) {}
  Primitive(const Primitive&) = default;
  Primitive& operator=(const Primitive&) = default;

 private:
  const char* function_;
};

/// The base of each primitive, which makes it copyable and comparable through `Primitive`.
/// `Derived` declares `operator==`, by default so that no parameter can be left out.
template <class Derived>
class PrimitiveBase : public Primitive {
 public:
  std::unique_ptr<Primitive> clone() const final {
    return std::make_unique<Derived>(static_cast<const Derived&>(*this));
  }

  bool equals(const Primitive& other) const final {
    static_assert(
        std::is_same_v<decltype(&Derived::operator==), bool (Derived::*)(const Derived&) const>);
    const auto* like = other.as<Derived>();
    return like != nullptr && static_cast<const Derived&>(*this) == *like;
  }

 private:
  friend Derived;
  bool operator==(const PrimitiveBase& /*other*/) const { return true; }
  explicit PrimitiveBase(const char* function) : Primitive(function) {}
};

}  // namespace plait::detail
