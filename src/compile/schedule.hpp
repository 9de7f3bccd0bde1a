#pragma once

// What compiling works on: a trace as a list of steps over numbered buffers.

#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include "dispatch/host_input.hpp"
#include "primitives/primitive.hpp"

namespace plait::detail::compiler {

/// Typed elements in a buffer. Axes of size 1 have no stride, so that equal views compare equal.
struct BufferView : Layout {
  BufferView(const Layout& layout, DType type, int number);

  BufferView with_layout(const Layout& other) const { return {other, dtype, buffer}; }
  /// The first and last bytes that the elements occupy. The view must not be empty.
  Extent bytes() const;

  friend bool operator==(const BufferView&, const BufferView&) = default;

  DType dtype;
  int buffer;
};
using BufferViews = std::vector<BufferView>;

/// Whether the two might share an element. Never wrongly false.
bool may_overlap(const BufferView& a, const BufferView& b);

struct Buffer {
  enum class Role : std::uint8_t {
    temporary,
    /// Given at each call.
    input,
    /// A storage that exists, and is the same at each call.
    captured,
    /// The host inputs of one device.
    host_input,
    /// New at each call, and the caller's afterwards.
    result,
  };

  /// Whether the steps give it all the values that it has.
  bool is_own() const { return role == Role::temporary || role == Role::result; }

  Role role;
  Runtime* runtime;
  /// The size, which is not known for an input or a captured buffer.
  std::size_t bytes = 0;
  std::shared_ptr<Storage> captured{};
};

/// A primitive whose outputs overlap its inputs only as it allows.
struct Step {
  std::shared_ptr<const Primitive> primitive;
  BufferViews inputs;
  BufferViews outputs;
  /// The public functions whose work it does.
  std::vector<const char*> functions;
  bool is_recomputed = false;
  /// Whether it is kept out of recordings, since its addresses change from call to call.
  bool is_direct = false;

  /// Adds a function that it does not have yet.
  void add_function(const char* function);
  /// The primitive, if it is a `P`.
  template <class P>
  const P* as() const {
    return primitive ? primitive->as<P>() : nullptr;
  }
};

/// "add + exp": the functions whose work the step does.
std::string name_of(const Step& step);

/// The step that copies `from`, broadcast, to `to`.
Step copy_step(const BufferView& from, const BufferView& to, const char* function);

/// Calls `visit(view, is_written)` for the step's inputs and then its outputs.
template <class AnyStep, class Visit>
void for_each_view(AnyStep& step, const Visit& visit) {
  for (auto& view : step.inputs) visit(view, false);
  for (auto& view : step.outputs) visit(view, true);
}

/// The buffers that some steps read and write.
class Footprint {
 public:
  void add(const Step& step) {
    for_each_view(step, [&](const BufferView& view, bool is_written) {
      (is_written ? written_ : read_).insert(view.buffer);
    });
  }

  /// Whether the step must keep its order with those.
  bool conflicts_with(const Step& step) const {
    bool conflicts = false;
    for_each_view(step, [&](const BufferView& view, bool is_written) {
      conflicts = conflicts || written_.contains(view.buffer) ||
                  (is_written && read_.contains(view.buffer));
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
  struct HostRead {
    HostSource source;
    BufferView words;
  };

  /// The whole of a new row-major buffer.
  BufferView add_buffer(Buffer::Role role, Runtime& runtime, const Shape& shape, DType dtype);
  /// The whole of a buffer whose size is known, as a vector of bytes.
  BufferView all_of(int buffer) const;
  /// Appends a step that copies a buffer, and makes the results in that buffer refer to the copy.
  void return_copy_of(int buffer);
  /// Drops the other results, whose buffers become temporaries.
  void keep_results(const std::vector<bool>& kept);
  Runtime& runtime_of(const Step& step) const { return *buffers[step.outputs[0].buffer].runtime; }
  /// One for each buffer.
  std::vector<Uses> uses() const;

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  /// The inputs as they were traced. A call may move all those in one buffer by the same distance.
  BufferViews inputs;
  BufferViews results;
  std::vector<HostRead> host_reads;
  /// The placeholders that the traced function kept. The first run gives them memory.
  std::vector<std::weak_ptr<Storage>> kept;
};

}  // namespace plait::detail::compiler
