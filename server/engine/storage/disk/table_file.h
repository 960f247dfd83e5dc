#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/formats/file_header.h"
#include "common/formats/input_file.h"
#include "server/engine/storage/disk/read_queue.h"
#include "server/engine/storage/table_memory.h"

namespace embag {

// A file that stays open while its tables are served, so that it may be renamed or removed.
struct OpenFile {
  InputFile input;
  std::string path;
  bool is_direct = false;  // Whether reads go past the page cache.
};

// The part of a file that holds one table, with checksums that show whether it has changed since
// the load. Thread-safe, apart from AddToChecksums.
class TableFile {
 public:
  // The unit of reading and checking. Every disk allows this size under O_DIRECT, and an SSD is no
  // faster for less. The checksums take a thousandth of the table's size.
  static constexpr int64_t kBlockBytes = 4096;

  static int64_t BlockStart(int64_t offset) { return offset / kBlockBytes * kBlockBytes; }
  static int64_t BlockEnd(int64_t offset) { return BlockStart(offset + kBlockBytes - 1); }
  static int64_t ChecksumBytes(const StoredTensor& tensor);

  // `checksums` has ChecksumBytes. If it is null, the file's size and time stand in for them.
  TableFile(std::shared_ptr<const OpenFile> file, const StoredTensor& tensor,
            TableMemory checksums);

  const OpenFile& file() const { return *file_; }
  int64_t offset() const { return begin_; }
  bool has_checksums() const { return checksums_ != nullptr; }

  // Give it the whole tensor, in order, as TensorFile::ReadRows does.
  void AddToChecksums(std::span<const std::byte> bytes);

  // These fail with UNAVAILABLE, which failure() then returns for a minute.
  //
  // Check fails unless the read gave the same bytes as the load. It also normalises bools to 0 or
  // 1.
  absl::Status Check(const FileRead& read) const;
  // Fails if there are no checksums and the file has changed. Call it after the reads.
  absl::Status CheckStamp() const;
  absl::Status Fail(const std::string& cause) const;

  absl::Status failure() const;

 private:
  const std::shared_ptr<const OpenFile> file_;
  const std::string name_;
  const int64_t begin_;
  const int64_t end_;
  const bool is_bool_;
  const TableMemory checksums_;  // A uint32_t for each block, of the table's bytes in it.
  int64_t added_until_;
  std::vector<std::byte> unfinished_block_;

  mutable std::mutex mutex_;  // Guards the rest.
  mutable std::string failure_;
  mutable std::chrono::steady_clock::time_point failed_at_;
};

}  // namespace embag
