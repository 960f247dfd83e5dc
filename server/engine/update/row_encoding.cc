#include "server/engine/update/row_encoding.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "embag/kernels/element/host_device.h"
#include "embag/kernels/element/row_format.h"

namespace embag {
namespace {

template <class Visitor>
bool VisitFloatType(DataType type, Visitor visit) {
  return VisitDataType(type, [&]<class T>(T value) {
    if constexpr (std::is_integral_v<T>) {
      return false;
    } else {
      return visit(value);
    }
  });
}

// Returns false if a finite value became infinite.
bool ConvertFloats(const std::byte* from, DataType from_type, std::byte* to, DataType to_type,
                   int64_t count) {
  return VisitFloatType(from_type, [&]<class From>(From) {
    return VisitFloatType(to_type, [&]<class To>(To) {
      bool fits = true;
      for (int64_t i = 0; i < count; ++i) {
        const auto value = LoadUnaligned<From>(from + i * sizeof(From));
        const To rounded = Convert<To>(value);
        fits &= std::isinf(Convert<double>(rounded)) == std::isinf(Convert<double>(value));
        std::memcpy(to + i * sizeof(To), &rounded, sizeof rounded);
      }
      return fits;
    });
  });
}

// Every step is in float32 and in PyTorch's order, since each rounding shows in the bytes. `out` is
// zeros. Returns false if the row is not finite, or would not be once decoded.
template <int kBits>
bool Quantise(std::span<const float> row, std::byte* out) {
  using Row = QuantisedRow<kBits>;
  using Parameter = typename Row::Parameter;
  constexpr float kTop = Row::kCodeMask;
  if (row.empty()) return true;
  if (!std::ranges::all_of(row, [](float value) { return std::isfinite(value); })) return false;
  const auto [least, most] = std::ranges::minmax(row);
  const auto bias = Convert<float>(Convert<Parameter>(least));
  const float extent = most - bias;
  auto scale = Convert<float>(Convert<Parameter>(extent / kTop));
  if (kBits < 8 && scale == 0) scale = 1;
  if (!std::isfinite(std::fma(kTop, scale, bias))) return false;
  const float inverse = kBits == 8 ? kTop / (extent + 1e-8F) : 1 / scale;
  for (size_t column = 0; column < row.size(); ++column) {
    const float code = std::clamp(std::rint((row[column] - bias) * inverse), 0.0F, kTop);
    out[column * kBits / 8] |= static_cast<std::byte>(static_cast<int>(code) << column * kBits % 8);
  }
  const Parameter scale_and_bias[] = {Convert<Parameter>(scale), Convert<Parameter>(bias)};
  std::memcpy(out + Row::CodeBytes(std::ssize(row)), scale_and_bias, sizeof scale_and_bias);
  return true;
}

// Returns false for a row that `layout` cannot hold.
bool EncodeFloats(const std::byte* row, DataType type, const RowLayout& layout,
                  std::vector<float>& scratch, std::byte* out) {
  if (layout.encoding == Encoding::kPlain) {
    return ConvertFloats(row, type, out, layout.dtype, layout.width);
  }
  scratch.resize(layout.width);
  // A value that overflows is infinite, which Quantise refuses.
  ConvertFloats(row, type, reinterpret_cast<std::byte*>(scratch.data()), DataType::kFloat32,
                layout.width);
  if (layout.encoding == Encoding::kRowwiseUint8) return Quantise<8>(scratch, out);
  return (layout.encoding == Encoding::kRowwiseUint4 ? Quantise<4> : Quantise<2>)(scratch, out);
}

}  // namespace

absl::StatusOr<std::vector<std::byte>> EncodeRows(const TensorView& table, const TensorView& rows,
                                                  int64_t count, int64_t first_row) {
  const RowLayout layout = AsTable(table)->layout;
  const int64_t row_bytes = layout.row_bytes();
  const bool quantised = layout.encoding != Encoding::kPlain;
  const bool packed = quantised && rows.dtype == DataType::kUint8;
  if (!packed && rows.dtype != layout.dtype && !(IsFloat(rows.dtype) && IsFloat(layout.dtype))) {
    return absl::InvalidArgumentError(
        absl::StrCat("the rows are ", Name(rows.dtype), ", but the table takes ",
                     IsFloat(layout.dtype) ? "floating-point numbers" : Name(layout.dtype)));
  }
  Shape shape = packed ? Shape{0, row_bytes} : table.shape;
  shape[0] = count;
  // Lookup shows a vector as a column.
  if (rows.shape != shape && !(shape.size() == 1 && rows.shape == Shape{count, 1})) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the ", packed ? "packed " : "", "rows have the shape ", ShapeToString(rows.shape),
        ", but for ", count, " ids of this table it must be ", ShapeToString(shape)));
  }

  const auto* const values = static_cast<const std::byte*>(rows.data);
  if (packed || (!quantised && rows.dtype == layout.dtype)) {
    std::vector<std::byte> stored(values, values + count * row_bytes);
    if (layout.dtype == DataType::kBool) {
      for (std::byte& value : stored) value = static_cast<std::byte>(value != std::byte{0});
    }
    return stored;
  }
  std::vector<std::byte> stored(count * row_bytes);
  std::vector<float> scratch;
  for (int64_t i = 0; i < count; ++i) {
    if (EncodeFloats(values + i * layout.width * SizeOf(rows.dtype), rows.dtype, layout, scratch,
                     stored.data() + i * row_bytes)) {
      continue;
    }
    return absl::InvalidArgumentError(absl::StrCat(
        "rows[", first_row + i, "] holds a value that is ", quantised ? "not finite, or " : "",
        "too large for ", quantised ? Name(layout.encoding) : Name(layout.dtype)));
  }
  return stored;
}

}  // namespace embag
