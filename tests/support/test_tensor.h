// Tensors for the tests of the kernels: how to make them, and how to compare them.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "embag/kernels/element/row_format.h"
#include "embag/kernels/views.h"
#include "gtest/gtest.h"

namespace embag {

inline constexpr auto kRowwiseEncodings = std::span(kAllEncodings).subspan<1>();

// Every element type, then every row-wise encoding.
inline std::vector<RowLayout> AllRowFormats(int64_t width = 0) {
  std::vector<RowLayout> formats;
  for (const DataType dtype : kAllDataTypes) formats.push_back({dtype, Encoding::kPlain, width});
  for (const Encoding encoding : kRowwiseEncodings) {
    formats.push_back({DataType::kFloat32, encoding, width});
  }
  return formats;
}

// A tensor that owns exactly its bytes, so that AddressSanitizer sees any access past them.
struct TestTensor {
  // Every bit starts set: NaN as a float, so an element that nothing wrote stands out.
  TestTensor(DataType dtype, Shape shape, Encoding encoding = Encoding::kPlain)
      : dtype(dtype), shape(std::move(shape)), encoding(encoding) {
    bytes.resize(StoredBytes(view()).value(), std::byte{0xff});
  }

  TensorView view() const { return {bytes.data(), dtype, shape, encoding}; }
  MutableTensorView mutable_view() { return {bytes.data(), dtype, shape}; }

  template <class T>
  std::span<T> values() {
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  template <class T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  DataType dtype;
  Shape shape;
  Encoding encoding;
  std::vector<std::byte> bytes;
};

inline double ValueOf(const TestTensor& tensor, size_t i) {
  return VisitDataType(tensor.dtype,
                       [&]<class T>(T) { return Convert<double>(tensor.values<T>()[i]); });
}

inline std::vector<double> ValuesOf(const TestTensor& tensor) {
  std::vector<double> values(tensor.bytes.size() / SizeOf(tensor.dtype));
  for (size_t i = 0; i < values.size(); ++i) values[i] = ValueOf(tensor, i);
  return values;
}

inline TestTensor TensorOf(DataType dtype, Shape shape, const std::vector<double>& values) {
  TestTensor tensor(dtype, std::move(shape));
  VisitDataType(dtype, [&]<class T>(T) {
    size_t i = 0;
    for (T& value : tensor.values<T>()) value = Convert<T>(values.at(i++));
  });
  return tensor;
}

struct ScaleAndBias {
  double scale;
  double bias;
};

// Gives each row of a quantised table the result of `next`. Does nothing to a plain tensor.
inline void SetScalesAndBiases(TestTensor& table, absl::FunctionRef<ScaleAndBias()> next) {
  if (table.encoding == Encoding::kPlain) return;
  const int64_t row_bytes = AsTable(table.view())->layout.row_bytes();
  for (size_t end = row_bytes; end <= table.bytes.size(); end += row_bytes) {
    const ScaleAndBias row = next();
    const auto store_as = [&]<class T>(T) {
      const T both[] = {Convert<T>(row.scale), Convert<T>(row.bias)};
      std::memcpy(&table.bytes[end - sizeof both], both, sizeof both);
    };
    table.encoding == Encoding::kRowwiseUint8 ? store_as(float()) : store_as(Float16());
  }
}

// The types and shapes must be equal, and so must the bits of each element, with two exceptions:
// any NaN equals any other, and a finite float may be off by less than `tolerance(expected value)`.
inline testing::AssertionResult AreClose(const TestTensor& actual, const TestTensor& expected,
                                         absl::FunctionRef<double(double)> tolerance) {
  if (actual.dtype != expected.dtype || actual.shape != expected.shape) {
    return testing::AssertionFailure() << "the types or shapes differ";
  }
  const size_t size = SizeOf(actual.dtype);
  for (size_t at = 0; at < actual.bytes.size(); at += size) {
    if (std::memcmp(&actual.bytes[at], &expected.bytes[at], size) == 0) continue;
    const double got = ValueOf(actual, at / size);
    const double wanted = ValueOf(expected, at / size);
    if (std::isnan(got) && std::isnan(wanted)) continue;
    if (IsFloat(actual.dtype) && std::abs(got - wanted) < tolerance(wanted)) continue;
    return testing::AssertionFailure()
           << "element " << at / size << " is " << got << ", not " << wanted;
  }
  return testing::AssertionSuccess();
}

// Equal to the bit, except that any NaN equals any other.
inline testing::AssertionResult HaveSameBits(const TestTensor& actual, const TestTensor& expected) {
  return AreClose(actual, expected, [](double) { return 0; });
}

}  // namespace embag
