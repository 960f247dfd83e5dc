#include "embag/kernels/score.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <vector>

#include "embag/kernels/reference/score.h"
#include "gmock/gmock.h"
#include "tests/kernels/score/suite.h"
#include "tests/support/each_instruction_set.h"
#include "tests/support/status_matchers.h"

namespace embag {
namespace {

std::vector<float> ScoreOnCpu(const ScoreCase& c, Metric metric) {
  std::vector<float> out(c.queries.shape[0] * c.table.shape[0], NAN);
  const MutableTensorView view = MutableViewOf(out.data(), {c.queries.shape[0], c.table.shape[0]});
  EXPECT_THAT(Score(c.table.view(), c.queries.view(), metric, view), IsOk());
  return out;
}

class Scores : public EachInstructionSet {};
EMBAG_RUN_ON_EACH_INSTRUCTION_SET(Scores);

TEST_P(Scores, EqualTheReferenceOnEveryFormatWidthAndNumberOfQueries) {
  for (const int64_t width : {0, 1, 3, 7, 8, 9, 31, 32, 33, 63, 65, 127, 128, 131, 261}) {
    for (const int64_t queries : {2, 17}) ExpectScoresLikeReference(ScoreOnCpu, width, queries);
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
          batch.biases.push_back(i % 13 == 0 ? NAN : static_cast<float>(i % 3));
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
    ExpectEqualRowsTie(TopKOnCpu, /*width=*/37, /*rows=*/1001, queries);
  }
}

TEST_P(Scores, InfinitiesAreRankedAndNaNIsLeftOut) {
  ExpectInfinitiesRankedAndNaNLeftOut(TopKOnCpu);
}

TEST_P(Scores, CosineIgnoresLength) { ExpectCosineIgnoresLength(ScoreOnCpu); }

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
  EXPECT_THAT(TopK(ViewOf(values, {3, 2}), ViewOf(values, {2, 3}), Metric::kDot, 1),
              FailsWith(absl::StatusCode::kInvalidArgument, "must be plain float32 [queries, 2]"));
  EXPECT_FALSE(Score(ViewOf(values, {3, 2}), ViewOf(values, {2, 2}), Metric::kDot,
                     MutableViewOf(out, {3, 2}))
                   .ok());
}

}  // namespace
}  // namespace embag
