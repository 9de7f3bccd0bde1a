#include "plait/parallel.hpp"

#include <atomic>
#include <latch>
#include <limits>
#include <thread>

#include "devices.hpp"

namespace plait {
namespace {

class ParallelFor : public testing::Test {
 protected:
  void SetUp() override { set_num_threads(3); }
  void TearDown() override { set_num_threads(threads_before_); }

 private:
  int threads_before_ = get_num_threads();
};

TEST_F(ParallelFor, VisitsEachItemOnceInRangesThatStartAtTheGrain) {
  for (const std::int64_t count : {0, 1, 7, 1000, 1001}) {
    for (const std::int64_t grain :
         {std::int64_t{1}, std::int64_t{7}, std::numeric_limits<std::int64_t>::max()}) {
      std::vector<int> visits(count);
      parallel_for(count, grain, [&](std::int64_t begin, std::int64_t end) {
        EXPECT_LT(begin, end);
        EXPECT_EQ(begin % grain, 0);
        for (std::int64_t i = begin; i < end; ++i) ++visits.at(i);
      });
      EXPECT_EQ(visits, std::vector(count, 1));
    }
  }
}

TEST_F(ParallelFor, CoversTheLargestCount) {
  constexpr std::int64_t count = std::int64_t{1} << 62;
  for (const std::int64_t grain : {std::int64_t{1}, count - 1}) {
    std::atomic<std::int64_t> covered{0};
    parallel_for(count, grain,
                 [&](std::int64_t begin, std::int64_t end) { covered += end - begin; });
    EXPECT_EQ(covered, count);
  }
}

TEST_F(ParallelFor, GivesOtherThreadsTheCallersGradMode) {
  for (const bool enabled : {false, true}) {
    const GradMode mode(enabled);
    // The pool is idle, so each range can wait until the other is on a second thread.
    std::latch both_started(2);
    std::array<std::thread::id, 2> threads;
    parallel_for(2, 1, [&](std::int64_t begin, std::int64_t /*end*/) {
      both_started.arrive_and_wait();
      threads[begin] = std::this_thread::get_id();
      EXPECT_EQ(is_grad_enabled(), enabled);
    });
    EXPECT_NE(threads[0], threads[1]);
  }
}

TEST_F(ParallelFor, Nests) {
  std::vector<int> visits(40 * 50);
  parallel_for(40, 1, [&](std::int64_t first_row, std::int64_t end_row) {
    for (std::int64_t row = first_row; row < end_row; ++row) {
      parallel_for(50, 1, [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t i = begin; i < end; ++i) ++visits[row * 50 + i];
      });
    }
  });
  EXPECT_EQ(visits, std::vector(40 * 50, 1));
}

TEST_F(ParallelFor, RunsFunctionsThatUseThePoolThemselves) {
  const Tensor a = random::normal({.shape = {{300, 300}}});
  const auto work = [&] { return numbers(cumulative_sum(matmul(a, a).reshape({-1}))); };
  const Numbers expected = work();
  parallel_for(6, 1,
               [&](std::int64_t /*begin*/, std::int64_t /*end*/) { EXPECT_EQ(work(), expected); });
}

TEST_F(ParallelFor, IsRecordedByCompile) {
  const auto multiples = compile([](const Tensors& in) {
    Tensors results(20);
    parallel_for(20, 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) results[i] = in[0] * i;
    });
    return Tensors{stack(results).sum()};
  });
  EXPECT_EQ(numbers(multiples({asarray(1.0)})[0]), Numbers{190});
  EXPECT_EQ(numbers(multiples({asarray(2.0)})[0]), Numbers{380});
}

TEST_F(ParallelFor, RethrowsAndThenWorksAgain) {
  const auto throws = [](std::int64_t begin, std::int64_t /*end*/) {
    if (begin > 0) throw std::range_error("from the body");
  };
  EXPECT_EQ(message_of<std::range_error>([&] { parallel_for(100, 1, throws); }), "from the body");
  std::atomic<std::int64_t> covered{0};
  parallel_for(100, 1, [&](std::int64_t begin, std::int64_t end) { covered += end - begin; });
  EXPECT_EQ(covered, 100);
}

TEST_F(ParallelFor, RefusesBadArguments) {
  const auto never = [](std::int64_t /*begin*/, std::int64_t /*end*/) { ADD_FAILURE(); };
  EXPECT_EQ(message_of<ValueError>([&] { parallel_for(-1, 1, never); }),
            "parallel_for: count is -1 but must be from 0 to 2^62");
  EXPECT_THROW(parallel_for(std::numeric_limits<std::int64_t>::max(), 1, never), ValueError);
  EXPECT_EQ(message_of<ValueError>([&] { parallel_for(5, 0, never); }),
            "parallel_for: grain is 0 but must be at least 1");
  EXPECT_EQ(message_of<ValueError>([] { parallel_for(5, 1, nullptr); }),
            "parallel_for: the body is empty");
}

}  // namespace
}  // namespace plait
