// The templates that a caller compiles with functors of their own.
#include <cstdint>
#include <vector>

#include "embag/kernels/element/row_format.h"
#include "embag/kernels/gather.h"
#include "embag/kernels/reference/gather.h"
#include "tests/kernels/cuda/device_test.h"
#include "tests/kernels/cuda/test_kernels.h"
#include "tests/kernels/pool/pool_case.h"
#include "tests/support/status_matchers.h"

namespace embag::cuda {
namespace {

class OwnFunctors : public testing::Test {
 protected:
  // Ragged and equal bags, at widths that do and do not allow vectors, against a plain loop.
  template <class Format, class Id, class Output, class Reduce, class Accumulator>
  void ExpectLikeALoop(RowLayout layout, Reduce reduce, Accumulator init) {
    for (const int64_t width : {0, 1, 16, 17, 48, 528}) {
      layout.width = width;
      const TestTensor data = random_.Table(layout, 5);
      const auto bytes = ToManaged(data.bytes);
      TableView table = *AsTable(data.view());
      table.data = bytes.data();
      for (const bool ragged : {true, false}) {
        const auto offsets =
            ToManaged(ragged ? random_.Offsets(12, 20) : std::vector<int64_t>{0, 9, 18});
        const int64_t bags = std::ssize(offsets) - 1;
        Managed<Id> ids(offsets.back());
        for (Id& id : ids) id = random_.Below(table.rows);

        TestTensor expected(DataTypeOf<Output>(), {bags, width});
        TestTensor actual = expected;
        auto out = ToManaged(actual.values<Output>());
        for (int64_t at = 0; at < bags * width; ++at) {
          Accumulator total = init;
          for (int64_t i = offsets[at / width]; i < offsets[at / width + 1]; ++i) {
            const Format row(table.data + ids[i] * layout.row_bytes(), width);
            total = reduce(total, Convert<Accumulator>(row[at % width]));
          }
          expected.values<Output>()[at] = Convert<Output>(total);
        }
        const DeviceBags<Id> on_device = {ids.data(), std::ssize(ids), bags,
                                          ragged ? offsets.data() : nullptr};
        ASSERT_THAT(Finish(LaunchGatherReduce<Format>(table, on_device, reduce, init, out.data(),
                                                      first_bad_.data())),
                    IsOk());
        std::ranges::copy(out, actual.values<Output>().begin());
        EXPECT_TRUE(HaveSameBits(actual, expected)) << "width " << width;
      }
    }
    EXPECT_EQ(first_bad_[0], kNoBadPosition);
  }

  absl::Status DecayInto(float* out, const DeviceBags<int32_t>& bags,
                         DataType dtype = DataType::kFloat32) {
    const Managed<float> rows = {2, 4, 8};
    const TableView table = *AsTable({rows.data(), dtype, {3}});
    return Finish(LaunchGatherReduce<PlainRow<float>>(table, bags, example::Decay(), 0.0F, out,
                                                      first_bad_.data()));
  }

  absl::Status GatherHalves(const TestTensor& data, const std::vector<int32_t>& indices,
                            int64_t axis, TestTensor& out) {
    const auto geometry = MakeGatherGeometry(data.shape, {std::ssize(indices)}, axis).value();
    auto halves = ToManaged(out.values<Float16>());
    const auto floats = ToManaged(data.values<float>());
    const auto picks = ToManaged(indices);
    absl::Status status = Finish(LaunchGatherHalves(geometry, floats.data(), picks.data(),
                                                    halves.data(), first_bad_.data()));
    std::ranges::copy(halves, out.values<Float16>().begin());
    return status;
  }

  RandomPoolCases random_{8, /*fused_multiply_add=*/true};
  Managed<int64_t> first_bad_ = {kNoBadPosition};
};

TEST_F(OwnFunctors, AReductionSeesItsInitOnceAndThenEachRowInOrder) {
  ExpectLikeALoop<PlainRow<float>, int32_t, float>({}, example::Decay(), 4.0F);
  ExpectLikeALoop<QuantisedRow<4>, int64_t, Float16>({.encoding = Encoding::kRowwiseUint4},
                                                     example::Decay(), -1.0F);
}

TEST_F(OwnFunctors, IntegersAreAccumulatedExactly) {
  ExpectLikeALoop<PlainRow<int64_t>, int64_t, int64_t>({DataType::kInt64}, combine::Sum(),
                                                       int64_t{7});
  ExpectLikeALoop<PlainRow<int8_t>, int32_t, int8_t>({DataType::kInt8}, example::Decay(),
                                                     int64_t{100});
}

TEST_F(OwnFunctors, BadIdsAreLeftOutAndTheFirstIsReported) {
  const Managed<int32_t> ids = {0, 1, 2, 1, 3, 2, -1, INT32_MAX, INT32_MIN};
  Managed<float> out(3);
  ASSERT_THAT(DecayInto(out.data(), {ids.data(), 9, 3}), IsOk());
  EXPECT_THAT(out, testing::ElementsAre(10.5, 10, 0));
  EXPECT_EQ(first_bad_[0], 4);
}

TEST_F(OwnFunctors, NoOffsetReadsOutsideTheIds) {
  const Managed<int32_t> ids = {2, 0, 1, 2};
  const Managed<int64_t> offsets = {-1, 0, 3};
  Managed<float> out(2);
  ASSERT_THAT(DecayInto(out.data(), {&ids[1], 2, 2, offsets.data()}), IsOk());
  EXPECT_THAT(out, testing::ElementsAre(0, 5));
}

TEST_F(OwnFunctors, UnevenBagsAndAnotherFormatAreRefused) {
  constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
  EXPECT_THAT(DecayInto(nullptr, {nullptr, 5, 2}), FailsWith(kInvalid, "5 ids do not make 2 bags"));
  EXPECT_THAT(DecayInto(nullptr, {}, DataType::kInt32), FailsWith(kInvalid, "plain int32"));
}

TEST_F(OwnFunctors, AFusedGatherEqualsAGatherAndThenACast) {
  TestTensor data = random_.Table({.width = 3 * 40}, 5);
  data.shape = {5, 3, 40};
  const std::vector<int32_t> indices = {2, -3, 1, -1, 0, 0, 2};
  for (const int64_t axis : {0, 1, 2}) {
    TestTensor floats(DataType::kFloat32, GatherShape(data.shape, {7}, axis).value());
    ASSERT_THAT(
        reference::Gather(data.view(), ViewOf(indices.data(), {7}), axis, floats.mutable_view()),
        IsOk());
    TestTensor halves(DataType::kFloat16, floats.shape);
    ASSERT_THAT(GatherHalves(data, indices, axis, halves), IsOk());
    EXPECT_TRUE(HaveSameBits(halves, TensorOf(DataType::kFloat16, floats.shape, ValuesOf(floats))));
  }
  EXPECT_EQ(first_bad_[0], kNoBadPosition);
}

TEST_F(OwnFunctors, AFusedGatherReportsTheFirstBadIndexAndLeavesItsSlice) {
  TestTensor halves(DataType::kFloat16, {4, 1});
  const TestTensor data = TensorOf(DataType::kFloat32, {2, 1}, {1, 2});
  ASSERT_THAT(GatherHalves(data, {1, 2, -2, -3}, 0, halves), IsOk());
  EXPECT_TRUE(HaveSameBits(halves, TensorOf(DataType::kFloat16, {4, 1}, {2, NAN, 1, NAN})));
  EXPECT_EQ(first_bad_[0], 1);
}

}  // namespace
}  // namespace embag::cuda
