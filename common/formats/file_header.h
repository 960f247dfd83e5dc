// A file's header, independent of the file's format.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "embag/kernels/data_type.h"
#include "embag/kernels/shape.h"

namespace embag {

// Its shape has passed ByteCount, and its bytes lie inside the file.
struct StoredTensor {
  int64_t rows() const { return shape.empty() ? 1 : shape[0]; }  // A scalar is one row.
  int64_t row_bytes() const { return rows() == 0 ? 0 : bytes / rows(); }

  std::string name;  // Valid UTF-8.
  DataType dtype = DataType::kFloat32;
  Shape shape;
  int64_t offset = 0;  // From the start of the file.
  int64_t bytes = 0;
  bool big_endian = false;
  bool column_major = false;  // The first axis varies fastest.
};

// A tensor of a type that embag does not support.
struct SkippedTensor {
  std::string name;
  std::string dtype;  // As the file spells it.
};

// No name occurs twice in `tensors` and `skipped` together.
struct FileHeader {
  // Null if there is no such key.
  const std::string* FindMetadata(const std::string& key) const {
    const auto found = metadata.find(key);
    return found == metadata.end() ? nullptr : &found->second;
  }

  std::vector<StoredTensor> tensors;
  std::vector<SkippedTensor> skipped;
  absl::flat_hash_map<std::string, std::string> metadata;
};

struct HeaderLimits {
  int64_t max_bytes = 100'000'000;
  int max_rank = 8;

  absl::Status CheckBytes(uint64_t bytes) const {
    if (bytes <= static_cast<uint64_t>(max_bytes)) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat(
        "a header of ", bytes, " bytes is over the limit of ", max_bytes, " (--max-header-bytes)"));
  }

  absl::Status CheckRank(int64_t rank) const {
    if (rank <= max_rank) return absl::OkStatus();
    return absl::ResourceExhaustedError(
        absl::StrCat("the shape has more axes than the limit of ", max_rank, " (--max-rank)"));
  }
};

}  // namespace embag
