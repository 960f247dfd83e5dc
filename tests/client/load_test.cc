#include "client/cli/load.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <random>
#include <utility>
#include <vector>

#include "gtest/gtest.h"

namespace embag::cli {
namespace {

TEST(LatencyHistogram, GivesTheNearestRankWithinItsPrecision) {
  std::mt19937_64 random(1);
  for (const int count : {1, 2, 999, 1000, 1001, 20'000}) {
    LatencyHistogram histogram;
    std::vector<double> nanoseconds(count);
    for (double& latency : nanoseconds) {
      latency = std::round(std::pow(10, std::uniform_real_distribution(3.0, 12.0)(random)));
      histogram.Add(absl::Nanoseconds(latency));
    }
    std::ranges::sort(nanoseconds);
    for (const int per_mille : {500, 990, 999, 1000}) {
      const double exact = nanoseconds[std::ceil(count * per_mille / 1000.0) - 1];
      const double given = absl::ToDoubleNanoseconds(histogram.Quantile(per_mille));
      EXPECT_GE(given, exact);
      EXPECT_LE(given, exact * (1 + LatencyHistogram::kPrecision) + 1);
    }
    EXPECT_EQ(histogram.Quantile(1000), absl::Nanoseconds(nanoseconds.back()));
  }
}

TEST(LatencyHistogram, IsZeroWithoutLatencies) {
  EXPECT_EQ(LatencyHistogram().Quantile(500), absl::ZeroDuration());
}

// Calls 0 to 9 are the warm-up, and 10 to 39 count.
const LoadOptions kFortyCalls = {.warm_up = absl::Milliseconds(10),
                                 .duration = absl::Milliseconds(30),
                                 .rate = 1000,
                                 .threads = 3,
                                 .max_in_flight = 3};

TEST(Load, AtAFixedRateCountsEachCallThatIsDueAfterTheWarmUpByItsStatus) {
  std::atomic<int> made = 0;
  const LoadReport report =
      RunLoad(kFortyCalls, absl::InfiniteDuration(), [&](const DueCall& call) {
        ++made;
        if (call.index < 12) return call.done(absl::UnavailableError("early"));
        if (call.index == 39) return call.done(absl::InternalError("late"));
        call.done(call.index < 20 ? 4 : 5);
      });
  EXPECT_EQ(made, 40);
  EXPECT_EQ(report.latencies.count(), 27);
  EXPECT_EQ(report.versions, (std::map<uint64_t, int64_t>{{4, 8}, {5, 19}}));
  EXPECT_EQ(report.failures,
            (std::map<absl::StatusCode, int64_t>{{absl::StatusCode::kUnavailable, 2},
                                                 {absl::StatusCode::kInternal, 1}}));
}

TEST(Load, FailsUnsentTheCallsThatAreHeldBackPastTheirTimeout) {
  const LoadReport report = RunLoad(kFortyCalls, -absl::Seconds(1), [](const DueCall& call) {
    ADD_FAILURE() << "sent";
    call.done(1);
  });
  EXPECT_EQ(report.failures.at(absl::StatusCode::kDeadlineExceeded), 30);
  EXPECT_EQ(report.unsent, 30);
}

TEST(Load, KeepsItsRateWhileNoCallEnds) {
  LoadOptions options = kFortyCalls;
  options.threads = 1;
  options.max_in_flight = 40;
  std::vector<DueCall> held;
  const LoadReport report = RunLoad(options, absl::InfiniteDuration(), [&](DueCall call) {
    held.push_back(std::move(call));
    if (held.size() < 40) return;
    for (const DueCall& each : held) each.done(1);
  });
  EXPECT_EQ(report.latencies.count(), 30);
}

}  // namespace
}  // namespace embag::cli
