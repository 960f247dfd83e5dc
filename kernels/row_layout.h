// How one row of a table lies in memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "embag/kernels/data_type.h"

namespace embag {

// The row-wise encodings are PyTorch's prepacked layout: the codes, with the first column in the
// lowest bits, then a scale, then a bias. Scale and bias are float32 for 8 bits and float16 for 4
// and 2, at any alignment. A value is fma(code, scale, bias). Numbered as in the gRPC API.
enum class Encoding : uint8_t { kPlain = 1, kRowwiseUint8, kRowwiseUint4, kRowwiseUint2 };

inline constexpr Encoding kAllEncodings[] = {Encoding::kPlain, Encoding::kRowwiseUint8,
                                             Encoding::kRowwiseUint4, Encoding::kRowwiseUint2};

// "plain", "rowwise_uint8", "rowwise_uint4" or "rowwise_uint2".
const char* Name(Encoding encoding);

// The first byte of a row.
using RowAddress = const std::byte*;

struct RowLayout {
  DataType dtype = DataType::kFloat32;  // Of the values, so kFloat32 under a row-wise encoding.
  Encoding encoding = Encoding::kPlain;
  int64_t width = 0;  // Columns.

  int64_t row_bytes() const;
};

// The layout of row-wise quantised rows of `row_bytes` bytes. `width` is needed only if the last
// code byte is not full. INVALID_ARGUMENT if the sizes do not fit the encoding.
absl::StatusOr<RowLayout> QuantisedLayout(Encoding encoding, int64_t row_bytes,
                                          std::optional<int64_t> width = std::nullopt);

}  // namespace embag
