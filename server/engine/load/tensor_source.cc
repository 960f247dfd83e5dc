#include "server/engine/load/tensor_source.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/load/fingerprint.h"
#include "server/engine/model/key_text.h"

namespace embag {

absl::StatusOr<uint64_t> TensorSource::ForEachKeyText(
    absl::FunctionRef<bool(int64_t key, std::string_view text)> visit,
    const std::stop_token& stop) const {
  const auto malformed = [&] {
    return absl::InvalidArgumentError(
        Where() +
        " must be a vector of uint8, with each key's length in 4 bytes and then its text");
  };
  if (stored->dtype != DataType::kUint8 || stored->shape.size() != 1) return malformed();
  std::string pending;
  absl::Status status;  // Returned last, because a checksum error explains damage better.
  const auto take = [&](int64_t key, std::string_view text) {
    if (!status.ok() || visit(key, text)) return;
    status = absl::InvalidArgumentError(
        absl::StrCat(Where(), " has ", Quote(text),
                     " twice, or its hash is not among the keys; export it again"));
  };
  const auto read = [&](int64_t /*first_row*/, std::span<std::byte> block) {
    pending.append(reinterpret_cast<const char*>(block.data()), block.size());
    pending.erase(0, pending.size() - embag::ForEachKeyText(pending, take).size());
    return absl::OkStatus();
  };
  EMBAG_ASSIGN_OR_RETURN(const uint64_t hash, ForEachBlock(read, stop));
  if (!pending.empty()) return malformed();
  EMBAG_RETURN_IF_ERROR(status);
  return hash;
}

absl::StatusOr<uint64_t> TensorSource::Verify(uint64_t hash) const {
  if (!xxh3 || *xxh3 == hash) return hash;
  return absl::DataLossError(absl::StrCat(Where(), " has the XXH3 hash ", HashToString(hash),
                                          ", but its metadata says ", HashToString(*xxh3),
                                          "; copy the file again"));
}

std::string TensorSource::Where() const {
  return absl::StrCat(Quote(file->path()), ": tensor ", Quote(stored->name));
}

absl::StatusOr<uint64_t> TensorSource::ReadInto(void* out, const std::stop_token& stop) const {
  Hasher hasher;
  EMBAG_RETURN_IF_ERROR(file->ReadRows(
      *stored, 0, std::span(static_cast<std::byte*>(out), stored->bytes),
      [&](std::span<const std::byte> chunk) { hasher.Add(chunk); }, stop));
  return Verify(hasher.hash());
}

absl::StatusOr<uint64_t> TensorSource::ReadIds(std::vector<int64_t>& ids,
                                               const std::stop_token& stop) const {
  if ((stored->dtype != DataType::kInt64 && stored->dtype != DataType::kUint64) ||
      stored->shape.size() != 1) {
    return absl::InvalidArgumentError(absl::StrCat(Where(), " is ", Name(stored->dtype), " ",
                                                   ShapeToString(stored->shape),
                                                   ", but must be a list of int64 ids or keys"));
  }
  ids.resize(stored->shape[0]);
  return ReadInto(ids.data(), stop);
}

absl::StatusOr<uint64_t> TensorSource::ForEachBlock(BlockVisitor visit,
                                                    const std::stop_token& stop) const {
  Hasher hasher;
  if (stored->bytes == 0) return Verify(hasher.hash());
  // A column-major tensor takes a read for each column of each block.
  const int64_t block_bytes = stored->column_major ? 16 << 20 : 2 << 20;
  const int64_t row_bytes = stored->row_bytes();
  const int64_t rows_at_once = std::max<int64_t>(block_bytes / row_bytes, 1);
  std::vector<std::byte> block;
  for (int64_t first = 0; first < rows(); first += rows_at_once) {
    block.resize(std::min(rows_at_once, rows() - first) * row_bytes);
    EMBAG_RETURN_IF_ERROR(file->ReadRows(
        *stored, first, block, [&](std::span<const std::byte> chunk) { hasher.Add(chunk); }, stop));
    EMBAG_RETURN_IF_ERROR(Annotate(Where(), visit(first, block)));
  }
  return Verify(hasher.hash());
}

}  // namespace embag
