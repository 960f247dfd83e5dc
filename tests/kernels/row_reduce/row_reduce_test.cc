#include "embag/kernels/row_reduce.h"

#include "tests/kernels/row_reduce/suite.h"
#include "tests/support/each_instruction_set.h"

namespace embag::reduce_suite {
namespace {

TEST(RowReduceReference, FollowsTheContract) {
  ExpectEachReductionFollowsItsFormula(Reference);
  ExpectStatedResultsOverNothing(Reference);
  ExpectIntegersWrapExceptInMeanAndL2(Reference);
  ExpectNaNPropagatesFromEveryPosition<float>(Reference);
}

TEST(RowReduceReference, PassesTheOnnxCases) { ExpectOnnxCasesPass(Reference); }

using RowReduceOn = EachInstructionSet;

TEST_P(RowReduceOn, EachReductionFollowsItsFormula) { ExpectEachReductionFollowsItsFormula(Cpu()); }
TEST_P(RowReduceOn, NothingGivesTheStatedResults) { ExpectStatedResultsOverNothing(Cpu()); }
TEST_P(RowReduceOn, IntegersWrapExceptInMeanAndL2) { ExpectIntegersWrapExceptInMeanAndL2(Cpu()); }
TEST_P(RowReduceOn, LongSumsStayAccurate) { ExpectLongSumsStayAccurate(Cpu()); }
TEST_P(RowReduceOn, PassesTheOnnxCases) { ExpectOnnxCasesPass(Cpu()); }
TEST_P(RowReduceOn, EveryTypeMatchesTheReference) { ExpectEveryTypeMatchesReference(Cpu()); }

TEST_P(RowReduceOn, NaNPropagatesFromEveryPosition) {
  ExpectNaNPropagatesFromEveryPosition<float>(Cpu());
  ExpectNaNPropagatesFromEveryPosition<double>(Cpu());
  ExpectNaNPropagatesFromEveryPosition<Float16>(Cpu());
}

TEST_P(RowReduceOn, RandomCasesMatchTheReference) {
  ExpectRandomCasesMatchReference(Cpu(), /*seed=*/GetParam(), /*count=*/600);
}

// Large enough to be shared out: by tiles, along the length, and both.
std::vector<std::pair<Shape, int64_t>> SharedOutShapes() {
  return {{{2'200'000}, 0},   {{440'000, 5}, 0},   {{440'000, 5}, 1},    {{20'000, 110}, 0},
          {{20'000, 110}, 1}, {{1'000, 2'200}, 0}, {{2, 100'000, 11}, 1}};
}

TEST_P(RowReduceOn, ThreadsChangeNoBit) {
  static const TestTensor values = [] {
    std::mt19937_64 random(2);
    return RandomData(DataType::kFloat32, {2'200'000}, Encoding::kPlain, random);
  }();
  Case c{values, 0, {Reduction::kSum, Reduction::kL2}};
  ThreadPool threads(3);
  for (const auto& [shape, axis] : SharedOutShapes()) {
    c.data.shape = shape;
    c.axis = axis;
    const std::vector<TestTensor> alone = Answers(Cpu(), c);
    const std::vector<TestTensor> shared = Answers(Cpu({&threads}), c);
    for (size_t i = 0; i < alone.size(); ++i) {
      EXPECT_TRUE(alone[i].bytes == shared[i].bytes) << c.Describe();
    }
  }
}

// Integer sums are exact, so one value dropped or counted twice shows.
TEST(RowReduce, ThreadsCountEachValueOnce) {
  std::mt19937_64 random(3);
  Case c{RandomData(DataType::kInt16, {2'200'000}, Encoding::kPlain, random), 0, {Reduction::kSum}};
  ThreadPool threads(3);
  for (const auto& [shape, axis] : SharedOutShapes()) {
    c.data.shape = shape;
    c.axis = axis;
    ExpectMatchesReference(Cpu({&threads}), c);
  }
}

TEST(RowReduce, ThreadsSharePickedQuantisedRows) {
  std::mt19937_64 random(4);
  Case c{RandomData(DataType::kFloat32, {500, 101}, Encoding::kRowwiseUint4, random),
         1,
         {Reduction::kSum},
         std::vector<int64_t>(22'000)};
  for (int64_t& row : *c.rows) row = random() % 500;
  ThreadPool threads(3);
  ExpectMatchesReference(Cpu({&threads}), c);
}

TEST(RowReduce, FusingChangesNoBit) {
  std::mt19937_64 random(5);
  const Case fused{RandomData(DataType::kFloat32, {9, 5'000}, Encoding::kPlain, random), -1};
  const std::vector<TestTensor> answers = Answers(Cpu(), fused);
  for (size_t i = 0; i < answers.size(); ++i) {
    TestTensor alone(DataType::kFloat32, {9});
    ASSERT_TRUE(RowReduce(fused.data.view(), -1, fused.reductions[i], alone.mutable_view()).ok());
    EXPECT_EQ(alone.bytes, answers[i].bytes) << Name(fused.reductions[i]);
  }
}

EMBAG_RUN_ON_EACH_INSTRUCTION_SET(RowReduceOn);

}  // namespace
}  // namespace embag::reduce_suite
