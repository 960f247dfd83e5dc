#include "embag/kernels/cuda/row_reduce_pieces.h"
#include "embag/kernels/status_macros.h"
#include "tests/kernels/cuda/device_test.h"
#include "tests/kernels/row_reduce/suite.h"
#include "tests/support/status_matchers.h"

namespace embag::cuda {
namespace {

class CudaRowReduce : public DeviceTest {
 protected:
  // The data lies `skew` elements past the start of its buffer.
  reduce_suite::Backend In(Slot& slot, int skew = 0) {
    return [this, &slot, skew](const reduce_suite::Case& c, std::span<const ReduceOutput> outputs) {
      TensorView data = c.data.view();
      const int64_t offset = skew * AlignmentOf(data);
      const Buffer copy = copier_.ToDevice(c.data.bytes, offset);
      const RowAddress first = copy.get() + offset;
      data.data = first;
      std::optional<std::vector<RowAddress>> rows;
      if (c.rows) {
        rows = c.RowAddresses();
        for (RowAddress& row : *rows) row = first + (row - c.data.bytes.data());
      }
      EMBAG_ASSIGN_OR_RETURN(auto pieces, RowReducePieces::For(data, rows, c.axis, outputs));
      return RunPieces(pieces, slot);
    };
  }

  // Along each axis, whole and with `picks` rows picked.
  void ExpectMatches(const reduce_suite::Backend& backend, DataType dtype, const Shape& shape,
                     int64_t picks, Encoding encoding = Encoding::kPlain) {
    reduce_suite::Case c{reduce_suite::RandomData(dtype, shape, encoding, random_), 0};
    for (c.axis = 0; c.axis < std::ssize(shape); ++c.axis) {
      c.rows.reset();
      reduce_suite::ExpectMatchesReference(backend, c);
      for (int64_t& row : c.rows.emplace(picks)) row = random_() % shape[0];
      reduce_suite::ExpectMatchesReference(backend, c);
    }
  }

  Slot slot_ = MakeSlot(64 << 10, 1 << 20);
  Slot smallest_ = MakeSlot(Slot::kMinBytes, Slot::kMinBytes);
  std::mt19937_64 random_{0};
};

TEST_F(CudaRowReduce, PassesTheOnnxCases) { reduce_suite::ExpectOnnxCasesPass(In(slot_)); }

TEST_F(CudaRowReduce, FollowsTheContract) {
  reduce_suite::ExpectEachReductionFollowsItsFormula(In(slot_));
  reduce_suite::ExpectStatedResultsOverNothing(In(slot_));
  reduce_suite::ExpectIntegersWrapExceptInMeanAndL2(In(slot_));
}

TEST_F(CudaRowReduce, NaNPropagatesFromEveryPosition) {
  reduce_suite::ExpectNaNPropagatesFromEveryPosition<float>(In(slot_));
  reduce_suite::ExpectNaNPropagatesFromEveryPosition<double>(In(slot_));
  reduce_suite::ExpectNaNPropagatesFromEveryPosition<Float16>(In(slot_));
}

TEST_F(CudaRowReduce, EveryTypeMatchesTheReference) {
  reduce_suite::ExpectEveryTypeMatchesReference(In(slot_));
}

TEST_F(CudaRowReduce, RandomCasesMatchTheReference) {
  reduce_suite::ExpectRandomCasesMatchReference(In(slot_), random_(), 150);
}

TEST_F(CudaRowReduce, RandomCasesMatchTheReferenceInTheSmallestPieces) {
  reduce_suite::ExpectRandomCasesMatchReference(In(smallest_), random_() + 1, 60);
}

TEST_F(CudaRowReduce, RowListsAndResultsMayBothExceedTheSlot) {
  ExpectMatches(In(smallest_), DataType::kFloat32, {9, 40}, 300);
  ExpectMatches(In(smallest_), DataType::kInt16, {9, 3, 2}, 300);
  Slot few_rows = MakeSlot(Slot::kMinBytes, 64 << 10);
  ExpectMatches(In(few_rows), DataType::kFloat64, {9, 3, 2}, 300);
}

TEST_F(CudaRowReduce, ReadsEveryFloatFormatAtAnyAlignment) {
  for (const int skew : {0, 1, 2, 4}) {
    for (const DataType dtype : {DataType::kFloat32, DataType::kFloat16, DataType::kBFloat16}) {
      ExpectMatches(In(slot_, skew), dtype, {5, 32}, 6);
    }
    for (const Encoding encoding : kRowwiseEncodings) {
      ExpectMatches(In(slot_, skew), DataType::kFloat32, {5, 32}, 6, encoding);
    }
  }
}

TEST_F(CudaRowReduce, LongLinesMatchTheReferenceInTwoStages) {
  const std::pair<Shape, int64_t> lines[] = {{{2, 33'001}, 1}, {{2, 2'100, 3}, 1}, {{600, 64}, 0}};
  for (const DataType dtype : {DataType::kFloat32, DataType::kInt32, DataType::kUint64}) {
    for (const auto& [shape, axis] : lines) {
      reduce_suite::ExpectMatchesReference(
          In(slot_), {reduce_suite::RandomData(dtype, shape, Encoding::kPlain, random_), axis});
    }
  }
}

TEST_F(CudaRowReduce, LongSumsStayAccurate) { reduce_suite::ExpectLongSumsStayAccurate(In(slot_)); }

// Packing touches no device memory, so the table need not exist.
TEST_F(CudaRowReduce, OneLongRowOrAFewLongColumnsFillTheCardInOnePass) {
  for (const int64_t columns : {1, 3, 128}) {
    std::vector<float> sums(columns);
    std::vector<float> maxima(columns);
    const ReduceOutput outputs[] = {{Reduction::kSum, MutableViewOf(sums.data(), {columns})},
                                    {Reduction::kMax, MutableViewOf(maxima.data(), {columns})}};
    const TensorView table = {slot_.input.device.get(), DataType::kFloat32, {1 << 25, columns}};
    const Piece piece = RowReducePieces::For(table, std::nullopt, 0, outputs)->Pack(slot_).value();
    ASSERT_EQ(piece.launches.size(), 3);
    EXPECT_GE(std::get<RowReduceLaunch>(piece.launches[0]).plan.blocks, 1000);
    EXPECT_NE(std::get<RowReduceLaunch>(piece.launches[1]).rows.table, table.data);
    EXPECT_NE(std::get<RowReduceLaunch>(piece.launches[2]).rows.table, table.data);
  }
}

TEST_F(CudaRowReduce, SpendsNoTimeOnNoResultsAndRefusesABadAxis) {
  const TensorView data = {nullptr, DataType::kFloat32, {int64_t{1} << 40, 2, 0}};
  const ReduceOutput outputs[] = {
      {Reduction::kSum, {nullptr, DataType::kFloat32, {int64_t{1} << 40, 0}}}};
  EXPECT_TRUE(RowReducePieces::For(data, std::nullopt, 1, outputs)->done());
  EXPECT_TRUE(RowReducePieces::For(data, std::nullopt, 2, {})->done());
  EXPECT_THAT(RowReducePieces::For(data, std::nullopt, 3, outputs).status(),
              FailsWith(absl::StatusCode::kInvalidArgument, "axis is 3"));
}

}  // namespace
}  // namespace embag::cuda
