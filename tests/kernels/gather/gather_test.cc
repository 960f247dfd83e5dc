#include "embag/kernels/gather.h"

#include <vector>

#include "embag/kernels/gather_nd.h"
#include "gtest/gtest.h"
#include "tests/kernels/gather/suite.h"
#include "tests/support/each_instruction_set.h"

namespace embag::gather_suite {
namespace {

Backend Cpu(ThreadPool* threads = nullptr) {
  return [threads](Op op, const TensorView& data, const TensorView& indices, int64_t parameter,
                   const MutableTensorView& out) {
    return (op == Op::kGather ? Gather : GatherND)(data, indices, parameter, out, {threads});
  };
}

std::vector<float> ReferenceAnswer(Op op, const TensorView& data,
                                   const std::vector<int32_t>& values, const Shape& indices,
                                   int64_t parameter) {
  const Shape shape =
      (op == Op::kGather ? GatherShape : GatherNDShape)(data.shape, indices, parameter).value();
  std::vector<float> out(*ElementCount(shape));
  EXPECT_EQ(Reference(op, data, ViewOf(values.data(), indices), parameter,
                      MutableViewOf(out.data(), shape)),
            absl::OkStatus());
  return out;
}

using Floats = std::vector<float>;
constexpr float kCounting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};

TEST(GatherReference, PicksAlongEachAxisAndCountsNegativeIndicesFromTheEnd) {
  const TensorView data = ViewOf(kCounting, {2, 3, 2});
  EXPECT_EQ(ReferenceAnswer(Op::kGather, data, {-1}, {}, 0), Floats({6, 7, 8, 9, 10, 11}));
  EXPECT_EQ(ReferenceAnswer(Op::kGather, data, {2, -3}, {2}, 1),
            Floats({4, 5, 0, 1, 10, 11, 6, 7}));
  EXPECT_EQ(ReferenceAnswer(Op::kGather, data, {1}, {1}, -1), Floats({1, 3, 5, 7, 9, 11}));
}

TEST(GatherReference, TuplesPickWithinTheirOwnBatch) {
  const TensorView data = ViewOf(kCounting, {2, 3, 2});
  EXPECT_EQ(ReferenceAnswer(Op::kGatherND, data, {1, -1, 0, 1}, {2, 2}, 0), Floats({10, 11, 2, 3}));
  EXPECT_EQ(ReferenceAnswer(Op::kGatherND, data, {1, -1, 0, 1}, {2, 2}, 1), Floats({3, 7}));
}

TEST(GatherReference, DecodesQuantisedRows) {
  // Codes 1, 2, 3 with scale 2 and bias 1, then codes 4, 5, 6 with scale 1 and bias -2.
  const uint8_t rows[] = {0x21, 0x03, 0, 0x40, 0, 0x3c, 0x54, 0x06, 0, 0x3c, 0, 0xc0};
  const TensorView data = {rows, DataType::kFloat32, {2, 3}, Encoding::kRowwiseUint4};
  EXPECT_EQ(ReferenceAnswer(Op::kGather, data, {1, 0}, {2}, 0), Floats({2, 3, 4, 3, 5, 7}));
  EXPECT_EQ(ReferenceAnswer(Op::kGather, data, {2}, {1}, 1), Floats({7, 4}));
  EXPECT_EQ(ReferenceAnswer(Op::kGatherND, data, {1, 1}, {2}, 0), Floats({3}));
}

TEST(GatherReference, PassesTheOnnxCases) { ExpectOnnxCases(Reference); }
TEST(GatherReference, SpendsNoTimeOnAnEmptyOutput) { ExpectEmptyOutputsCostNothing(Reference); }

TEST(LargeCpuGather, PicksElementsFromMoreThanTheCacheHolds) { ExpectScatteredElements(Cpu()); }

class CpuGather : public EachInstructionSet {};
EMBAG_RUN_ON_EACH_INSTRUCTION_SET(CpuGather);

TEST_P(CpuGather, PassesTheOnnxCases) { ExpectOnnxCases(Cpu()); }
TEST_P(CpuGather, SpendsNoTimeOnAnEmptyOutput) { ExpectEmptyOutputsCostNothing(Cpu()); }
TEST_P(CpuGather, EqualsTheReferenceOnRandomCases) { ExpectRandomCases(Cpu()); }
TEST_P(CpuGather, EqualsTheReferenceAtEverySliceLength) { ExpectEverySliceLength(Cpu()); }

TEST_P(CpuGather, GivesTheSameAnswerAndErrorAtAnyThreadCount) {
  ExpectLargeCases(Cpu());
  ThreadPool threads(3);
  ExpectLargeCases(Cpu(&threads));
}

}  // namespace
}  // namespace embag::gather_suite
