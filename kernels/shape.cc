#include "embag/kernels/shape.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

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

}  // namespace embag
