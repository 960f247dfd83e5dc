#include "embag/kernels/cuda/gather_pieces.h"
#include "tests/kernels/cuda/device_test.h"
#include "tests/kernels/gather/suite.h"
#include "tests/support/status_matchers.h"

namespace embag::cuda {
namespace {

using gather_suite::Op;

class CudaGather : public DeviceTest {
 protected:
  // The data lies `skew` elements past the start of its buffer.
  gather_suite::Backend In(Slot& slot, int skew = 0) {
    return [this, &slot, skew](Op op, TensorView data, const TensorView& indices, int64_t parameter,
                               const MutableTensorView& out) {
      const int64_t offset = skew * AlignmentOf(data);
      const Buffer copy = copier_.ToDevice(
          std::span(static_cast<const std::byte*>(data.data), *StoredBytes(data)), offset);
      data.data = copy.get() + offset;
      const auto check = op == Op::kGather ? GatherPieces::ForGather : GatherPieces::ForGatherND;
      EMBAG_ASSIGN_OR_RETURN(GatherPieces pieces, check(data, indices, parameter, out));
      return RunPieces(pieces, slot);
    };
  }

  Slot slot_ = MakeSlot(64 << 10, 256 << 10);
};

TEST_F(CudaGather, PassesTheOnnxCases) { gather_suite::ExpectOnnxCases(In(slot_)); }

TEST_F(CudaGather, SpendsNoTimeOnAnEmptyOutput) {
  gather_suite::ExpectEmptyOutputsCostNothing(In(slot_));
}

TEST_F(CudaGather, EqualsTheReferenceOnRandomCasesInTheSmallestPieces) {
  Slot small = MakeSlot(Slot::kMinBytes, Slot::kMinBytes);
  gather_suite::ExpectRandomCases(In(small));
}

TEST_F(CudaGather, EqualsTheReferenceAtEverySliceLength) {
  gather_suite::ExpectEverySliceLength(In(slot_));
}

TEST_F(CudaGather, EqualsTheReferenceOnCallsLargerThanASlot) {
  gather_suite::ExpectLargeCases(In(slot_));
}

TEST_F(CudaGather, ReadsDataAtAnyAlignment) {
  gather_suite::CaseMaker maker(5);
  std::vector<gather_suite::Solved> cases;
  cases.emplace_back(maker.Fill(Op::kGather, {DataType::kUint8, {5, 32}}, {9}, 0));
  for (const Encoding encoding : kRowwiseEncodings) {
    cases.emplace_back(maker.Fill(Op::kGather, {DataType::kFloat32, {5, 32}, encoding}, {9}, 0));
  }
  for (const int skew : {0, 1, 2, 4, 8}) gather_suite::ExpectAnswers(In(slot_, skew), cases);
}

TEST_F(CudaGather, RefusesATupleThatNoPieceHolds) {
  Slot small = MakeSlot(Slot::kMinBytes, Slot::kMinBytes);
  const auto deep =
      gather_suite::CaseMaker(6).Fill(Op::kGatherND, {DataType::kUint8, Shape(200, 1)}, {200}, 0);
  EXPECT_THAT(deep.RunOn(In(small)),
              FailsWith(absl::StatusCode::kResourceExhausted, "200 coordinates"));
  EXPECT_THAT(deep.RunOn(In(slot_)), IsOk());
}

}  // namespace
}  // namespace embag::cuda
