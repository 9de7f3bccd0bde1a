#pragma once

#include "ops/kit/float_arguments.hpp"
#include "plait/traces.hpp"

namespace plait::detail::compiler {

/// Remembers what a function was last traced for, to say why it is traced again.
class TracedArguments {
 public:
  TracedArguments() = default;
  TracedArguments(const FlatArguments& arguments, const FloatProgram& floats);

  /// Such as "argument 1 changed from float32 [3] on cpu to float32 [4] on cpu".
  std::string change_since(const TracedArguments& earlier) const;

 private:
  struct Argument {
    std::vector<std::string> tensors;
    /// With the floats that the trace has read.
    std::vector<std::uint64_t> words;
  };

  std::vector<Argument> arguments_;
};

}  // namespace plait::detail::compiler
