// The bytes of an update log; docs/reference/files.md gives the format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace embag {

// The start of the file. A log's position is the number of updates that it has taken.
struct LogHead {
  uint64_t end = 32;  // All before this offset has been synced, so damage there is data loss.
  uint64_t position = 0;
  uint64_t stale_bytes = 0;  // An upper bound on what compaction would save.
};

// One change to one table, or a part of one. The records that lead from position `from` to
// position `to` are one update, or several that were merged.
struct RecordInfo {
  uint64_t from = 0;
  uint64_t to = 0;
  int64_t microseconds = 0;  // When the last of those updates was made.
  uint32_t table = 0;        // The table's position in name order.
  uint16_t erase = 0;
  uint16_t last = 0;  // Whether it completes its update.
};

// The size in the file of a record with this many ids, apart from its keys' text.
uint64_t RecordBytes(uint64_t ids, uint64_t row_bytes);

struct LogRecord {
  uint64_t bytes() const { return RecordBytes(ids.size(), 0) + rows.size() + key_text.size(); }
  std::span<const std::byte> Row(size_t i) const {
    return std::span(rows).subspan(i * (rows.size() / ids.size()), rows.size() / ids.size());
  }

  RecordInfo info;
  std::vector<int64_t> ids;
  std::vector<uint8_t> absent;  // For each id, 1 if the table lacked that key at `info.from`.
  std::vector<std::byte> rows;
  std::string key_text;  // As in TableChange, for keys of this record or of its update.
};

// The caller adds the file's name to an error. A full disk is RESOURCE_EXHAUSTED.
class LogFile {
 public:
  enum class Mode : uint8_t { kRead, kWrite, kCreate };
  using Visitor = absl::FunctionRef<absl::Status(LogRecord&)>;

  // A created file is for its owner alone.
  static absl::StatusOr<LogFile> Open(const std::filesystem::path& path, Mode mode);
  LogFile(LogFile&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~LogFile();

  // The stored head may lag, so this also counts the complete updates after its end. Anything after
  // those was torn by a crash, and was never acknowledged.
  absl::StatusOr<LogHead> ReadHead() const;
  absl::Status WriteHead(const LogHead& head) const;

  // Visits the records from offset `begin` to `end` that lead to a position in (`from`, `to`].
  // DATA_LOSS if one is damaged.
  absl::Status Read(uint64_t begin, uint64_t end, uint64_t from, uint64_t to, Visitor visit,
                    const std::stop_token& stop) const;

  // Writes a change at `head.end`, as records of a few megabytes, and moves `head` past it.
  absl::Status Append(const RecordInfo& info, std::span<const int64_t> ids,
                      std::span<const uint8_t> absent, std::span<const std::byte> rows,
                      std::string_view key_text, LogHead& head) const;
  absl::Status Append(const LogRecord& record, LogHead& head) const {
    return Append(record.info, record.ids, record.absent, record.rows, record.key_text, head);
  }

  absl::Status Truncate(uint64_t end) const;
  absl::Status Sync() const;

 private:
  explicit LogFile(int descriptor) : descriptor_(descriptor) {}

  absl::Status ReadBytes(uint64_t offset, std::span<std::byte> out) const;
  absl::Status WriteBytes(uint64_t offset, std::span<const std::byte> bytes) const;

  int descriptor_;
};

using RowFilter = absl::FunctionRef<bool(uint32_t table, int64_t id)>;

// Appends to `out` the net effect of the records in `in` before offset `end` whose positions are in
// (`from`, `to`]: first the erasures, then each row's last contents. It omits keys that were
// inserted and then erased, and rows that `is_purged`. Takes 16 bytes of memory for each id that it
// reads, plus the keys' text.
absl::Status MergeRecords(const LogFile& in, uint64_t end, uint64_t from, uint64_t to,
                          RowFilter is_purged, const LogFile& out, LogHead& out_head,
                          const std::stop_token& stop);

}  // namespace embag
