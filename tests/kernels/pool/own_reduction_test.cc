#include <cstdint>
#include <vector>

#include "embag/kernels/cpu/gather_reduce-inl.h"
#include "gmock/gmock.h"
#include "tests/kernels/pool/own_reduction.h"
#include "tests/kernels/pool/pool_suite.h"
#include "tests/support/each_instruction_set.h"
#include "tests/support/status_matchers.h"

namespace embag {
namespace {

class OwnReductionTest : public EachInstructionSet {
 protected:
  // Accumulates three bags with `run`, and again with `step`, one value at a time.
  template <class Format, class Accumulator, class Run, class Step>
  static void ExpectReduces(RowLayout layout, Accumulator init, Run run, Step step) {
    RandomPoolCases random(5, HasFusedMultiplyAdd());
    const std::vector<int64_t> offsets = {0, 37, 37, 39};
    std::vector<int64_t> ids(offsets.back());
    for (int64_t& id : ids) id = random.Below(9);
    for (const int64_t width : kEdgeWidths) {
      layout.width = width;
      const TestTensor data = random.Table(layout, 9);
      const TableView table = *AsTable(data.view());
      TestTensor expected(DataTypeOf<Accumulator>(), {3, width});
      TestTensor actual = expected;
      for (int64_t i = 0; i < 3 * width; ++i) {
        Accumulator& result = expected.values<Accumulator>()[i] = init;
        for (int64_t j = offsets[i / width]; j < offsets[i / width + 1]; ++j) {
          result = step(result, Format(table.data + ids[j] * layout.row_bytes(), width)[i % width]);
        }
      }
      const IdBags bags{ViewOf(ids.data(), {offsets.back()}), offsets};
      ASSERT_THAT(run(table, bags, init, actual.mutable_view()), IsOk());
      EXPECT_TRUE(HaveSameBits(actual, expected)) << "width " << width;
    }
  }
};
EMBAG_RUN_ON_EACH_INSTRUCTION_SET(OwnReductionTest);

TEST_P(OwnReductionTest, SeesInitAndThenEachDecodedRowInOrder) {
  ExpectReduces<QuantisedRow<4>>({.encoding = Encoding::kRowwiseUint4}, 7.0F, DecayedSumOf4BitRows,
                                 [](float sum, float value) { return sum * kDecay + value; });
}

TEST_P(OwnReductionTest, GetsIntegersWidenedTo64Bits) {
  ExpectReduces<PlainRow<int16_t>>({.dtype = DataType::kInt16}, int64_t{1} << 60, XorOfInt16Rows,
                                   [](int64_t bits, int64_t value) { return bits ^ value; });
}

TEST(OwnReduction, WorksWithoutRunTimeDispatchAndIntoTheTablesType) {
  const int32_t values[] = {1, -2, -30, 40};
  const int32_t ids[] = {0, 1, 0, 0};
  int32_t out[4] = {};
  const auto add_magnitude = [](auto /*d*/, auto sum, auto row) HWY_ATTR {
    return hwy::HWY_NAMESPACE::Add(sum, hwy::HWY_NAMESPACE::Abs(row));
  };
  ASSERT_THAT(HWY_NAMESPACE::GatherReduceWith<PlainRow<int32_t>>(
                  *AsTable(ViewOf(values, {2, 2})), {ViewOf(ids, {2, 2})}, add_magnitude, 100,
                  MutableViewOf(out, {2, 2})),
              IsOk());
  EXPECT_THAT(out, testing::ElementsAre(131, 142, 102, 104));
}

TEST(OwnReduction, RefusesATableOfAnotherFormat) {
  EXPECT_THAT(XorOfInt16Rows({}, {}, 0, {}),
              FailsWith(absl::StatusCode::kInvalidArgument, "the table is plain float32"));
}

}  // namespace
}  // namespace embag
