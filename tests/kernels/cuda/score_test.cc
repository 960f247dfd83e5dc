#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "embag/kernels/cuda/score_pieces.h"
#include "embag/kernels/reference/score.h"
#include "gmock/gmock.h"
#include "tests/kernels/cuda/device_test.h"
#include "tests/kernels/score/suite.h"
#include "tests/support/status_matchers.h"

namespace embag::cuda {
namespace {

constexpr auto kListNothing = [](int64_t /*begin*/, int64_t /*end*/, RowBatch& /*batch*/) {};

class CudaScore : public DeviceTest {
 protected:
  // The job that scans all of the case's table as a run.
  ScoreJob WholeTable(const ScoreCase& c, Metric metric = Metric::kDot, int64_t skew_bytes = 0) {
    table_ = copier_.ToDevice(c.table.bytes, skew_bytes);
    ScoreJob job = {c.Task(metric, kListNothing), {table_.get() + skew_bytes, c.table.shape[0]}};
    job.task.places = 0;
    return job;
  }

  ScoreBackEnd Scores(int64_t skew_bytes = 0) {
    return [=, this](const ScoreCase& c, Metric metric) {
      ScoreJob job = WholeTable(c, metric, skew_bytes);
      std::vector<float> out(job.task.query_count * job.run.rows, NAN);
      job.out = out.data();
      job.stride = job.run.rows;
      ScorePieces pieces({&job, 1});
      EXPECT_THAT(RunPieces(pieces, slot_), IsOk());
      return out;
    };
  }

  // Also counts the pieces and what they download.
  Matches Best(ScoreJob job, int64_t k, Slot& slot) {
    Matches matches(job.task.query_count);
    job.k = k;
    job.matches = matches;
    struct Counted final : Pieces {
      Counted(CudaScore& test, const ScoreJob& job) : test(test), real({&job, 1}) {}
      bool done() const override { return real.done(); }
      void Unpack(const Slot& slot) override { real.Unpack(slot); }
      absl::StatusOr<Piece> Pack(const Slot& slot) override {
        Piece piece = real.Pack(slot).value();
        ++test.pieces_;
        test.downloaded_bytes_ += piece.download_bytes;
        return piece;
      }

      CudaScore& test;
      ScorePieces real;
    } pieces(*this, job);
    pieces_ = downloaded_bytes_ = 0;
    EXPECT_THAT(RunPieces(pieces, slot), IsOk());
    return matches;
  }

  TopKBackEnd TopKIn(Slot& slot) {
    return [this, &slot](const ScoreCase& c, Metric metric, int64_t k) {
      return Best(WholeTable(c, metric), k, slot);
    };
  }

  static Matches BestOnCpu(const ScoreCase& c, int64_t k) { return TopKOnCpu(c, Metric::kDot, k); }

  Slot slot_ = MakeSlot(256 << 10, 1 << 20);
  Slot smallest_ = MakeSlot(Slot::kMinBytes, Slot::kMinBytes);
  Buffer table_;
  int64_t pieces_ = 0;
  int64_t downloaded_bytes_ = 0;
};

TEST_F(CudaScore, EqualsTheReferenceInEveryFormatWidthAndAlignment) {
  for (const int64_t width : {0, 1, 3, 4, 8, 12, 16, 33, 128, 144}) {
    ExpectScoresLikeReference(Scores(), width, /*queries=*/1 + width % 7);
  }
  ExpectScoresLikeReference(Scores(/*skew_bytes=*/8), /*width=*/16, /*queries=*/3);
}

TEST_F(CudaScore, TopKEqualsTheReferenceWithARunGapsBiasesDefaultRowsAndExclusions) {
  constexpr int64_t kRows = 6000;
  constexpr int64_t kInRun = 4500;
  const std::vector<int64_t> skipped = {0, 17, 4400};
  std::vector<float> biases(kRows);
  for (int64_t i = 0; i < kRows; ++i) biases[i] = i % 13 == 0 ? NAN : static_cast<float>(i % 3);
  const std::vector<float> default_row(8, 2);
  const Buffer biases_there = copier_.ToDevice(std::as_bytes(std::span(biases)));
  const Buffer default_row_there = copier_.ToDevice(std::as_bytes(std::span(default_row)));
  const auto is_excluded = [](int64_t q, int64_t label) { return (q + label) % 5 == 0; };
  const ScoreCase c({.encoding = Encoding::kRowwiseUint8, .width = 8}, kRows, 5);
  // Listed rows have lower labels than the run's, so they win its ties.
  const auto list_from = [&](RowAddress table, int64_t begin, int64_t end, RowBatch& batch) {
    for (int64_t i = begin; i < end; ++i) {
      if (i < kInRun ? std::ranges::binary_search(skipped, i) : i % 7 == 0) continue;
      const bool is_default = i >= kInRun && i % 11 == 0;
      batch.rows.push_back(is_default ? nullptr : table + i * c.layout.row_bytes());
      batch.labels.push_back(i < kInRun ? 1 + 3 * i : -i);
      batch.biases.push_back(biases[i]);
    }
  };
  const auto on_host = [&](int64_t begin, int64_t end, RowBatch& batch) {
    list_from(c.Row(0), begin, end, batch);
  };
  const auto on_device = [&](int64_t begin, int64_t end, RowBatch& batch) {
    list_from(table_.get(), kInRun + begin, kInRun + end, batch);
  };
  ScoreTask task = c.Task(Metric::kDot, on_host);
  task.default_row = default_row.data();
  const Matches all = reference::TopK(task, INT64_MAX, is_excluded);

  table_ = copier_.ToDevice(c.table.bytes);
  ScoreJob job = {.task = c.Task(Metric::kDot, on_device),
                  .run = {table_.get(), kInRun, 1, 3,
                          reinterpret_cast<const float*>(biases_there.get()), skipped},
                  .is_excluded = is_excluded};
  job.task.places = kRows - kInRun;
  job.task.default_row = default_row_there.get();
  for (const int64_t k : {int64_t{1}, int64_t{40}, INT64_MAX}) {
    Matches expected = all;
    for (auto& matches : expected) matches.resize(std::min(k, std::ssize(matches)));
    EXPECT_TRUE(Best(job, k, slot_) == expected) << k;
    EXPECT_TRUE(Best(job, k, smallest_) == expected) << k << " in the smallest pieces";
  }
}

TEST_F(CudaScore, TheDeviceDropsNearlyAllRowsOfASearchEvenIfTheyTie) {
  ScoreCase c({.width = 4}, 200'000, 1);
  std::normal_distribution<float> normal;
  std::ranges::fill(c.queries.values<float>(), 1);
  for (const float spread : {1e4F, 0.0F}) {
    for (float& value : c.table.values<float>()) value = std::round(spread * normal(c.random));
    EXPECT_TRUE(Best(WholeTable(c), 10, slot_) == BestOnCpu(c, 10));
    EXPECT_EQ(pieces_, 3);
    EXPECT_LT(downloaded_bytes_, 200'000 * sizeof(float) / 25);
  }
}

TEST_F(CudaScore, RowsThatGetBetterAndBetterAreAllConsidered) {
  ScoreCase c({.width = 1}, 30'000, 2);
  std::iota(c.table.values<float>().begin(), c.table.values<float>().end(), 0);
  std::ranges::fill(c.queries.values<float>(), 1);
  EXPECT_TRUE(Best(WholeTable(c), 3, slot_) == BestOnCpu(c, 3));
  EXPECT_TRUE(Best(WholeTable(c), 3, smallest_) == BestOnCpu(c, 3));
}

TEST_F(CudaScore, SmallJobsShareAPiece) {
  const ScoreCase c({.width = 12}, 50, 1);
  std::vector<ScoreJob> jobs(20, WholeTable(c));
  Matches matches(jobs.size());
  for (size_t i = 0; i < jobs.size(); ++i) {
    jobs[i].k = static_cast<int64_t>(i + 1);
    jobs[i].matches = {&matches[i], 1};
  }
  for (Slot* slot : {&slot_, &smallest_}) {
    int pieces_run = 0;
    ScorePieces pieces(jobs);
    ASSERT_THAT(RunPieces(pieces, *slot, [&] { ++pieces_run; }), IsOk());
    EXPECT_EQ(pieces_run == 1, slot == &slot_);
    for (size_t i = 0; i < jobs.size(); ++i) {
      EXPECT_TRUE(std::exchange(matches[i], {}) == BestOnCpu(c, i + 1)[0]) << i;
    }
  }
}

TEST_F(CudaScore, EqualRowsTieWhereverTheyStand) {
  ExpectEqualRowsTie(TopKIn(smallest_), /*width=*/100, /*rows=*/301, /*queries=*/6);
}

TEST_F(CudaScore, InfinitiesAreRankedAndNaNIsLeftOut) {
  ExpectInfinitiesRankedAndNaNLeftOut(TopKIn(slot_));
}

TEST_F(CudaScore, CosineIgnoresLength) { ExpectCosineIgnoresLength(Scores()); }

TEST_F(CudaScore, NeedsNoMoreThanTheStatedInputAndRefusesLess) {
  const ScoreCase c({.width = 301}, 5, 3);
  table_ = copier_.ToDevice(c.table.bytes);
  const auto list = [&](int64_t begin, int64_t end, RowBatch& batch) {
    for (int64_t i = begin; i < end; ++i) {
      batch.rows.push_back(table_.get() + i * c.layout.row_bytes());
      batch.labels.push_back(i);
      batch.biases.push_back(0);
    }
  };
  const ScoreJob job = {.task = c.Task(Metric::kDot, list), .k = 2};
  Slot enough = MakeSlot(LeastScoreInputBytes(c.layout), Slot::kMinBytes);
  EXPECT_TRUE(Best(job, 2, enough) == BestOnCpu(c, 2));
  Slot less = MakeSlot(LeastScoreInputBytes(c.layout) - 1, Slot::kMinBytes);
  ScorePieces pieces({&job, 1});
  EXPECT_THAT(RunPieces(pieces, less),
              FailsWith(absl::StatusCode::kResourceExhausted, "width 301"));
}

}  // namespace
}  // namespace embag::cuda
