#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "embag/kernels/shape.h"
#include "embag/kernels/status_macros.h"

namespace embag {

// The position of `axis` in `data`; a negative one counts from the end. INVALID_ARGUMENT if there
// is no such axis, or if `data` fails ElementCount.
inline absl::StatusOr<int64_t> CheckAxis(const Shape& data, int64_t axis) {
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
