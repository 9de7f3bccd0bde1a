#pragma once

#include <gtest/gtest.h>

#include "plait/plait.hpp"

/// A test that runs on every device present.
class OnDevice : public testing::TestWithParam<plait::Device> {
 protected:
  static plait::Device device() { return GetParam(); }
  static plait::Tensor tensor(const plait::NestedList& values,
                              std::optional<plait::DType> dtype = {}) {
    return plait::asarray(values, {dtype, device()});
  }
  void TearDown() override { plait::synchronize(device()); }
};

#define PLAIT_SUITE_ON_DEVICES(Suite)                                                              \
  using Suite = OnDevice;                                                                          \
  INSTANTIATE_TEST_SUITE_P(                                                                        \
      Devices, Suite, testing::ValuesIn(plait::devices({.software = true})), [](const auto& run) { \
        return std::string(run.param.type()) + std::to_string(run.param.index());                  \
      })

using Numbers = std::vector<double>;

inline Numbers numbers(const plait::Tensor& x) { return x.to_vector<double>(); }

/// What `call` throws, which must be an `Exception`.
template <class Exception, class Call>
std::string message_of(const Call& call) {
  try {
    call();
  } catch (const Exception& error) {
    return error.what();
  }
  return "nothing was thrown";
}
