#include "server/engine/update/log_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <initializer_list>
#include <map>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/load/fingerprint.h"
#include "server/engine/model/key_text.h"

namespace embag {
namespace {

// Bounds the memory of reading and merging, whatever the size of an update.
constexpr uint64_t kRecordBytes = 4 << 20;

struct RecordHeader {
  uint64_t bytes() const { return RecordBytes(ids, row_bytes) + key_text_bytes; }

  RecordInfo info;
  uint32_t ids = 0;
  uint32_t key_text_bytes = 0;
  uint64_t row_bytes = 0;
  uint64_t body_checksum = 0;
};

template <class T>
std::span<const std::byte> BytesOf(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

uint64_t Checksum(std::initializer_list<std::span<const std::byte>> pieces) {
  Hasher hasher;
  for (const std::span<const std::byte> piece : pieces) hasher.Add(piece);
  return hasher.hash();
}

// A value and its checksum, as the file stores them.
template <class T>
struct Checked {
  explicit Checked(const T& contents = {})
      : value(contents), checksum(Checksum({BytesOf(value)})) {}

  bool IsIntact() const { return checksum == Checksum({BytesOf(value)}); }
  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(this, 1)); }

  T value;
  uint64_t checksum;
};

static_assert(sizeof(Checked<LogHead>) == LogHead{}.end && sizeof(Checked<RecordHeader>) == 64);

absl::Status Damaged(uint64_t offset) {
  return absl::DataLossError(absl::StrCat("it is damaged or cut short at byte ", offset,
                                          "; restore the state folder from a backup"));
}

absl::Status WriteError() {
  if (errno == EFBIG) return absl::ResourceExhaustedError("cannot write it: File too large");
  return absl::ErrnoToStatus(errno, "cannot write it");
}

// One occurrence of an id in a log.
struct Mention {
  int64_t id;
  uint64_t order : 62;
  uint64_t erase : 1;
  uint64_t absent : 1;
};

// Gathers single rows into records.
class RecordBuffer {
 public:
  RecordBuffer(const LogFile& out, LogHead& head) : out_(out), head_(head) {}

  // The record is written at the next Flush, even if it stays empty.
  LogRecord& Of(RecordInfo info, uint32_t table) {
    info.table = table;
    return records_.try_emplace(table, LogRecord{.info = info}).first->second;
  }

  absl::Status Add(const RecordInfo& info, uint32_t table, int64_t id, bool absent,
                   std::span<const std::byte> row, const std::string* text = nullptr) {
    LogRecord& record = Of(info, table);
    if (text != nullptr) {
      AppendKeyText(record.key_text, *text);
      bytes_ += text->size();
    }
    record.ids.push_back(id);
    record.absent.push_back(absent ? 1 : 0);
    record.rows.insert(record.rows.end(), row.begin(), row.end());
    bytes_ += sizeof id + row.size();
    return bytes_ < kRecordBytes / 4 ? absl::OkStatus() : Flush();
  }

  absl::Status Flush() {
    for (const auto& [table, record] : records_) EMBAG_RETURN_IF_ERROR(out_.Append(record, head_));
    records_.clear();
    bytes_ = 0;
    return absl::OkStatus();
  }

 private:
  const LogFile& out_;
  LogHead& head_;
  std::map<uint32_t, LogRecord> records_;
  uint64_t bytes_ = 0;
};

}  // namespace

uint64_t RecordBytes(uint64_t ids, uint64_t row_bytes) {
  return sizeof(Checked<RecordHeader>) + ids * (sizeof(int64_t) + 1 + row_bytes);
}

absl::StatusOr<LogFile> LogFile::Open(const std::filesystem::path& path, Mode mode) {
  const int flags = mode == Mode::kRead ? O_RDONLY : O_RDWR;
  const int create = mode == Mode::kCreate ? O_CREAT | O_TRUNC : 0;
  const int descriptor = open(path.c_str(), flags | create | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot open it");
  return LogFile(descriptor);
}

LogFile::~LogFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::StatusOr<LogHead> LogFile::ReadHead() const {
  Checked<LogHead> stored;
  EMBAG_RETURN_IF_ERROR(ReadBytes(0, stored.bytes()));
  // A server may be writing it at this very moment.
  if (!stored.IsIntact()) EMBAG_RETURN_IF_ERROR(ReadBytes(0, stored.bytes()));
  if (!stored.IsIntact()) return Damaged(0);
  LogHead head = stored.value;
  const off_t size = lseek(descriptor_, 0, SEEK_END);
  if (std::cmp_less(size, head.end)) return Damaged(size);
  uint64_t offset = head.end;
  const auto extend = [&](const LogRecord& record) {
    if (record.info.from != head.position) return Damaged(offset);
    offset += record.bytes();
    if (record.info.last != 0)
      head = {offset, record.info.to, head.stale_bytes + offset - head.end};
    return absl::OkStatus();
  };
  const absl::Status tail = Read(head.end, size, 0, UINT64_MAX, extend, {});
  if (!absl::IsDataLoss(tail)) EMBAG_RETURN_IF_ERROR(tail);
  return head;
}

absl::Status LogFile::WriteHead(const LogHead& head) const {
  return WriteBytes(0, Checked(head).bytes());
}

absl::Status LogFile::Read(uint64_t begin, uint64_t end, uint64_t from, uint64_t to, Visitor visit,
                           const std::stop_token& stop) const {
  LogRecord record;
  Checked<RecordHeader> stored;
  const RecordHeader& header = stored.value;
  for (uint64_t offset = begin; offset < end; offset += header.bytes()) {
    if (stop.stop_requested()) return absl::CancelledError("reading was stopped");
    EMBAG_RETURN_IF_ERROR(ReadBytes(offset, stored.bytes()));
    if (!stored.IsIntact() || header.bytes() > end - offset) {
      return Damaged(offset);
    }
    if (header.info.to > to) break;
    if (header.info.to <= from) continue;
    record.info = header.info;
    record.ids.resize(header.ids);
    record.absent.resize(header.ids);
    record.rows.resize(header.ids * header.row_bytes);
    record.key_text.resize(header.key_text_bytes);
    const std::span text = std::as_writable_bytes(std::span(record.key_text));
    const std::span ids = std::as_writable_bytes(std::span(record.ids));
    const std::span absent = std::as_writable_bytes(std::span(record.absent));
    uint64_t at = offset + sizeof stored;
    for (const std::span<std::byte> piece : {ids, absent, std::span(record.rows), text}) {
      EMBAG_RETURN_IF_ERROR(ReadBytes(std::exchange(at, at + piece.size()), piece));
    }
    if (Checksum({ids, absent, record.rows, text}) != header.body_checksum) return Damaged(offset);
    EMBAG_RETURN_IF_ERROR(visit(record));
  }
  return absl::OkStatus();
}

absl::Status LogFile::Append(const RecordInfo& info, std::span<const int64_t> ids,
                             std::span<const uint8_t> absent, std::span<const std::byte> rows,
                             std::string_view key_text, LogHead& head) const {
  const uint64_t row_bytes = ids.empty() ? 0 : rows.size() / ids.size();
  const uint64_t most_ids = std::max<uint64_t>(kRecordBytes / (sizeof(int64_t) + row_bytes), 1);
  for (uint64_t first = 0; first == 0 || first < ids.size(); first += most_ids) {
    const uint64_t count = std::min<uint64_t>(most_ids, ids.size() - first);
    const bool is_last = first + count >= ids.size();
    const std::span text(key_text.data(), is_last ? key_text.size() : 0);
    const auto body = {std::as_bytes(ids.subspan(first, count)),
                       std::as_bytes(absent.subspan(first, count)),
                       rows.subspan(first * row_bytes, count * row_bytes), std::as_bytes(text)};
    RecordHeader header{info, static_cast<uint32_t>(count), static_cast<uint32_t>(text.size()),
                        row_bytes, Checksum(body)};
    if (!is_last) header.info.last = 0;
    EMBAG_RETURN_IF_ERROR(WriteBytes(head.end, Checked(header).bytes()));
    head.end += RecordBytes(0, 0);
    for (const std::span<const std::byte> piece : body) {
      EMBAG_RETURN_IF_ERROR(WriteBytes(head.end, piece));
      head.end += piece.size();
    }
  }
  head.position = info.to;
  return absl::OkStatus();
}

absl::Status LogFile::Truncate(uint64_t end) const {
  if (std::cmp_equal(lseek(descriptor_, 0, SEEK_END), end)) return absl::OkStatus();
  return ftruncate(descriptor_, static_cast<off_t>(end)) == 0 ? Sync() : WriteError();
}

absl::Status LogFile::Sync() const {
  return fdatasync(descriptor_) == 0 ? absl::OkStatus() : WriteError();
}

absl::Status LogFile::ReadBytes(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read it");
    if (count == 0) return Damaged(offset);
    offset += count;
    out = out.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status LogFile::WriteBytes(uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return WriteError();
    offset += count;
    bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status MergeRecords(const LogFile& in, uint64_t end, uint64_t from, uint64_t to,
                          RowFilter is_purged, const LogFile& out, LogHead& out_head,
                          const std::stop_token& stop) {
  struct TableMentions {
    std::vector<Mention> mentions;
    bool had_erase = false;
    absl::flat_hash_map<int64_t, std::string> texts;  // The last mention of a key may lack it.
  };
  std::map<uint32_t, TableMentions> tables;
  std::optional<RecordInfo> merged;
  uint64_t order = 0;
  const auto list = [&](const LogRecord& record) {
    const RecordInfo& info = record.info;
    merged = {merged ? merged->from : info.from, info.to, info.microseconds, info.table};
    TableMentions& table = tables[info.table];
    table.had_erase |= info.erase != 0;
    ForEachKeyText(record.key_text,
                   [&](int64_t key, std::string_view text) { table.texts.try_emplace(key, text); });
    for (size_t i = 0; i < record.ids.size(); ++i) {
      table.mentions.push_back({record.ids[i], order++, info.erase != 0, record.absent[i] != 0});
    }
    return absl::OkStatus();
  };
  EMBAG_RETURN_IF_ERROR(in.Read(LogHead{}.end, end, from, to, list, stop));
  if (!merged) return absl::OkStatus();

  RecordBuffer buffer(out, out_head);
  std::vector<bool> is_final(order);
  std::vector<bool> was_absent(order);
  merged->erase = 1;
  for (auto& [table, listed] : tables) {
    // Even an erase that leaves nothing puts a keyed table in the order of its keys.
    if (listed.had_erase) buffer.Of(*merged, table);
    std::vector<Mention> mentions = std::move(listed.mentions);
    std::ranges::sort(mentions, {}, [](const Mention& mention) {
      return std::pair<int64_t, uint64_t>(mention.id, mention.order);
    });
    for (size_t first = 0, last = 0; first < mentions.size(); first = ++last) {
      while (last + 1 < mentions.size() && mentions[last + 1].id == mentions[first].id) ++last;
      const bool absent = mentions[first].absent != 0;
      is_final[mentions[last].order] = mentions[last].erase == 0;
      was_absent[mentions[last].order] = absent;
      if (mentions[last].erase == 0 || absent) continue;
      EMBAG_RETURN_IF_ERROR(buffer.Add(*merged, table, mentions[last].id, false, {}));
    }
  }
  EMBAG_RETURN_IF_ERROR(buffer.Flush());

  merged->erase = 0;
  order = 0;
  const auto copy = [&](const LogRecord& record) -> absl::Status {
    for (size_t i = 0; i < record.ids.size(); ++i, ++order) {
      if (!is_final[order] || is_purged(record.info.table, record.ids[i])) continue;
      const auto& texts = tables[record.info.table].texts;
      const auto text = texts.find(record.ids[i]);
      EMBAG_RETURN_IF_ERROR(buffer.Add(*merged, record.info.table, record.ids[i], was_absent[order],
                                       record.Row(i),
                                       text == texts.end() ? nullptr : &text->second));
    }
    return absl::OkStatus();
  };
  EMBAG_RETURN_IF_ERROR(in.Read(LogHead{}.end, end, from, to, copy, stop));
  EMBAG_RETURN_IF_ERROR(buffer.Flush());
  merged->last = 1;
  return out.Append({.info = *merged}, out_head);
}

}  // namespace embag
