// Reads a file's tensors, and verifies their checksums.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/formats/tensor_file.h"

namespace embag {

// The reading functions return the tensor's hash, or DATA_LOSS if that differs from `xxh3`.
struct TensorSource {
  using BlockVisitor = absl::FunctionRef<absl::Status(int64_t first_row, std::span<std::byte>)>;

  // The file and the tensor, for a message.
  std::string Where() const;
  int64_t rows() const { return stored->rows(); }

  absl::StatusOr<uint64_t> ReadInto(void* out, const std::stop_token& stop) const;
  // INVALID_ARGUMENT unless it is a list of 64-bit integers.
  absl::StatusOr<uint64_t> ReadIds(std::vector<int64_t>& ids, const std::stop_token& stop) const;

  // Visits some megabytes of whole rows at a time, aligned for any type, and puts Where() in front
  // of the visitor's error. A tensor of no bytes has no blocks.
  absl::StatusOr<uint64_t> ForEachBlock(BlockVisitor visit, const std::stop_token& stop) const;

  // Visits each entry of a list of keys' text. `visit` returns false for a text that is repeated or
  // has no key in the file. That gives INVALID_ARGUMENT, as does a tensor that is not such a list.
  absl::StatusOr<uint64_t> ForEachKeyText(
      absl::FunctionRef<bool(int64_t key, std::string_view text)> visit,
      const std::stop_token& stop) const;

  absl::StatusOr<uint64_t> Verify(uint64_t hash) const;

  const TensorFile* file = nullptr;
  const StoredTensor* stored = nullptr;
  std::optional<uint64_t> xxh3;  // The hash that the metadata promises.
};

}  // namespace embag
