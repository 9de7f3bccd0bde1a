#pragma once

#include "options.hpp"
#include "plait/convolution.hpp"

namespace plait::python {

template <>
struct Keyword<nn::Padding> {
  using Type = const std::variant<std::string_view, Dims>&;
  static nn::Padding value(Type given) {
    return std::visit([](const auto& form) { return nn::Padding(form); }, given);
  }
};

}  // namespace plait::python
