#include "embag/kernels/row_reduce.h"
#include "tests/support/status_matchers.h"

namespace embag {
namespace {

auto Refuses(const char* text) { return FailsWith(absl::StatusCode::kInvalidArgument, text); }

constexpr float kTwoByThree[] = {1, 2, 3, 4, 5, 6};
constexpr int64_t kHuge = int64_t{1} << 40;

TEST(RowReduceShape, DropsTheAxis) {
  EXPECT_EQ(*RowReduceShape({2, 3, 4}, 1), (Shape{2, 4}));
  EXPECT_EQ(*RowReduceShape({2, 3, 4}, -3), (Shape{3, 4}));
  EXPECT_EQ(*RowReduceShape({2}, 0), Shape{});
}

// The tests of GatherShape have the other cases of CheckAxis, which both call.
TEST(RowReduceShape, RefusesABadAxisOrShape) {
  EXPECT_THAT(RowReduceShape({2, 3}, 2), Refuses("axis is 2"));
  EXPECT_THAT(RowReduceShape({kHuge, 0, kHuge}, 1), Refuses("overflows"));
}

TEST(RowReduce, WritesNothingIfAnyOutputIsWrong) {
  float sums[] = {-1, -1};
  double wide[2];
  const TensorView data = ViewOf(kTwoByThree, {2, 3});
  const ReduceOutput outputs[] = {{Reduction::kSum, MutableViewOf(sums, {2})},
                                  {Reduction::kMax, MutableViewOf(wide, {2})}};
  EXPECT_THAT(RowReduce(data, 1, outputs),
              Refuses("max: the output is float64 [2], but must be float32 [2]"));
  EXPECT_THAT(RowReduce(data, 0, outputs),
              Refuses("sum: the output is float32 [2], but must be float32 [3]"));
  EXPECT_THAT(sums, testing::Each(-1));
}

TEST(RowReduce, RefusesAnUnknownReduction) {
  float out[2];
  for (const int number : {0, 9}) {
    EXPECT_THAT(RowReduce(ViewOf(kTwoByThree, {2, 3}), 1, static_cast<Reduction>(number),
                          MutableViewOf(out, {2})),
                Refuses("is unknown"));
  }
}

TEST(RowReduce, RefusesAQuantisedTensorThatIsNotAMatrix) {
  const TensorView data{kTwoByThree, DataType::kFloat32, {6}, Encoding::kRowwiseUint8};
  EXPECT_THAT(RowReduce(data, 0, {}), Refuses("is a float32 matrix"));
}

TEST(RowReduce, RefusesPickedRowsWhoseSizeOverflows) {
  const RowAddress rows[4] = {};
  EXPECT_THAT(RowReduce(ViewOf(kTwoByThree, {1, int64_t{1} << 60}), rows, 1, {}),
              Refuses("overflows"));
}

TEST(RowReduce, DoesNoWorkForNoResults) {
  const TensorView data = ViewOf<float>(nullptr, {kHuge, 0});
  EXPECT_THAT(RowReduce(data, 0, Reduction::kSum, MutableViewOf<float>(nullptr, {0})), IsOk());
  EXPECT_THAT(RowReduce(data, 1, {}), IsOk());
}

}  // namespace
}  // namespace embag
