#include "embag/kernels/shape.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

absl::StatusOr<int64_t> CheckedProduct(int64_t product, std::span<const int64_t> shape) {
  bool empty = false;
  for (const int64_t dimension : shape) {
    if (dimension < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("shape ", ShapeToString(shape), " has a negative dimension"));
    }
    if (dimension == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(product, dimension, &product)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the size of shape ", ShapeToString(shape), " overflows 64 bits"));
    }
  }
  return empty ? 0 : product;
}

}  // namespace

std::string ShapeToString(std::span<const int64_t> shape) {
  constexpr size_t kMostShown = 32;  // A caller's shape may have millions.
  const std::span<const int64_t> shown = shape.first(std::min(shape.size(), kMostShown));
  return absl::StrCat("[", absl::StrJoin(shown.begin(), shown.end(), ", "),
                      shown.size() < shape.size() ? ", ...]" : "]");
}

absl::StatusOr<int64_t> ElementCount(std::span<const int64_t> shape) {
  return CheckedProduct(1, shape);
}

absl::StatusOr<int64_t> ByteCount(DataType dtype, std::span<const int64_t> shape) {
  return CheckedProduct(SizeOf(dtype), shape);
}

absl::StatusOr<int64_t> CheckAxis(const Shape& data, int64_t axis) {
  EMBAG_RETURN_IF_ERROR(ElementCount(data).status());
  const int64_t rank = std::ssize(data);
  if (axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
  if (rank == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("axis is ", axis, ", but the data is a scalar, which has no axes"));
  }
  return absl::InvalidArgumentError(absl::StrCat("axis is ", axis, ", but must be from ", -rank,
                                                 " to ", rank - 1, " for data of shape ",
                                                 ShapeToString(data)));
}

}  // namespace embag
