// What every back end of Score and TopK must pass.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>
#include <span>
#include <vector>

#include "embag/kernels/reference/score.h"
#include "embag/kernels/score.h"
#include "gmock/gmock.h"
#include "tests/support/test_tensor.h"

namespace embag {

// Small whole numbers and halves, whose dot products are exact in any order, and often tie.
struct ScoreCase {
  ScoreCase(const RowLayout& layout, int64_t rows, int64_t query_count)
      : layout(layout),
        table(layout.dtype, {rows, layout.width}, layout.encoding),
        queries(DataType::kFloat32, {query_count, layout.width}) {
    for (float& value : queries.values<float>()) value = Draw(7) - 3;
    if (layout.encoding != Encoding::kPlain) {
      for (std::byte& byte : table.bytes) byte = static_cast<std::byte>(random());
      SetScalesAndBiases(table, [&] { return ScaleAndBias{Draw(3) / 2, -Draw(4)}; });
      return;
    }
    VisitDataType(layout.dtype, [&]<class T>(T) {
      const int kinds = layout.dtype == DataType::kBool ? 2 : 5;
      for (T& value : table.values<T>()) value = Convert<T>(Draw(kinds));
    });
  }

  float Draw(int kinds) { return static_cast<float>(random() % kinds); }
  RowAddress Row(int64_t i) const { return table.bytes.data() + i * layout.row_bytes(); }

  ScoreTask Task(Metric metric, const auto& list) const {
    return {layout, queries.values<float>().data(), queries.shape[0], metric, table.shape[0], list};
  }

  std::mt19937 random{1};
  RowLayout layout;
  TestTensor table;
  TestTensor queries;
};

// The functions under test, over the whole table of a case. Scores are [queries, rows].
using ScoreBackEnd = std::function<std::vector<float>(const ScoreCase&, Metric)>;
using TopKBackEnd = std::function<Matches(const ScoreCase&, Metric, int64_t k)>;

inline Matches TopKOnCpu(const ScoreCase& c, Metric metric, int64_t k) {
  return TopK(c.table.view(), c.queries.view(), metric, k).value();
}

inline void ExpectScoresLikeReference(const ScoreBackEnd& score, int64_t width, int64_t queries) {
  constexpr int64_t kRows = 13;
  for (const RowLayout& layout : AllRowFormats(width)) {
    const ScoreCase c(layout, kRows, queries);
    for (const Metric metric : kAllMetrics) {
      const std::vector<float> scores = score(c, metric);
      for (int64_t i = 0; i < queries * kRows; ++i) {
        const float* query = c.queries.values<float>().data() + i / kRows * width;
        ASSERT_NEAR(scores[i], reference::ScoreRow(layout, c.Row(i % kRows), query, metric),
                    metric == Metric::kDot ? 0 : 2e-6)
            << Name(layout.dtype) << " " << Name(layout.encoding) << " " << Name(metric)
            << ", width " << width << ", score " << i << " of " << queries << " queries";
      }
    }
  }
}

// The values are such that sums round, so a row that is added up in another order shows.
inline void ExpectEqualRowsTie(const TopKBackEnd& top_k, int64_t width, int64_t rows,
                               int64_t queries) {
  ScoreCase c({.width = width}, rows, queries);
  std::normal_distribution<float> normal;
  for (float& value : c.queries.values<float>()) value = normal(c.random);
  const std::span<float> values = c.table.values<float>();
  for (int64_t i = 0; i < rows * width; ++i) {
    values[i] = i < width ? normal(c.random) : values[i % width];
  }
  for (const Metric metric : kAllMetrics) {
    const std::vector<Match> best = top_k(c, metric, rows).back();
    EXPECT_EQ(best.front(), (Match{best.back().score, 0}));
    EXPECT_EQ(best.back().label, rows - 1);
  }
}

inline void ExpectInfinitiesRankedAndNaNLeftOut(const TopKBackEnd& top_k) {
  ScoreCase c({.width = 9}, 4, 1);
  std::ranges::fill(c.queries.values<float>(), 1);
  const std::span<float> values = c.table.values<float>();
  std::ranges::fill(values, 0);
  values[5] = -INFINITY;  // A column that two loads of eight both read.
  values[9 + 5] = NAN;
  values[27 + 5] = INFINITY;
  EXPECT_THAT(top_k(c, Metric::kDot, 4)[0],
              testing::ElementsAre(Match{INFINITY, 3}, Match{0, 2}, Match{-INFINITY, 0}));
}

// Lengths reach both ends of the range of a float. A zero row or query scores 0.
inline void ExpectCosineIgnoresLength(const ScoreBackEnd& score) {
  ScoreCase c({.width = 2}, 5, 3);
  c.table =
      TensorOf(DataType::kFloat32, {5, 2}, {0, 0, 3e-25, 4e-25, 3e25, 4e25, 3e38, 3e38, 1e-45, 0});
  c.queries = TensorOf(DataType::kFloat32, {3, 2}, {1e30, 0, 0, 0, 1, 1});
  const std::vector<float> expected = {0, 0.6,        0.6,        0.70710678, 1,  //
                                       0, 0,          0,          0,          0,  //
                                       0, 0.98994949, 0.98994949, 1,          0.70710678};
  EXPECT_THAT(score(c, Metric::kCosine), testing::Pointwise(testing::FloatEq(), expected));
}

}  // namespace embag
