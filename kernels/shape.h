// Shapes, and size arithmetic that guards against overflow.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "embag/kernels/data_type.h"

namespace embag {

// Dimensions, outermost first. A scalar has none.
using Shape = absl::InlinedVector<int64_t, 4>;

// "[3, 4]"
std::string ShapeToString(std::span<const int64_t> shape);

// INVALID_ARGUMENT if a dimension is negative, or if the product of the dimensions that are not
// zero overflows. So once a shape has passed this check, no product of its dimensions can overflow.
absl::StatusOr<int64_t> ElementCount(std::span<const int64_t> shape);

// As ElementCount, times the element size.
absl::StatusOr<int64_t> ByteCount(DataType dtype, std::span<const int64_t> shape);

// Returns `axis` as a position from 0; a negative axis counts from the end. INVALID_ARGUMENT if
// `data` has no such axis, or fails ElementCount.
absl::StatusOr<int64_t> CheckAxis(const Shape& data, int64_t axis);

// For sizes, which are never negative. A result that would overflow is INT64_MAX, so it fails any
// later comparison with a limit.
inline int64_t SaturatingAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? INT64_MAX : sum;
}
inline int64_t SaturatingMultiply(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

// `count / step`, rounded up. `count` is not negative, and `step` is positive.
constexpr int64_t DivideUp(int64_t count, int64_t step) {
  return count / step + (count % step != 0 ? 1 : 0);
}

// `count`, rounded up to a multiple of `step`. On overflow it is the largest multiple that fits.
inline int64_t RoundUp(int64_t count, int64_t step) {
  return SaturatingAdd(count, step - 1) / step * step;
}

}  // namespace embag
