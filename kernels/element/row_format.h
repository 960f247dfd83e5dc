// How a stored row becomes values. A format is a small type, made from a row's address:
//
//   Format row(address, width);
//   Format::Value value = row[column];
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "embag/kernels/element/host_device.h"
#include "embag/kernels/row_layout.h"

namespace embag {

// PoolAccumulator of pool.h, as a type.
template <class Value>
using PoolAccumulatorOf =
    std::conditional_t<sizeof(Value) >= 4 && !std::is_same_v<Value, float>, double, float>;

template <class T>
struct PlainRow {
  using Value = T;

  EMBAG_HOST_DEVICE PlainRow(RowAddress address, int64_t /*width*/)
      : values(reinterpret_cast<const T*>(address)) {}

  EMBAG_HOST_DEVICE T operator[](int64_t column) const { return values[column]; }

  const T* values;
};

template <int kBits>
struct QuantisedRow {
  using Value = float;
  using Parameter = std::conditional_t<kBits == 8, float, Float16>;
  static constexpr int kCodesPerByte = 8 / kBits;
  static constexpr uint32_t kCodeMask = (1U << kBits) - 1;

  // Where the scale starts. The bias follows it.
  static EMBAG_HOST_DEVICE uint64_t CodeBytes(uint64_t width) {
    return (width + kCodesPerByte - 1) / kCodesPerByte;
  }

  EMBAG_HOST_DEVICE QuantisedRow(RowAddress address, int64_t width)
      : codes(reinterpret_cast<const uint8_t*>(address)),
        scale(Convert<float>(LoadUnaligned<Parameter>(codes + CodeBytes(width)))),
        bias(Convert<float>(
            LoadUnaligned<Parameter>(codes + CodeBytes(width) + sizeof(Parameter)))) {}

  // For decoding codes that have already been read.
  EMBAG_HOST_DEVICE QuantisedRow(float scale, float bias)
      : codes(nullptr), scale(scale), bias(bias) {}

  static EMBAG_HOST_DEVICE uint32_t Code(const uint8_t* codes, uint64_t column) {
    return (codes[column / kCodesPerByte] >> (column % kCodesPerByte * kBits)) & kCodeMask;
  }

  template <class Number>
  EMBAG_HOST_DEVICE float Decode(Number code) const {
    return fmaf(static_cast<float>(code), scale, bias);
  }

  EMBAG_HOST_DEVICE float operator[](int64_t column) const { return Decode(Code(codes, column)); }

  const uint8_t* codes;
  float scale;
  float bias;
};

// Returns `visit(std::type_identity<Format>{})` for the format of `layout`.
template <class Visitor>
decltype(auto) VisitRowFormat(const RowLayout& layout, Visitor&& visit) {
  // clang-format off
  switch (layout.encoding) {
    case Encoding::kRowwiseUint8: return visit(std::type_identity<QuantisedRow<8>>{});
    case Encoding::kRowwiseUint4: return visit(std::type_identity<QuantisedRow<4>>{});
    case Encoding::kRowwiseUint2: return visit(std::type_identity<QuantisedRow<2>>{});
    case Encoding::kPlain: break;
  }
  // clang-format on
  return VisitDataType(layout.dtype, [&]<class T>(T) -> decltype(auto) {
    return visit(std::type_identity<PlainRow<T>>{});
  });
}

// INVALID_ARGUMENT unless `Format` is the format of `layout`.
template <class Format>
absl::Status CheckRowFormat(const RowLayout& layout) {
  const auto is_format = []<class F>(std::type_identity<F>) { return std::is_same_v<F, Format>; };
  if (VisitRowFormat(layout, is_format)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the table is ", Name(layout.encoding), " ", Name(layout.dtype),
                   ", but this call was compiled for another row format"));
}

}  // namespace embag
