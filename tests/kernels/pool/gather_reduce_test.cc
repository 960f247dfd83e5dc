#include "embag/kernels/gather_reduce.h"

#include <cmath>
#include <cstdint>
#include <vector>

#include "embag/kernels/reference/gather_reduce.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/kernels/pool/pool_conformance.h"
#include "tests/kernels/pool/pool_suite.h"
#include "tests/support/each_instruction_set.h"
#include "tests/support/status_matchers.h"

namespace embag {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

// With random ids of either type, in bags of either form, and any init and output type.
void ExpectRandomCallLikeReference(const RowLayout& layout, Reduction reduction,
                                   RandomPoolCases& random) {
  const TestTensor data = random.Table(layout, 5);
  const TableView table = *AsTable(data.view());
  std::vector<int64_t> offsets;
  if (random.Below(2) == 0) offsets = random.Offsets(random.Below(5), 40);
  const Shape ids_shape =
      offsets.empty() ? Shape{random.Below(4), random.Below(20)} : Shape{offsets.back()};
  std::vector<double> id_values(*ElementCount(ids_shape));
  for (double& id : id_values) id = random.Below(table.rows);
  const TestTensor ids =
      TensorOf(random.Below(2) == 0 ? DataType::kInt32 : DataType::kInt64, ids_shape, id_values);
  const IdBags bags{ids.view(), offsets};
  BagReduction reduce{reduction};
  if (random.Below(2) == 0) reduce.init = random.Below(layout.dtype == DataType::kBool ? 2 : 100);

  TestTensor expected(random.Below(2) == 0 ? layout.dtype : WidenedType(layout.dtype),
                      GatherReduceShape(table, bags).value());
  TestTensor actual = expected;
  ASSERT_THAT(reference::GatherReduce(table, bags, reduce, expected.mutable_view()), IsOk());
  ASSERT_THAT(GatherReduce(table, bags, reduce, actual.mutable_view()), IsOk());
  EXPECT_TRUE(HaveSameBits(actual, expected))
      << Name(reduction) << " of " << Name(layout.dtype) << " " << Name(layout.encoding) << " into "
      << Name(actual.dtype) << " " << ShapeToString(actual.shape);
}

// The bags {all of `column`} and {}, of a table of width 1.
template <class Output, class T>
std::vector<Output> AllThenNone(const std::vector<T>& column, const BagReduction& reduce) {
  const int64_t rows = std::ssize(column);
  const int32_t ids[] = {0, 1, 2};
  const int64_t offsets[] = {0, rows, rows};
  std::vector<Output> out(2);
  EXPECT_THAT(GatherReduce(*AsTable(ViewOf(column.data(), {rows})), {ViewOf(ids, {rows}), offsets},
                           reduce, MutableViewOf(out.data(), {2, 1})),
              IsOk());
  return out;
}

class GatherReduceTest : public EachInstructionSet {};
EMBAG_RUN_ON_EACH_INSTRUCTION_SET(GatherReduceTest);

TEST_P(GatherReduceTest, MatchesTheReferenceInEveryFormatReductionAndEdgeWidth) {
  RandomPoolCases random(3, HasFusedMultiplyAdd());
  for (RowLayout layout : AllRowFormats()) {
    for (const int64_t width : kEdgeWidths) {
      layout.width = width;
      for (const Reduction reduction :
           {Reduction::kSum, Reduction::kProd, Reduction::kMax, Reduction::kMin}) {
        ExpectRandomCallLikeReference(layout, reduction, random);
      }
    }
  }
}

TEST_P(GatherReduceTest, GivesPyTorchsSumsAndRefusesWhatItRefuses) {
  const std::vector<EmbeddingBagCase> cases = ReadEmbeddingBagCases();
  if (cases.empty()) GTEST_SKIP() << "the conformance cases are absent";
  for (const auto& [name, call, expected] : cases) {
    SCOPED_TRACE(name);
    if (!call.weights.empty()) {
      // GatherReduce takes no weights, and Pool leaves this check to its caller.
      EXPECT_EQ(TakesWeights(call.pooling), expected.has_value());
      continue;
    }
    const TableView table = *AsTable(call.table.view());
    TestTensor out(WidenedType(call.table.dtype),
                   {std::ssize(call.offsets) - 1, table.layout.width});
    const IdBags bags{ViewOf(call.ids.data(), {std::ssize(call.ids)}), call.offsets};
    EXPECT_EQ(GatherReduce(table, bags, {}, out.mutable_view()).ok(), expected.has_value());
    if (!expected || call.pooling != Pooling::kSum) continue;
    EXPECT_TRUE(Conforms(out, *expected));
  }
}

TEST(GatherReduce, AppliesInitOnceAndGivesItForAnEmptyBag) {
  const std::vector<float> column = {2, 3, -4};
  EXPECT_THAT(AllThenNone<float>(column, {Reduction::kSum, 100}), ElementsAre(101, 100));
  EXPECT_THAT(AllThenNone<float>(column, {Reduction::kProd, 0.5}), ElementsAre(-12, 0.5));
  EXPECT_THAT(AllThenNone<float>(column, {Reduction::kMax, 2.5}), ElementsAre(3, 2.5));
  EXPECT_THAT(AllThenNone<float>(column, {Reduction::kMin, -5}), ElementsAre(-5, -5));
}

TEST(GatherReduce, StartsFromTheIdentityInTheOutputsType) {
  EXPECT_THAT(AllThenNone<float>(std::vector{-2.0F}, {Reduction::kMax}),
              ElementsAre(-2, -INFINITY));
  const std::vector<int8_t> column = {-2, -3};
  EXPECT_THAT(AllThenNone<int8_t>(column, {Reduction::kMax}), ElementsAre(-2, -128));
  EXPECT_THAT(AllThenNone<int8_t>(column, {Reduction::kProd}), ElementsAre(6, 1));
  EXPECT_THAT(AllThenNone<int64_t>(column, {Reduction::kMin}), ElementsAre(-3, INT64_MAX));
}

TEST(GatherReduce, KeepsIntegersExactTo64BitsAndThenWraps) {
  const std::vector<int8_t> bytes = {100, 100, 100};
  EXPECT_THAT(AllThenNone<int64_t>(bytes, {}), ElementsAre(300, 0));
  EXPECT_THAT(AllThenNone<int8_t>(bytes, {}), ElementsAre(44, 0));
  EXPECT_THAT(AllThenNone<int64_t>(std::vector{INT64_MAX}, {.init = -1}),
              ElementsAre(INT64_MAX - 1, -1));
  EXPECT_THAT(AllThenNone<int64_t>(std::vector{INT64_MAX}, {.init = 1}), ElementsAre(INT64_MIN, 1));
  EXPECT_THAT(AllThenNone<uint64_t>(std::vector{UINT64_MAX, uint64_t{1}}, {Reduction::kMax}),
              ElementsAre(UINT64_MAX, 0));
}

TEST(GatherReduce, KeepsABoolAtZeroOrOne) {
  const bool table[] = {true, false};
  const int64_t ids[] = {0, 0, 1, 1};
  uint8_t out[2] = {};
  ASSERT_THAT(GatherReduce(*AsTable(ViewOf(table, {2})), {ViewOf(ids, {2, 2})}, {},
                           {out, DataType::kBool, {2, 1}}),
              IsOk());
  EXPECT_THAT(out, ElementsAre(1, 0));
}

TEST(GatherReduce, TakesNoTimeOverBagsWithoutIdsOrColumns) {
  const Shape shape = {int64_t{1} << 40, 0};
  EXPECT_THAT(GatherReduce({}, {ViewOf<int32_t>(nullptr, shape)}, {}, {.shape = shape}), IsOk());
}

TEST(GatherReduce, GivesTheSameResultAndFirstBadIdAtAnyThreadCount) {
  constexpr int64_t kBags = 2000;
  constexpr int64_t kMultiHot = 500;
  RandomPoolCases random(4, /*fused_multiply_add=*/true);
  const TestTensor data = random.Table({.dtype = DataType::kInt16, .width = 3}, 50);
  const TableView table = *AsTable(data.view());
  std::vector<int32_t> ids(kBags * kMultiHot);
  for (int32_t& id : ids) id = random.Below(table.rows);
  std::vector<int32_t> bad_ids = ids;
  bad_ids[700 * kMultiHot + 3] = 50;
  bad_ids[701 * kMultiHot] = bad_ids.back() = -1;
  TestTensor expected(DataType::kInt64, {kBags, 3});
  const IdBags bags{ViewOf(ids.data(), {kBags, kMultiHot})};
  ASSERT_THAT(reference::GatherReduce(table, bags, {}, expected.mutable_view()), IsOk());

  for (const int count : {1, 4}) {
    ThreadPool threads(count);
    TestTensor out(expected.dtype, expected.shape);
    ASSERT_THAT(GatherReduce(table, bags, {}, out.mutable_view(), {&threads}), IsOk());
    EXPECT_THAT(GatherReduce(table, {ViewOf(bad_ids.data(), bags.ids.shape)}, {.init = 9},
                             out.mutable_view(), {&threads}),
                FailsWith(StatusCode::kOutOfRange, "ids[700, 3] is 50, but the table has 50 rows"));
    EXPECT_TRUE(HaveSameBits(out, expected));
  }
}

// A call that passes, for each test to spoil.
class GatherReduceRefusal : public testing::Test {
 protected:
  absl::Status Run() {
    absl::Status status = GatherReduce(table_, {ids_, offsets_}, reduce_, out_);
    EXPECT_EQ(status, reference::GatherReduce(table_, {ids_, offsets_}, reduce_, out_));
    return status;
  }

  void SetUp() override { ASSERT_THAT(Run(), IsOk()); }
  void ExpectInvalid(const char* text) {
    EXPECT_THAT(Run(), FailsWith(StatusCode::kInvalidArgument, text));
  }

  const uint8_t values_[4] = {};
  int64_t id_values_[3] = {0, 1, 0};
  uint8_t results_[4] = {};
  TableView table_ = *AsTable(ViewOf(values_, {2, 2}));
  TensorView ids_ = ViewOf(id_values_, {3});
  std::vector<int64_t> offsets_ = {0, 1, 3};
  BagReduction reduce_;
  MutableTensorView out_ = MutableViewOf(results_, {2, 2});
};

TEST_F(GatherReduceRefusal, ANegativeIdNeverWraps) {
  id_values_[2] = -1;
  EXPECT_THAT(Run(), FailsWith(StatusCode::kOutOfRange, "ids[2] is -1, but the table has 2 rows"));
  table_.layout.width = out_.shape[1] = 0;
  EXPECT_THAT(Run(), FailsWith(StatusCode::kOutOfRange, "ids[2] is -1"));
}

TEST_F(GatherReduceRefusal, OffsetsMustRiseFromZeroToTheNumberOfIds) {
  offsets_ = {1, 1, 3};
  ExpectInvalid("offsets[0] is 1, but must be 0");
  offsets_ = {0, 4, 3};
  ExpectInvalid("offsets[2] is 3, but must be at least the 4");
  offsets_ = {0, 1, 2};
  ExpectInvalid("the last offset is 2, but must be the number of ids, 3");
}

TEST_F(GatherReduceRefusal, IdsAreAMatrixOrAListWithOffsets) {
  ids_.shape = {1, 3};
  ExpectInvalid("ids are [1, 3] with offsets");
  ids_.shape = {3};
  offsets_.clear();
  ExpectInvalid("ids are [3] without offsets");
  ids_.dtype = DataType::kUint64;
  ExpectInvalid("must be int32 or int64");
}

TEST_F(GatherReduceRefusal, TheOutputHasTheRightShapeAndOneOfTwoTypes) {
  out_.shape = {4};
  ExpectInvalid("must be uint8 [2, 2]");
  out_.dtype = DataType::kFloat32;
  ExpectInvalid("the output is float32, but must be uint8 or uint64");
}

TEST_F(GatherReduceRefusal, SizesMustNotOverflow) {
  table_.rows = INT64_MAX;
  ExpectInvalid("overflow");
  table_.rows = 2;
  offsets_.clear();
  ids_.shape = {INT64_MAX, 0};
  ExpectInvalid("overflow");
}

TEST_F(GatherReduceRefusal, AnIntegerOutputMustHoldInit) {
  reduce_.init = 256;
  ExpectInvalid("init is 256, but uint8 output needs an integer from 0 to 255");
  reduce_.init = -1;
  ExpectInvalid("init is -1");
  reduce_.init = 1.0;
  ExpectInvalid("init is the float 1");
}

TEST_F(GatherReduceRefusal, OnlyFourReductionsAreBuiltIn) {
  reduce_.reduction = Reduction::kMean;
  ExpectInvalid("the reduction is mean, but must be sum, prod, max or min");
  reduce_.reduction = static_cast<Reduction>(99);
  ExpectInvalid("the reduction is 99");
}

}  // namespace
}  // namespace embag
