#include "embag/kernels/row_layout.h"

#include <bit>

#include "absl/strings/str_cat.h"
#include "embag/kernels/shape.h"

namespace embag {
namespace {

int64_t CodesPerByte(Encoding encoding) {
  return encoding == Encoding::kRowwiseUint8 ? 1 : encoding == Encoding::kRowwiseUint4 ? 2 : 4;
}

int64_t ScaleAndBiasBytes(Encoding encoding) {
  return 2 * (encoding == Encoding::kRowwiseUint8 ? sizeof(float) : sizeof(Float16));
}

}  // namespace

const char* Name(Encoding encoding) {
  constexpr const char* kNames[] = {"plain", "rowwise_uint8", "rowwise_uint4", "rowwise_uint2"};
  return kNames[static_cast<int>(encoding) - 1];
}

int64_t RowLayout::row_bytes() const {
  if (encoding == Encoding::kPlain) return width * SizeOf(dtype);
  const uint64_t per_byte = CodesPerByte(encoding);
  // Pool asks several times for each table, and a division would show in a call of one sample.
  const auto code_bytes =
      static_cast<int64_t>((width + per_byte - 1) >> std::countr_zero(per_byte));
  return code_bytes + ScaleAndBiasBytes(encoding);
}

absl::StatusOr<RowLayout> QuantisedLayout(Encoding encoding, int64_t row_bytes,
                                          std::optional<int64_t> width) {
  if (encoding == Encoding::kPlain) {
    return absl::InvalidArgumentError("plain is not a quantised encoding");
  }
  if (row_bytes < ScaleAndBiasBytes(encoding)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a row of ", row_bytes, " bytes is too short for ", Name(encoding),
                     ", whose scale and bias alone take ", ScaleAndBiasBytes(encoding)));
  }
  const int64_t most =
      SaturatingMultiply(row_bytes - ScaleAndBiasBytes(encoding), CodesPerByte(encoding));
  if (SaturatingMultiply(most, sizeof(float)) == INT64_MAX) {
    return absl::InvalidArgumentError(
        absl::StrCat("the decoded size of a row of ", row_bytes, " bytes overflows 64 bits"));
  }
  const int64_t least = most == 0 ? 0 : most - CodesPerByte(encoding) + 1;
  if (width && (*width < least || *width > most)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "width ", *width, " does not fit a ", Name(encoding), " row of ", row_bytes,
        " bytes, which holds ", least < most ? absl::StrCat(least, " to ") : "", most, " columns"));
  }
  return RowLayout{.encoding = encoding, .width = width.value_or(most)};
}

}  // namespace embag
