// The public layers and RowReduceWith.
#include <algorithm>
#include <numeric>

#include "embag/kernels/row_reduce_call.h"
#include "gmock/gmock.h"
#include "tests/kernels/cuda/device_test.h"
#include "tests/kernels/cuda/test_kernels.h"
#include "tests/support/status_matchers.h"

namespace embag::cuda {
namespace {

Census::Accumulator CensusOf(Line line, Census::Accumulator total = kCensusInit) {
  for (int64_t i = 0; i < line.count; ++i) {
    total = Census().Combine(total, Census().Transform(Scrambled(line.first + i * line.step)));
  }
  return total;
}

class OwnRowReduce : public testing::Test {
 protected:
  Managed<Loads> loads_ = Managed<Loads>(kWarpSize);
  Managed<Census::Accumulator> censuses_ = Managed<Census::Accumulator>(1024);
};

TEST_F(OwnRowReduce, AThreadReadsVectorsAndThenWhatTheyLeaveAtEitherEnd) {
  for (int64_t first = 0; first < 5; ++first) {
    std::ranges::fill(loads_, Loads());
    ASSERT_THAT(Finish(LaunchThreadReduce(first, loads_.data(), censuses_.data())), IsOk());
    for (int count = 0; count < kWarpSize; ++count) {
      EXPECT_TRUE(censuses_[count] == CensusOf({first, count})) << count << " from " << first;
      EXPECT_EQ(loads_[count].vectors, std::max<int64_t>(0, (first + count) / 4 - (first + 3) / 4));
    }
  }
}

TEST_F(OwnRowReduce, EveryThreadGetsTheTotalOfItsTeam) {
  for (int stride = 1; stride <= 128; stride *= 2) {
    for (Team team = {1, stride}; team.span() <= 128; team.size *= 2) {
      ASSERT_THAT(Finish(LaunchTeamReduce(team, censuses_.data())), IsOk());
      for (int i = 0; i < 128; ++i) {
        const Line members = {i - i % team.span() + i % stride, team.size, stride};
        ASSERT_TRUE(censuses_[i] == CensusOf(members, {})) << team.size << " by " << stride;
      }
    }
  }
}

TEST_F(OwnRowReduce, ABlockReducesRowAfterRowInOneScratchAndTakesInitOnce) {
  const Managed<Line> rows = {{0, 0}, {3, 1}, {1, 2050}, {5, 700, 3}};
  Managed<uint64_t> sums(rows.size() * 96);
  ASSERT_THAT(Finish(LaunchBlockReduceRows(rows, loads_.data(), censuses_.data(), sums.data())),
              IsOk());
  for (size_t i = 0; i < sums.size(); ++i) {
    EXPECT_TRUE(censuses_[i] == CensusOf(rows[i / 96])) << i;
    EXPECT_EQ(static_cast<uint32_t>(sums[i]), CensusOf(rows[i / 96], {0, 5, 0}).sum);
  }
}

TEST_F(OwnRowReduce, FusedReductionsReadEachValueOnceAndTakeInitOnceAlongAnyAxis) {
  Managed<std::byte> scratch(1 << 16);
  const std::pair<Shape, int64_t> cases[] = {{{3, 0}, 1},      {{0, 3}, 1},      {{70, 13}, -1},
                                             {{2, 40'001}, 1}, {{2, 9, 132}, 1}, {{5'000, 3}, 0},
                                             {{2, 700, 64}, 1}};
  for (const auto& [shape, axis] : cases) {
    for (const size_t scratch_bytes : {size_t{0}, scratch.size()}) {
      const auto [outer, length, inner] = *reduce::GeometryOf(shape, axis);
      Managed<Census::Accumulator> censuses(outer * inner);
      Managed<double> means(outer * inner);
      loads_[0] = {};
      ASSERT_THAT(Finish(LaunchCensusAndMean(shape, axis, {scratch.data(), scratch_bytes},
                                             loads_.data(), censuses.data(), means.data())),
                  IsOk());
      EXPECT_EQ(4 * loads_[0].vectors + loads_[0].scalars, outer * length * inner);
      for (int64_t i = 0; i < outer * inner; ++i) {
        const Line line = {i / inner * length * inner + i % inner, length, inner};
        double sum = 0;
        for (int64_t n = 0; n < length; ++n) sum += Scrambled(line.first + n * inner);
        ASSERT_TRUE(censuses[i] == CensusOf(line)) << i << " of " << ShapeToString(shape);
        ASSERT_THAT(means[i], testing::NanSensitiveDoubleEq(sum / static_cast<double>(length)));
      }
    }
  }
}

TEST_F(OwnRowReduce, RefusesABadAxisScratchOrGrid) {
  Managed<std::byte> scratch(32);
  const auto run = [&](const Shape& shape, int64_t axis, std::span<std::byte> memory) {
    return LaunchCensusAndMean(shape, axis, memory, nullptr, nullptr, nullptr);
  };
  constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
  EXPECT_THAT(run({4}, 1, {}), FailsWith(kInvalid, "axis is 1"));
  EXPECT_THAT(run({4}, 0, std::span(scratch).subspan(4)), FailsWith(kInvalid, "4 bytes past"));
  EXPECT_THAT(run({int64_t{1} << 50, 0}, 1, {}), FailsWith(kInvalid, "reduce it in parts"));
}

TEST_F(OwnRowReduce, TheExampleScalesRowsAtAnyAlignment) {
  Managed<float> values(1 + 2 * 9);
  for (float* table : {&values[0], &values[1]}) {
    std::fill_n(table, 2 * 9, 0);
    std::iota(table, table + 9, -8);
    ASSERT_THAT(Finish(LaunchScaleRows(table, 2, 9)), IsOk());
    EXPECT_EQ(table[0], -1);
    EXPECT_EQ(table[7], -0.125);
    EXPECT_EQ(table[9], 0);  // Not 0 / 0, thanks to the init.
  }
}

}  // namespace
}  // namespace embag::cuda
