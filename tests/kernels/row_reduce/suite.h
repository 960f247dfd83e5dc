// Cases that every back end of RowReduce must pass, each taking the function under test.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "embag/kernels/element/row_format.h"
#include "embag/kernels/reference/row_reduce.h"
#include "gtest/gtest.h"
#include "tests/support/conformance.h"
#include "tests/support/test_tensor.h"

namespace embag::reduce_suite {

struct Case {
  TestTensor data;
  int64_t axis;
  std::vector<Reduction> reductions{std::begin(kAllReductions), std::end(kAllReductions)};
  std::optional<std::vector<int64_t>> rows;  // Absent: the whole tensor.

  Shape shape() const {
    Shape shape = data.shape;
    if (rows) shape[0] = std::ssize(*rows);
    return shape;
  }

  std::vector<RowAddress> RowAddresses() const {
    const TableView table = AsTable(data.view()).value();
    std::vector<RowAddress> addresses;
    for (const int64_t row : *rows)
      addresses.push_back(table.data + row * table.layout.row_bytes());
    return addresses;
  }

  std::string Describe() const {
    return absl::StrCat(Name(data.encoding), " ", Name(data.dtype), " ", ShapeToString(shape()),
                        rows ? " of picked rows" : "", " along ", axis);
  }
};

// Reduces the case into `outputs`, which are in host memory.
using Backend = std::function<absl::Status(const Case&, std::span<const ReduceOutput> outputs)>;

inline absl::Status Reference(const Case& c, std::span<const ReduceOutput> outputs) {
  std::optional<std::vector<RowAddress>> rows;
  if (c.rows) rows = c.RowAddresses();
  const auto call = reduce::CheckCall(c.data.view(), rows, c.axis, outputs);
  if (call.ok()) reference::RowReduce(*call);
  return call.status();
}

inline Backend Cpu(Context context = {}) {
  return [context](const Case& c, std::span<const ReduceOutput> outputs) {
    return c.rows ? RowReduce(c.data.view(), c.RowAddresses(), c.axis, outputs, context)
                  : RowReduce(c.data.view(), c.axis, outputs, context);
  };
}

inline std::vector<TestTensor> Answers(const Backend& backend, const Case& c) {
  std::vector<TestTensor> answers;
  std::vector<ReduceOutput> outputs;
  answers.reserve(c.reductions.size());
  for (const Reduction reduction : c.reductions) {
    answers.emplace_back(ReductionType(c.data.dtype, reduction),
                         RowReduceShape(c.shape(), c.axis).value());
    outputs.push_back({reduction, answers.back().mutable_view()});
  }
  EXPECT_EQ(backend(c, outputs), absl::OkStatus());
  return answers;
}

// Integers take any value. Floats have either sign and are near 1 in size, so products stay finite.
inline TestTensor RandomData(DataType dtype, const Shape& shape, Encoding encoding,
                             std::mt19937_64& random) {
  TestTensor data(dtype, shape, encoding);
  const auto near_one = [&] {
    const uint64_t bits = random();
    return (bits & 1 ? 1 : -1) * (1 + (static_cast<double>(bits >> 11) * 0x1p-53 - 0.5) / 32);
  };
  const TableView table = AsTable(data.view()).value();
  VisitRowFormat(table.layout, [&]<class Format>(std::type_identity<Format>) {
    using T = typename Format::Value;
    if constexpr (!std::is_same_v<Format, PlainRow<T>>) {
      for (std::byte& byte : data.bytes) byte = static_cast<std::byte>(random());
      SetScalesAndBiases(data, [&] {
        return ScaleAndBias{near_one() / 64 / Format::kCodeMask, near_one()};
      });
    } else if constexpr (std::is_integral_v<T>) {
      // Mostly odd, or a long product would wrap to zero.
      for (T& value : data.values<T>()) {
        value = dtype == DataType::kBool ? random() % 8 != 0 : random() | (random() % 1024 != 0);
      }
    } else {
      for (T& value : data.values<T>()) value = Convert<T>(near_one());
    }
  });
  return data;
}

// For data as RandomData makes it.
inline void ExpectMatchesReference(const Backend& backend, const Case& c) {
  const std::vector<TestTensor> expected = Answers(Reference, c);
  const std::vector<TestTensor> actual = Answers(backend, c);
  const double length = reduce::GeometryOf(c.shape(), c.axis)->length;
  const double value_size = IsFloat(c.data.dtype) ? 1 : std::ldexp(1, 8 * SizeOf(c.data.dtype));
  for (size_t i = 0; i < expected.size(); ++i) {
    const double epsilon = expected[i].dtype == DataType::kFloat32 ? 0x1p-23 : 0x1p-52;
    const auto tolerance = [&](double wanted) {
      // Terms cancel in sums, so the error is in proportion to the terms and not to the result.
      const double size = c.reductions[i] == Reduction::kMean ? value_size : 1;
      return epsilon * (length + 4) * std::max(size, std::abs(wanted));
    };
    EXPECT_TRUE(AreClose(actual[i], expected[i], tolerance))
        << Name(c.reductions[i]) << " of " << c.Describe();
  }
}

inline Case RandomCase(std::mt19937_64& random) {
  constexpr int64_t kSizes[] = {0,  1,  1,  2,  2,  3,  3,   4,   5,   7,   8,    9,    15,  16,
                                17, 31, 33, 63, 64, 65, 100, 128, 257, 513, 1025, 2049, 4100};
  const bool quantised = random() % 4 == 0;
  Shape shape(quantised ? 2 : 1 + random() % 4);
  do {
    for (int64_t& size : shape) size = kSizes[random() % std::size(kSizes)];
  } while (*ElementCount(shape) > 20000 || *std::ranges::max_element(shape) == 0);
  const int64_t rank = std::ssize(shape);
  const int64_t axis = static_cast<int64_t>(random() % (2 * rank)) - rank;
  if (*ElementCount(*RowReduceShape(shape, axis)) > 20000) return RandomCase(random);

  Case c{quantised ? RandomData(DataType::kFloat32, shape, static_cast<Encoding>(2 + random() % 3),
                                random)
                   : RandomData(kAllDataTypes[random() % std::size(kAllDataTypes)], shape,
                                Encoding::kPlain, random),
         axis};
  c.reductions.resize(1 + random() % 6);
  for (Reduction& reduction : c.reductions) reduction = kAllReductions[random() % 8];
  if (random() % 3 == 0) {
    c.rows.emplace(random() % (2 * shape[0] + 1));
    for (int64_t& row : *c.rows) row = random() % shape[0];
  }
  return c;
}

inline void ExpectRandomCasesMatchReference(const Backend& backend, uint64_t seed, int count) {
  std::mt19937_64 random(seed);
  for (int i = 0; i < count && !testing::Test::HasFailure(); ++i) {
    ExpectMatchesReference(backend, RandomCase(random));
  }
}

inline void ExpectEveryTypeMatchesReference(const Backend& backend) {
  std::mt19937_64 random(1);
  for (const DataType dtype : kAllDataTypes) {
    for (const int64_t axis : {0, 1}) {
      ExpectMatchesReference(backend,
                             {RandomData(dtype, {19, 83}, Encoding::kPlain, random), axis});
    }
  }
}

template <class T>
TestTensor TensorOf(const Shape& shape, const std::vector<T>& values) {
  TestTensor tensor(DataTypeOf<T>(), shape);
  std::ranges::copy(values, tensor.values<T>().begin());
  return tensor;
}

// Reduces `values` as one row.
template <class Result, class T>
Result Reduced(const Backend& backend, Reduction reduction, const std::vector<T>& values) {
  const Case c{TensorOf<T>({std::ssize(values)}, values), 0, {reduction}};
  const std::vector<TestTensor> answers = Answers(backend, c);
  EXPECT_EQ(answers[0].dtype, DataTypeOf<Result>());
  return answers[0].values<Result>()[0];
}

inline void ExpectEachReductionFollowsItsFormula(const Backend& backend) {
  const double expected[] = {-3, -1, 3, -4, 24, 9, std::sqrt(29.0), 29};
  for (const TestTensor& data :
       {TensorOf<double>({3}, {-2, 3, -4}), TensorOf<int8_t>({3}, {-2, 3, -4})}) {
    const std::vector<TestTensor> answers = Answers(backend, {data, 0});
    for (size_t i = 0; i < answers.size(); ++i) {
      EXPECT_EQ(ValueOf(answers[i], 0), expected[i]) << Name(kAllReductions[i]);
    }
  }
}

inline void ExpectStatedResultsOverNothing(const Backend& backend) {
  using enum Reduction;
  const std::vector<Float16> none;
  for (const Reduction reduction : {kSum, kL1, kL2, kSumSquare}) {
    EXPECT_EQ(Reduced<float>(backend, reduction, none), 0);
  }
  EXPECT_EQ(Reduced<float>(backend, kProd, none), 1);
  EXPECT_EQ(Reduced<float>(backend, kMax, none), -INFINITY);
  EXPECT_EQ(Reduced<float>(backend, kMin, none), INFINITY);
  EXPECT_TRUE(std::isnan(Reduced<float>(backend, kMean, none)));
  EXPECT_TRUE(std::isnan(Reduced<double>(backend, kMean, std::vector<int8_t>())));
  EXPECT_EQ(Reduced<int64_t>(backend, kMax, std::vector<int8_t>()), INT64_MIN);
  EXPECT_EQ(Reduced<int64_t>(backend, kMin, std::vector<int8_t>()), INT64_MAX);
  EXPECT_EQ(Reduced<uint64_t>(backend, kMax, std::vector<uint8_t>()), 0);
  EXPECT_EQ(Reduced<uint64_t>(backend, kMin, std::vector<uint8_t>()), UINT64_MAX);
}

inline void ExpectIntegersWrapExceptInMeanAndL2(const Backend& backend) {
  using enum Reduction;
  const std::vector<int64_t> large(4, int64_t{1} << 62);
  EXPECT_EQ(Reduced<int64_t>(backend, kSum, large), 0);
  EXPECT_EQ(Reduced<int64_t>(backend, kProd, std::vector<int64_t>{INT64_MAX, 2}), -2);
  EXPECT_EQ(Reduced<int64_t>(backend, kL1, std::vector<int64_t>{INT64_MIN}), INT64_MIN);
  EXPECT_EQ(Reduced<double>(backend, kMean, large), 0x1p62);
  EXPECT_EQ(Reduced<double>(backend, kL2, large), 0x1p63);
}

// Result i has a NaN at position i, and the last has none.
template <class T>
void ExpectNaNPropagatesFromEveryPosition(const Backend& backend) {
  for (const int64_t length : {3, 7, 16, 149}) {
    for (const int64_t axis : {0, 1}) {
      Case c{TestTensor(DataTypeOf<T>(), {length + axis, length + 1 - axis}), axis};
      const std::span<T> values = c.data.values<T>();
      std::ranges::fill(values, Convert<T>(1.0));
      for (int64_t i = 0; i < length; ++i) values[i * c.data.shape[1] + i] = Convert<T>(NAN);
      for (const TestTensor& answer : Answers(backend, c)) {
        for (int64_t i = 0; i <= length; ++i) {
          ASSERT_EQ(std::isnan(ValueOf(answer, i)), i < length) << i << " in " << c.Describe();
        }
      }
    }
  }
}

// One running float32 would be wrong by a tenth.
inline void ExpectLongSumsStayAccurate(const Backend& backend) {
  constexpr int64_t kValues = 3 << 22;
  Case c{TestTensor(DataType::kFloat32, {kValues}), 0, {Reduction::kMean}};
  std::ranges::fill(c.data.values<float>(), 0.1F);
  for (const int64_t columns : {1, 3, 16, 1536}) {
    c.data.shape = {kValues / columns, columns};
    const std::vector<TestTensor> answers = Answers(backend, c);
    for (const float mean : answers[0].values<float>()) ASSERT_NEAR(mean, 0.1, 2e-6) << columns;
  }
}

// Skips the test if the cases are absent.
inline void ExpectOnnxCasesPass(const Backend& backend) {
  const std::map<std::string, Reduction> reductions = {
      {"ReduceSum", Reduction::kSum},   {"ReduceMean", Reduction::kMean},
      {"ReduceMax", Reduction::kMax},   {"ReduceMin", Reduction::kMin},
      {"ReduceProd", Reduction::kProd}, {"ReduceL1", Reduction::kL1},
      {"ReduceL2", Reduction::kL2},     {"ReduceSumSquare", Reduction::kSumSquare}};
  static const std::vector<OnnxCase> cases = ReadOnnxCases();
  if (cases.empty()) GTEST_SKIP() << "no conformance/onnx.json";
  int count = 0;
  for (const OnnxCase& onnx : cases) {
    if (!onnx.op.starts_with("Reduce")) continue;
    SCOPED_TRACE(onnx.name);
    ++count;
    const auto axis = onnx.attributes.at("axes").at(0).get<int64_t>();
    const TestTensor& expected = onnx.expected.value();
    TestTensor actual = Answers(backend, {onnx.data, axis, {reductions.at(onnx.op)}})[0];
    if (onnx.attributes.value("keepdims", 1) != 0) {
      actual.shape.insert(axis < 0 ? actual.shape.end() + (axis + 1) : actual.shape.begin() + axis,
                          1);
    }
    EXPECT_TRUE(Conforms(actual, expected));
  }
  EXPECT_GT(count, 0);
}

}  // namespace embag::reduce_suite
