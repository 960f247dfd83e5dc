#include "embag/kernels/pool.h"

#include "embag/kernels/cpu/thread_pool.h"
#include "gtest/gtest.h"
#include "tests/kernels/pool/pool_conformance.h"
#include "tests/kernels/pool/pool_suite.h"
#include "tests/support/each_instruction_set.h"

namespace embag {
namespace {

PoolBackEnd OnCpu(ThreadPool* threads = nullptr) {
  return OnHost([=](std::span<const PoolTask> tasks) { Pool(tasks, {threads}); });
}

class PoolTest : public EachInstructionSet {};
EMBAG_RUN_ON_EACH_INSTRUCTION_SET(PoolTest);

TEST_P(PoolTest, MatchesTheReferenceInEveryFormatPoolingAndEdgeWidth) {
  ExpectLikeReference(OnCpu(), EveryFormatPoolingAndEdgeWidth(HasFusedMultiplyAdd()));
}

TEST_P(PoolTest, MatchesTheReferenceOnRandomCalls) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    ExpectLikeReference(OnCpu(), MixedCases(seed, HasFusedMultiplyAdd()));
  }
}

TEST_P(PoolTest, GivesPyTorchsAnswers) { ExpectPyTorchsAnswers(OnCpu()); }

TEST_P(PoolTest, ResolvesIdsAndFindsABadOneInAnyPlace) {
  const auto* const data = reinterpret_cast<RowAddress>(1 << 20);  // Never read.
  for (const int64_t rows : {int64_t{3}, int64_t{1} << 32, (int64_t{1} << 32) + 1}) {
    const TableView table{data, rows, {.width = 3}};
    for (int count = 0; count < 20; ++count) {
      std::vector<int64_t> ids(count);
      std::vector<RowAddress> addresses(count);
      for (int i = 0; i < count; ++i) ids[i] = (rows - 1) * (i % 3) / 2;
      ASSERT_TRUE(ResolveRows(table, ids, addresses));
      for (int i = 0; i < count; ++i) EXPECT_EQ(addresses[i] - data, ids[i] * 12);
      for (int64_t& id : ids) {
        for (const int64_t bad : {rows, int64_t{-1}, int64_t{1} << 40, INT64_MIN, INT64_MAX}) {
          id = bad;
          EXPECT_FALSE(ResolveRows(table, ids, addresses)) << bad;
        }
        id = 0;
      }
      EXPECT_EQ(ResolveRows({data, 0, table.layout}, ids, addresses), count == 0);
    }
  }
}

TEST_P(PoolTest, ReadsAndWritesEvery16BitFloat) { ExpectLikeReference(OnCpu(), Every16BitFloat()); }

TEST_P(PoolTest, MatchesTheReferenceOnExtremeValues) {
  ExpectLikeReference(OnCpu(), ExtremeValues());
}

// More bags and rows than one step takes, in runs of tasks whose rows are of one size.
TEST_P(PoolTest, MatchesTheReferenceOnLongTasks) {
  RandomPoolCases random(3, HasFusedMultiplyAdd());
  std::vector<PoolCase> cases;
  for (const Encoding encoding : {Encoding::kPlain, Encoding::kRowwiseUint4}) {
    for (const Pooling pooling : kAllPoolings) {
      const RowLayout layout{.encoding = encoding, .width = 17};
      cases.push_back(random.Case(layout, pooling, 300));
      cases.push_back(random.Case(layout, pooling, 1));
      if (pooling == Pooling::kNone) continue;
      PoolCase& long_bag = cases.emplace_back(random.Case(layout, pooling, 60));
      long_bag.offsets = {0, 0, long_bag.offsets.back(), long_bag.offsets.back()};
    }
  }
  ExpectLikeReference(OnCpu(), cases);
}

TEST_P(PoolTest, RoundsASumOnceIntoTheTablesOwn16BitType) {
  RandomPoolCases random(4, HasFusedMultiplyAdd());
  std::vector<PoolCase> cases;
  for (const DataType dtype : {DataType::kFloat16, DataType::kBFloat16}) {
    for (const int64_t width : kEdgeWidths) {
      PoolCase c = random.Case({.dtype = dtype, .width = width}, Pooling::kSum, 20);
      c.weights.clear();
      c.normalize = false;
      c.output = dtype;
      cases.push_back(c);
      c.offsets = {0, c.offsets.back()};  // Mostly too long for one step.
      cases.push_back(c);
    }
  }
  ExpectLikeReference(OnCpu(), cases);
}

TEST(PoolThreads, DoNotChangeAnyBit) {
  RandomPoolCases random(2, /*fused_multiply_add=*/true);
  std::vector<PoolCase> cases;
  for (RowLayout layout : AllRowFormats()) {
    for (const int64_t bags : {0, 1500, 1}) {
      layout.width = random.Below(8) == 0 ? 0 : 100 + random.Below(200);
      cases.push_back(random.Case(layout, kAllPoolings[random.Below(8)], bags));
    }
  }
  const std::vector<TestTensor> alone = OnCpu()(cases);
  int64_t written_bytes = 0;
  for (const TestTensor& result : alone) written_bytes += std::ssize(result.bytes);
  for (const int count : {2, 5}) {
    ThreadPool threads(count);
    ASSERT_GT(PartsFor(&threads, written_bytes), 1);
    const std::vector<TestTensor> shared = OnCpu(&threads)(cases);
    for (size_t i = 0; i < cases.size(); ++i) EXPECT_TRUE(shared[i].bytes == alone[i].bytes) << i;
  }
}

}  // namespace
}  // namespace embag
