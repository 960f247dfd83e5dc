// The cases that every back end of Gather and GatherND must pass. Each Expect function takes the
// back end, as a function over views of host memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "embag/kernels/reference/gather.h"
#include "gtest/gtest.h"
#include "tests/support/conformance.h"
#include "tests/support/test_tensor.h"

namespace embag::gather_suite {

enum class Op : uint8_t { kGather, kGatherND };

// `parameter` is Gather's axis or GatherND's batch_dims.
using Backend = std::function<absl::Status(Op op, const TensorView& data, const TensorView& indices,
                                           int64_t parameter, const MutableTensorView& out)>;

inline absl::Status Reference(Op op, const TensorView& data, const TensorView& indices,
                              int64_t parameter, const MutableTensorView& out) {
  return op == Op::kGather ? reference::Gather(data, indices, parameter, out)
                           : reference::GatherND(data, indices, parameter, out);
}

struct Case {
  Op op;
  TestTensor data;
  TestTensor indices;
  int64_t parameter;

  // The axis that the index at this flat position runs along.
  int64_t AxisAt(int64_t position) const {
    return op == Op::kGather ? WrapIndex(parameter, std::ssize(data.shape))
                             : parameter + position % indices.shape.back();
  }

  int64_t index_count() const { return *ElementCount(indices.shape); }

  void SetIndex(int64_t position, int64_t value) {
    if (indices.dtype == DataType::kInt64) {
      indices.values<int64_t>()[position] = value;
    } else {
      indices.values<int32_t>()[position] = static_cast<int32_t>(value);
    }
  }

  absl::StatusOr<TestTensor> RunOn(const Backend& backend) const {
    EMBAG_ASSIGN_OR_RETURN(const Shape shape, (op == Op::kGather ? GatherShape : GatherNDShape)(
                                                  data.shape, indices.shape, parameter));
    TestTensor out(data.dtype, shape);
    EMBAG_RETURN_IF_ERROR(backend(op, data.view(), indices.view(), parameter, out.mutable_view()));
    return out;
  }

  std::string Describe() const {
    return absl::StrCat(op == Op::kGather ? "Gather" : "GatherND", " of ", Name(data.encoding), " ",
                        Name(data.dtype), ShapeToString(data.shape), " by ", Name(indices.dtype),
                        ShapeToString(indices.shape), ", ", parameter);
  }
};

class CaseMaker {
 public:
  explicit CaseMaker(uint64_t seed) : random_(seed) {}

  int64_t Between(int64_t low, int64_t high) { return low + random_() % (high - low + 1); }

  // Random bits for data, and indices of both signs that are valid unless their axis is empty.
  Case Fill(Op op, TestTensor data, const Shape& indices, int64_t parameter) {
    for (size_t i = 0; i < data.bytes.size(); i += 8) {
      const uint64_t bits = random_();
      std::memcpy(&data.bytes[i], &bits, std::min<size_t>(8, data.bytes.size() - i));
    }
    // These have so few bits that decoding is exact, with or without a fused multiply-add.
    SetScalesAndBiases(data, [&] {
      return ScaleAndBias{Between(1, 1000) / 64.0, Between(-1000, 1000) / 64.0};
    });
    const DataType index_type = Between(0, 1) == 0 ? DataType::kInt32 : DataType::kInt64;
    Case made = {op, std::move(data), TestTensor(index_type, indices), parameter};
    for (int64_t i = 0, count = made.index_count(); i < count; ++i) {
      const int64_t size = made.data.shape[made.AxisAt(i)];
      made.SetIndex(i, size == 0 ? 0 : Between(-size, size - 1));
    }
    return made;
  }

  // Any rank up to 5, type and axis; one case in four is quantised.
  Case Random() {
    const bool quantised = Between(0, 3) == 0;
    const int64_t rank = quantised ? 2 : Between(1, 5);
    Shape shape = RandomShape(rank);
    shape[Between(0, rank - 1)] = Between(0, 70);
    TestTensor data = quantised ? TestTensor(DataType::kFloat32, shape, Encoding(Between(2, 4)))
                                : TestTensor(kAllDataTypes[Between(0, 12)], shape);
    Shape indices = RandomShape(Between(0, 2));
    if (indices.size() == 1) indices[0] = Between(0, 40);
    if (Between(0, 1) == 0) {
      return Fill(Op::kGather, std::move(data), indices, Between(-rank, rank - 1));
    }
    const int64_t batch_dims = Between(0, rank - 1);
    indices.insert(indices.begin(), shape.begin(), shape.begin() + batch_dims);
    indices.push_back(Between(1, rank - batch_dims));
    return Fill(Op::kGatherND, std::move(data), indices, batch_dims);
  }

  // Makes up to three indices bad: just past either end, or as far as their type goes.
  void Spoil(Case& spoiled) {
    const int64_t most = spoiled.indices.dtype == DataType::kInt32 ? INT32_MAX : INT64_MAX;
    for (int64_t i = Between(1, 3); i > 0 && spoiled.index_count() > 0; --i) {
      const int64_t position = Between(0, spoiled.index_count() - 1);
      const int64_t size = spoiled.data.shape[spoiled.AxisAt(position)];
      const int64_t values[] = {size, -size - 1, most, -most - 1, most / 2 + 1};
      spoiled.SetIndex(position, values[Between(0, 4)]);
    }
  }

 private:
  Shape RandomShape(int64_t rank) {
    Shape shape(rank);
    for (int64_t& size : shape) size = Between(0, 30) == 0 ? 0 : Between(1, 4);
    return shape;
  }

  std::mt19937_64 random_;
};

inline testing::AssertionResult Agree(const absl::StatusOr<TestTensor>& actual,
                                      const absl::StatusOr<TestTensor>& expected) {
  if (actual.status() != expected.status()) {
    return testing::AssertionFailure() << actual.status() << ", not " << expected.status();
  }
  if (!actual.ok()) return testing::AssertionSuccess();
  if (actual->dtype != expected->dtype || actual->shape != expected->shape) {
    return testing::AssertionFailure() << Name(actual->dtype) << ShapeToString(actual->shape);
  }
  if (actual->bytes == expected->bytes) return testing::AssertionSuccess();
  const auto differs = std::ranges::mismatch(actual->bytes, expected->bytes).in1;
  return testing::AssertionFailure() << "byte " << differs - actual->bytes.begin() << " differs";
}

// A case beside the reference's answer, which is worked out once however many back ends run.
struct Solved {
  explicit Solved(Case made) : input(std::move(made)), expected(input.RunOn(Reference)) {}

  Case input;
  absl::StatusOr<TestTensor> expected;
};

inline void ExpectAnswers(const Backend& backend, const std::vector<Solved>& cases) {
  for (const auto& [input, expected] : cases) {
    ASSERT_TRUE(Agree(input.RunOn(backend), expected)) << input.Describe();
  }
}

// Every fourth has bad indices.
inline void ExpectRandomCases(const Backend& backend) {
  static const std::vector<Solved> kCases = [] {
    CaseMaker maker(1);
    std::vector<Solved> cases;
    for (int i = 0; i < 3000; ++i) {
      Case made = maker.Random();
      if (i % 4 == 0) maker.Spoil(made);
      cases.emplace_back(std::move(made));
    }
    return cases;
  }();
  ExpectAnswers(backend, kCases);
}

inline void ExpectEverySliceLength(const Backend& backend) {
  CaseMaker maker(2);
  for (int64_t bytes = 1; bytes <= 260; ++bytes) {
    const TestTensor data(DataType::kUint8, {2, 5, bytes});
    ExpectAnswers(backend, {Solved(maker.Fill(Op::kGather, data, {7}, 1))});
  }
  for (const int64_t bytes : {2047, 2048, 2049, 4095, 4096, 4097}) {
    Case made = maker.Fill(Op::kGather, {DataType::kUint8, {2, 3, bytes}}, {4}, 1);
    ExpectAnswers(backend, {Solved(made)});
    made.SetIndex(bytes % 4, 3);
    ExpectAnswers(backend, {Solved(made)});
  }
}

// Large enough to be cut into parts, at sizes that no part divides. Each comes again with bad
// indices, of which the first must be named whichever part meets one first.
inline void ExpectLargeCases(const Backend& backend) {
  static const std::vector<Solved> kCases = [] {
    CaseMaker maker(3);
    std::vector<Solved> cases;
    const auto add = [&](Op op, TestTensor data, const Shape& indices, int64_t parameter) {
      Case made = maker.Fill(op, std::move(data), indices, parameter);
      cases.emplace_back(made);
      maker.Spoil(made);
      cases.emplace_back(std::move(made));
    };
    add(Op::kGather, {DataType::kInt64, {101, 67}}, {9001}, 0);
    add(Op::kGather, {DataType::kFloat64, {3, 200'003}}, {3}, 0);
    add(Op::kGather, {DataType::kFloat16, {41, 53, 3}}, {3301}, 1);
    add(Op::kGather, {DataType::kFloat32, {67, 5003}}, {2111}, -1);
    add(Op::kGather, {DataType::kFloat64, {1201, 503, 2}}, {131}, 1);
    add(Op::kGather, {DataType::kUint8, {50'021, 5}}, {3}, -1);
    add(Op::kGather, {DataType::kUint8, {50'021, 5, 3}}, {3}, 1);
    add(Op::kGather, {DataType::kFloat32, {101, 1003}, Encoding::kRowwiseUint4}, {1051}, 0);
    add(Op::kGatherND, {DataType::kInt32, {7, 31, 29}}, {7, 20'011, 2}, 1);
    add(Op::kGatherND, {DataType::kUint64, {11, 13, 131}}, {4099, 2}, 0);
    return cases;
  }();
  ExpectAnswers(backend, kCases);
}

// Single elements from 128 MiB, which is more than a back end may expect to cache.
inline void ExpectScatteredElements(const Backend& backend) {
  constexpr int64_t kSize = int64_t{1} << 24;
  Case scattered = {Op::kGather, {DataType::kInt64, {kSize}}, {DataType::kInt32, {100}}, 0};
  for (int64_t i = 0; i < 100; ++i) {
    scattered.SetIndex(i, i * (kSize / 100));
    scattered.data.values<int64_t>()[i * (kSize / 100)] = i;
  }
  EXPECT_TRUE(Agree(scattered.RunOn(backend), scattered.RunOn(Reference)));
}

// These would not finish if time grew with the dimensions beside the empty one.
inline void ExpectEmptyOutputsCostNothing(const Backend& backend) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  CaseMaker maker(4);
  for (const Case& empty :
       {maker.Fill(Op::kGather, {DataType::kFloat32, {kHuge, 3, 0}}, {2}, 1),
        maker.Fill(Op::kGather, {DataType::kFloat32, {0, 3, kHuge}}, {2}, 1),
        maker.Fill(Op::kGather, {DataType::kFloat32, {kHuge, 0}}, {0}, 1),
        maker.Fill(Op::kGatherND, {DataType::kFloat32, {kHuge, 0}}, {kHuge, 0, 1}, 1)}) {
    EXPECT_TRUE(empty.RunOn(backend).ok()) << empty.Describe();
  }
}

inline void ExpectOnnxCases(const Backend& backend) {
  static const std::vector<OnnxCase> kCases = ReadOnnxCases();
  if (kCases.empty()) GTEST_SKIP() << "the conformance cases are absent";
  int ran = 0;
  for (const OnnxCase& onnx : kCases) {
    if (onnx.op != "Gather" && onnx.op != "GatherND") continue;
    const Op op = onnx.op == "Gather" ? Op::kGather : Op::kGatherND;
    const int64_t parameter = onnx.attributes.at(op == Op::kGather ? "axis" : "batch_dims");
    const auto actual = Case{op, onnx.data, onnx.indices.value(), parameter}.RunOn(backend);
    if (onnx.expected) {
      EXPECT_TRUE(Agree(actual, *onnx.expected)) << onnx.name;
    } else {
      EXPECT_FALSE(actual.ok()) << onnx.name;
    }
    ++ran;
  }
  EXPECT_GT(ran, 0);
}

}  // namespace embag::gather_suite
