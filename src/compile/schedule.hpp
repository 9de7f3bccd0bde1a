#pragma once

// What compiling works on: a trace as a list of steps over numbered buffers.

#include <memory>
#include <unordered_set>
#include <vector>

#include "dispatch/host_input.hpp"
#include "primitives/primitive.hpp"

namespace plait::detail::compiler {

/// Typed elements in a buffer. Axes of size 1 have no stride, so that equal places compare equal.
struct Place : Layout {
  Place(const Layout& layout, DType type, int number);

  Place with_layout(const Layout& other) const { return {other, dtype, buffer}; }
  /// The bytes that the elements lie between, with the last. There are elements.
  Extent bytes() const;

  friend bool operator==(const Place&, const Place&) = default;

  DType dtype;
  int buffer;
};
using Places = std::vector<Place>;

/// Whether the two might share an element. Never wrongly false.
bool may_overlap(const Place& a, const Place& b);

struct Buffer {
  enum class Role : std::uint8_t {
    temporary,
    /// Given at each call.
    input,
    /// A storage that exists, and is the same at each call.
    captured,
    /// The live values of one device.
    host_input,
    /// New at each call, and the caller's afterwards.
    result,
  };

  /// Whether the steps give it all the values that it has.
  bool is_own() const { return role == Role::temporary || role == Role::result; }

  Role role;
  Runtime* runtime;
  /// Unless it is an input or captured.
  std::size_t bytes = 0;
  std::shared_ptr<Storage> captured{};
};

/// A primitive whose outputs overlap its inputs only as it allows.
struct Step {
  std::shared_ptr<const Primitive> primitive;
  Places inputs;
  Places outputs;
  /// The public functions whose work it does.
  std::vector<const char*> functions;
  bool is_recomputed = false;
  /// Whether it is kept out of recordings, since its addresses change from call to call.
  bool is_direct = false;

  /// The primitive, if it is a `P`.
  template <class P>
  const P* as() const {
    return primitive ? primitive->as<P>() : nullptr;
  }
};

/// The step that copies `from`, broadcast, to `to`.
Step copy_step(const Place& from, const Place& to, const char* function);

/// Calls `visit(place, is_written)` for the step's inputs and then its outputs.
template <class AnyStep, class Visit>
void for_each_place(AnyStep& step, const Visit& visit) {
  for (auto& place : step.inputs) visit(place, false);
  for (auto& place : step.outputs) visit(place, true);
}

/// The buffers that some steps read and write.
class Footprint {
 public:
  void add(const Step& step) {
    for_each_place(step, [&](const Place& place, bool is_written) {
      (is_written ? written_ : read_).insert(place.buffer);
    });
  }

  /// Whether the step must keep its order with those.
  bool conflicts_with(const Step& step) const {
    bool conflicts = false;
    for_each_place(step, [&](const Place& place, bool is_written) {
      conflicts = conflicts || written_.contains(place.buffer) ||
                  (is_written && read_.contains(place.buffer));
    });
    return conflicts;
  }

 private:
  std::unordered_set<int> read_;
  std::unordered_set<int> written_;
};

/// The numbers of the steps that use a buffer, or -1.
struct Uses {
  int first = -1;
  int last = -1;
  int last_write = -1;
  int reads = 0;
  int writes = 0;
};

struct Schedule {
  struct LiveValue {
    HostSource source;
    Place words;
  };

  /// The whole of a new row-major buffer.
  Place add_buffer(Buffer::Role role, Runtime& runtime, const Shape& shape, DType dtype);
  /// An own or live buffer as a vector of bytes.
  Place all_of(int buffer) const;
  /// Ends with a copy of an own or live buffer, and moves the results in it there.
  void return_copy_of(int buffer);
  Runtime& runtime_of(const Step& step) const { return *buffers[step.outputs[0].buffer].runtime; }
  /// One for each buffer.
  std::vector<Uses> uses() const;

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  /// As they were traced. A call may move all those in one buffer by the same distance.
  Places inputs;
  Places results;
  std::vector<LiveValue> live_values;
  /// The placeholders that the traced function kept. The first run gives them memory.
  std::vector<std::weak_ptr<Storage>> kept;
};

}  // namespace plait::detail::compiler
