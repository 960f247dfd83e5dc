#include "server/engine/load/value_summary.h"

#include <array>
#include <cstdint>
#include <cstring>

#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

// Masks for the values in a 64-bit word. Both are 0 for integers.
struct FloatBits {
  uint64_t sign = 0;
  uint64_t exponent = 0;
};

FloatBits BitsOf(DataType dtype) {
  if (dtype == DataType::kFloat16) return {0x8000800080008000, 0x7C007C007C007C00};
  if (dtype == DataType::kBFloat16) return {0x8000800080008000, 0x7F807F807F807F80};
  if (dtype == DataType::kFloat32) return {0x8000000080000000, 0x7F8000007F800000};
  if (dtype == DataType::kFloat64) return {0x8000000000000000, 0x7FF0000000000000};
  return {};
}

// NaN and infinity have an exponent of all ones, so adding 1 to it carries into the sign.
ValueSummary SummarizePlain(DataType dtype, std::span<const std::byte> bytes) {
  const auto [sign, exponent] = BitsOf(dtype);
  const uint64_t one = exponent & ~(exponent << 1);
  using Words = uint64_t __attribute__((vector_size(16)));
  Words carries{};
  Words any{};
  const auto add = [&, mask = exponent](const std::byte* from, size_t count) {
    Words words{};
    std::memcpy(&words, from, count);
    carries |= (words & mask) + one;
    any |= words;
  };
  const size_t whole = bytes.size() / sizeof(Words) * sizeof(Words);
#pragma GCC unroll 4
  for (size_t at = 0; at < whole; at += sizeof(Words)) add(&bytes[at], sizeof(Words));
  if (whole < bytes.size()) add(&bytes[whole], bytes.size() - whole);
  return {.has_non_finite = ((carries[0] | carries[1]) & sign) != 0,
          .has_non_zero = ((any[0] | any[1]) & ~sign) != 0};
}

// A value is code * scale + bias, so the codes matter only until one value is not zero.
template <DataType kType, size_t kSize>
ValueSummary SummarizeQuantised(size_t row_bytes, std::span<const std::byte> rows) {
  constexpr size_t kRowsAtOnce = 256;
  std::array<std::byte, kRowsAtOnce * 2 * kSize> parameters{};
  ValueSummary summary;
  while (!rows.empty()) {
    size_t filled = 0;
    for (; filled < parameters.size() && !rows.empty(); rows = rows.subspan(row_bytes)) {
      const std::span row = rows.first(row_bytes);
      std::memcpy(&parameters[filled], row.last(2 * kSize).data(), 2 * kSize);
      filled += 2 * kSize;
      summary.has_non_zero =
          summary.has_non_zero || SummarizePlain(kType, row.last(kSize)).has_non_zero ||
          (SummarizePlain(kType, row.last(2 * kSize)).has_non_zero &&
           SummarizePlain(DataType::kUint8, row.first(row_bytes - 2 * kSize)).has_non_zero);
    }
    summary.has_non_finite |= SummarizePlain(kType, {parameters.data(), filled}).has_non_finite;
  }
  return summary;
}

}  // namespace

ValueSummary Summarize(const TensorSource& source, Encoding encoding,
                       std::span<const std::byte> bytes) {
  if (encoding == Encoding::kPlain) return SummarizePlain(source.stored->dtype, bytes);
  const size_t row_bytes = source.stored->shape[1];
  return encoding == Encoding::kRowwiseUint8
             ? SummarizeQuantised<DataType::kFloat32, 4>(row_bytes, bytes)
             : SummarizeQuantised<DataType::kFloat16, 2>(row_bytes, bytes);
}

absl::StatusOr<ValueSummary> ReadSummary(const TablePlan& plan, const std::stop_token& stop) {
  ValueSummary summary;
  const auto read = [&](const TensorSource& source, Encoding encoding) {
    const auto add = [&](int64_t /*first_row*/, std::span<std::byte> block) {
      summary.Add(Summarize(source, encoding, block));
      return summary.has_non_finite ? absl::CancelledError() : absl::OkStatus();
    };
    const absl::Status status = source.ForEachBlock(add, stop).status();
    return summary.has_non_finite ? absl::OkStatus() : status;
  };
  if (plan.default_row) EMBAG_RETURN_IF_ERROR(read(*plan.default_row, Encoding::kPlain));
  summary.has_non_zero = false;  // Only the rows count for that.
  EMBAG_RETURN_IF_ERROR(read(plan.values, plan.tensor.encoding));
  return summary;
}

}  // namespace embag
