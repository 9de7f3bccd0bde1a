#pragma once

// The description of a collective, which the layers of this folder pass to each other.

#include <functional>
#include <string>

#include "core/array.hpp"

namespace plait::detail::cluster {

/// The pattern of communication.
enum class Pattern : std::uint8_t {
  barrier,
  all_reduce,
  broadcast,
  all_gather,
  reduce_scatter,
  all_to_all,
  shift,
  send,
  recv,
};

/// How elements are combined. Transports see `mean` as `sum`.
enum class Reduction : std::uint8_t { sum, mean, prod, min, max };

/// One act of communication.
///
/// Transports get contiguous operands. They reduce only 32- and 64-bit numbers: floats and integers
/// by sum and product, complex numbers by sum, and signed integers by minimum and maximum.
struct Call {
  bool is_pairwise() const { return pattern == Pattern::send || pattern == Pattern::recv; }

  /// The public function that errors name.
  const char* function;
  Pattern pattern;
  Reduction reduction = Reduction::sum;
  /// The root, the other rank, or a shift's offset from 0 up to the group's size.
  int peer = 0;
  /// For a send that nothing waits for.
  bool is_detached = false;
  /// In the checking mode, what the other ranks must agree with.
  std::string description{};
};

/// Makes a call's output ready for the current stream, or throws. Call it once, or drop it.
using Completion = std::function<void()>;

/// Calls `work`, which a profile shows under the call's name, on the output's device.
void run_profiled(const Call& call, const Array& input, const Array& output,
                  const std::function<void()>& work);

/// Says why on the standard error, and ends the process without running its destructors.
[[noreturn]] void end_process(const std::string& reason, int status = 1);

/// What to say when a call has had no answer.
std::string timeout_message(const char* function, double seconds);

}  // namespace plait::detail::cluster
