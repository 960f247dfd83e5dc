#include "embag/kernels/score.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "embag/kernels/pool.h"
#include "embag/kernels/reference/score.h"
#include "gmock/gmock.h"
#include "tests/kernels/score/score_case.h"
#include "tests/support/each_instruction_set.h"
#include "tests/support/test_tensor.h"

namespace embag {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

class Scores : public EachInstructionSet {};
EMBAG_RUN_ON_EACH_INSTRUCTION_SET(Scores);

TEST_P(Scores, EqualTheReferenceOnEveryFormatWidthAndNumberOfQueries) {
  constexpr int64_t kRows = 13;
  for (const int64_t width : {0, 1, 3, 7, 8, 9, 31, 32, 33, 63, 65, 127, 128, 131, 261}) {
    for (const RowLayout& layout : EveryLayout(width)) {
      for (const int64_t queries : {2, 17}) {
        const ScoreCase c(layout, kRows, queries);
        for (const Metric metric : kAllMetrics) {
          TestTensor out(DataType::kFloat32, {queries, kRows});
          ASSERT_TRUE(Score(c.table.view(), c.queries.view(), metric, out.mutable_view()).ok());
          for (int64_t i = 0; i < queries * kRows; i += queries == 2 ? 1 : 5) {
            const float* query = c.queries.values<float>().data() + i / kRows * width;
            ASSERT_NEAR(out.values<float>()[i],
                        reference::ScoreRow(layout, c.Row(i % kRows), query, metric),
                        metric == Metric::kDot ? 0 : 2e-6)
                << Name(layout.dtype) << " " << Name(layout.encoding) << " " << Name(metric)
                << ", width " << width << ", score " << i << " of " << queries << " queries";
          }
        }
      }
    }
  }
}

TEST_P(Scores, TopKEqualsTheReferenceWithGapsBiasesDefaultRowsAndExclusions) {
  for (const Encoding encoding : {Encoding::kPlain, Encoding::kRowwiseUint8}) {
    for (const int64_t queries : {1, 3, 18}) {
      const ScoreCase c({.encoding = encoding, .width = 33}, queries == 18 ? 500 : 3500, queries);
      const auto list = [&](int64_t begin, int64_t end, RowBatch& batch) {
        batch.may_have_default_rows = true;
        for (int64_t i = begin; i < end; ++i) {
          if (i % 7 == 0) continue;
          batch.rows.push_back(i % 11 == 0 ? nullptr : c.Row(i));
          batch.labels.push_back(1000 - i);
          batch.biases.push_back(i % 13 == 0 ? kNaN : static_cast<float>(i % 3));
        }
      };
      const auto is_excluded = [](int64_t q, int64_t label) { return (q + label) % 5 == 0; };
      const std::vector<float> default_row(33, 2);
      ScoreTask task = c.Task(Metric::kDot, list);
      task.default_row = default_row.data();
      const Matches all = reference::TopK(task, INT64_MAX, is_excluded);
      for (const int64_t k : {0, 1, 40, 100'000}) {
        Matches expected = all;
        for (auto& matches : expected) matches.resize(std::min(k, std::ssize(matches)));
        ASSERT_TRUE(TopK(task, k, is_excluded) == expected) << k << " of " << queries;
      }
    }
  }
}

TEST_P(Scores, EqualRowsTieWhereverTheyStand) {
  for (const int64_t queries : {1, 16}) {
    ScoreCase c({.width = 37}, 1001, queries);
    std::normal_distribution<float> normal;
    for (float& value : c.queries.values<float>()) value = normal(c.random);
    const std::span<float> values = c.table.values<float>();
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = i < 37 ? normal(c.random) : values[i % 37];
    for (const Metric metric : kAllMetrics) {
      const auto best = TopK(c.table.view(), c.queries.view(), metric, 1001).value().back();
      EXPECT_EQ(best.front(), (Match{best.back().score, 0}));
      EXPECT_EQ(best.back().label, 1000);
    }
  }
}

TEST_P(Scores, InfinitiesAreRankedAndNaNIsLeftOut) {
  ScoreCase c({.width = 9}, 4, 1);
  std::ranges::fill(c.queries.values<float>(), 1);
  const std::span<float> values = c.table.values<float>();
  std::ranges::fill(values, 0);
  values[5] = -kInfinity;  // A column that two loads of eight both read.
  values[9 + 5] = kNaN;
  values[27 + 5] = kInfinity;
  EXPECT_THAT(TopK(c.table.view(), c.queries.view(), Metric::kDot, 4).value()[0],
              ElementsAre(Match{kInfinity, 3}, Match{0, 2}, Match{-kInfinity, 0}));
}

TEST_P(Scores, CosineIsZeroForAZeroVectorAndIgnoresLength) {
  const float rows[] = {0, 0, 3e-25, 4e-25, 3e25, 4e25};
  const float queries[] = {1e30, 0, 0, 0};
  float out[6];
  ASSERT_TRUE(Score(ViewOf(rows, {3, 2}), ViewOf(queries, {2, 2}), Metric::kCosine,
                    MutableViewOf(out, {2, 3}))
                  .ok());
  EXPECT_THAT(out, ElementsAre(0, testing::FloatEq(0.6), testing::FloatEq(0.6), 0, 0, 0));
}

TEST_P(Scores, CosineHoldsAtBothEndsOfTheRangeOfAFloat) {
  const float rows[] = {3e38, 3e38, 1e-45, 0};
  const float query[] = {1, 1};
  float out[2];
  ASSERT_TRUE(Score(ViewOf(rows, {2, 2}), ViewOf(query, {1, 2}), Metric::kCosine,
                    MutableViewOf(out, {1, 2}))
                  .ok());
  EXPECT_THAT(out, ElementsAre(testing::FloatEq(1), testing::FloatEq(0.70710678)));
}

TEST(Score, ThreadsChangeNoResultAndAnAbandonedScanStops) {
  const ScoreCase c({.width = 64}, 100, 20);
  std::atomic<int64_t> listed = 0;
  const auto list = [&](int64_t begin, int64_t end, RowBatch& batch) {
    listed += end - begin;
    for (int64_t i = begin; i < end; ++i) {
      batch.rows.push_back(c.Row(i % 100));
      batch.labels.push_back(i);
    }
  };
  ScoreTask task = c.Task(Metric::kCosine, list);
  task.places = 100'000;
  ThreadPool threads(3);
  EXPECT_TRUE(TopK(task, 1500, std::nullopt, {&threads}) == TopK(task, 1500, std::nullopt));

  listed = 0;
  task.places = int64_t{1} << 40;
  const auto is_abandoned = [&] { return listed > 0; };
  TopK(task, 10, std::nullopt, {&threads, is_abandoned});
  EXPECT_LT(listed, 100'000);
}

TEST(Score, RefusesQueriesOrAnOutputOfAnotherShape) {
  const float values[6] = {};
  float out[6];
  EXPECT_THAT(
      TopK(ViewOf(values, {3, 2}), ViewOf(values, {2, 3}), Metric::kDot, 1).status().ToString(),
      HasSubstr("must be plain float32 [queries, 2]"));
  EXPECT_FALSE(Score(ViewOf(values, {3, 2}), ViewOf(values, {2, 2}), Metric::kDot,
                     MutableViewOf(out, {3, 2}))
                   .ok());
}

}  // namespace
}  // namespace embag
