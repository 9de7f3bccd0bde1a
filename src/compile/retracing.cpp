#include "compile/retracing.hpp"

#include <bit>

namespace plait::detail::compiler {
namespace {

std::string signature_text(const Tensor& x) {
  return text(x.dtype(), ' ', x.shape(), " on ", x.device(),
              x.is_contiguous() ? "" : text(" with strides ", x.strides()),
              x.requires_grad() ? " with a gradient" : "");
}

}  // namespace

TracedArguments::TracedArguments(const FlatArguments& arguments, const FloatProgram& floats) {
  FlatArguments::End at{};
  for (const FlatArguments::End& end : arguments.ends) {
    Argument& argument = arguments_.emplace_back();
    for (; at.tensors < end.tensors; ++at.tensors)
      argument.tensors.push_back(signature_text(arguments.tensors[at.tensors]));
    for (; at.words < end.words; ++at.words) argument.words.push_back(arguments.words[at.words]);
    for (; at.floats < end.floats; ++at.floats) {
      if (const FloatProgram::Step& step = floats.steps[at.floats]; step.was_read)
        argument.words.push_back(std::bit_cast<std::uint64_t>(step.traced_value));
    }
  }
}

std::string TracedArguments::change_since(const TracedArguments& earlier) const {
  if (arguments_.size() != earlier.arguments_.size()) return "the number of arguments changed";
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    const Argument& now = arguments_[i];
    const Argument& then = earlier.arguments_[i];
    if (now.tensors.size() != then.tensors.size())
      return text("argument ", i, " has another number of tensors");
    const auto [after, before] = std::ranges::mismatch(now.tensors, then.tensors);
    if (after != now.tensors.end())
      return text("argument ", i, " changed from ", *before, " to ", *after);
    if (now.words != then.words) {
      return text("argument ", i, " has another value (a float that only meets tensors needs no ",
                  "new trace if it is a Scalar)");
    }
  }
  return "state outside its arguments changed, which explain() may name";
}

}  // namespace plait::detail::compiler
