// Primitives that do more than fill their outputs, in compiled functions.

#include <gtest/gtest.h>

#include <plait/plait.hpp>

#include "dispatch/dispatch.hpp"
#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

/// Adds its number to a log.
struct Note final : PrimitiveBase<Note> {
  Note(std::vector<int>& where, int what) : PrimitiveBase("note"), log(&where), number(what) {}

  const char* name() const override { return "Note"; }
  bool operator==(const Note&) const = default;
  bool has_effects() const override { return true; }
  void infer(Arrays /*inputs*/, std::size_t /*which*/, Array& output) const override {
    output.dtype = bool_;
  }
  void run(Backend&, Arrays, Arrays) const override { log->push_back(number); }

  std::vector<int>* log;
  int number;
};

TEST(Effects, KeepTheirOrderAndRunBetweenRecordings) {
  std::vector<int> log;
  const auto f = compile([&](Tensor x) {
    for (const int number : {1, 1, 2}) {
      for (int i = 0; i < 4; ++i) x = cumulative_sum(x);
      dispatch(Note(log, number), no_rules, {&x});
    }
  });
  const Tensor x = zeros({8}, {.device = Device("cuda")});
  for (int call = 0; call < 3; ++call) {
    log.clear();
    f(x);
    EXPECT_EQ(log, std::vector({1, 1, 2}));
  }
  const std::string plan = f.explain();
  EXPECT_NE(plan.find("as one recording", plan.find("Note(note)")), std::string::npos) << plan;
}

/// Waits for its device, which no recording can.
struct Synchronize final : PrimitiveBase<Synchronize> {
  Synchronize() : PrimitiveBase("synchronize") {}

  const char* name() const override { return "Synchronize"; }
  bool operator==(const Synchronize&) const = default;
  void infer(Arrays inputs, std::size_t /*which*/, Array& output) const override {
    output.shape = inputs[0]->shape;
    output.dtype = inputs[0]->dtype;
  }
  void run(Backend& backend, Arrays, Arrays) const override { backend.wait_idle(); }
};

TEST(Effects, ThatSpoilARecordingAreExplained) {
  const auto f = compile([](Tensor x) {
    for (int i = 0; i < 4; ++i) x = cumulative_sum(x);
    return dispatch(Synchronize(), no_rules, {&x});
  });
  const Tensor x = zeros({8}, {.device = Device("cuda")});
  for (int call = 0; call < 4; ++call) f(x);
  EXPECT_NE(f.explain().find("could not record them (replay: work that involves the host"),
            std::string::npos)
      << f.explain();
}

}  // namespace
}  // namespace plait::detail
