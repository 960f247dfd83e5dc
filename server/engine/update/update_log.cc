#include "server/engine/update/update_log.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <new>
#include <random>
#include <set>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/annotate.h"
#include "common/base/list_folder.h"
#include "common/base/quote.h"
#include "common/base/staged_file.h"
#include "embag/kernels/status_macros.h"
#include "nlohmann/json.hpp"
#include "server/engine/load/fingerprint.h"

namespace embag {

// NOLINTNEXTLINE(misc-use-internal-linkage): the library finds them in the type's namespace.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LogMember, version, fingerprint, start, retired_seconds)

namespace {

namespace fs = std::filesystem;
using Mode = LogFile::Mode;

constexpr const char* kLogName = "log";
constexpr const char* kMembersName = "versions.json";
constexpr const char* kPinPrefix = "fold-";
constexpr auto kPinLifetime = std::chrono::days(7);
// A smaller log replays in milliseconds, and is not worth the syncs of a rewrite.
constexpr uint64_t kLeastCompactedBytes = 1 << 20;
constexpr uint64_t kReplayedBytesAtOnce = 4 << 20;

std::string NewLogId() {
  std::random_device random;
  return HashToString(uint64_t{random()} << 32 | random());
}

// Finds the rows of `erasures` by a table's place in `tables`.
auto FilterOf(const Erasures& erasures, const std::vector<std::string>& tables) {
  std::vector<std::span<const int64_t>> lists(tables.size());
  for (size_t i = 0; i < tables.size(); ++i) {
    if (const auto found = erasures.find(tables[i]); found != erasures.end())
      lists[i] = found->second;
  }
  return [lists = std::move(lists)](uint32_t table, int64_t id) {
    return table < lists.size() && std::ranges::binary_search(lists[table], id);
  };
}

// The positions at which folds have read the log. Removes the pins that have expired.
absl::StatusOr<std::set<uint64_t>> ReadPins(const fs::path& folder) {
  EMBAG_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(folder));
  std::set<uint64_t> pins;
  for (const std::string& name : names) {
    absl::string_view number = name;
    uint64_t position = 0;
    if (!absl::ConsumePrefix(&number, kPinPrefix) || !absl::SimpleAtoi(number, &position)) continue;
    std::error_code error;
    const fs::file_time_type made = fs::last_write_time(folder / name, error);
    if (!error && made < fs::file_time_type::clock::now() - kPinLifetime) {
      fs::remove(folder / name, error);
    } else {
      pins.insert(position);
    }
  }
  return pins;
}

std::set<uint64_t> StartsOf(const std::vector<LogMember>& members) {
  std::set<uint64_t> starts;
  for (const LogMember& member : members) starts.insert(member.start);
  return starts;
}

fs::path PinPath(const fs::path& folder, uint64_t position) {
  return folder / absl::StrCat(kPinPrefix, position);
}

// Keeps a fold from pinning a position while the server replaces the file. It is best effort: if
// the pin comes too late, the folded version is refused.
auto LockPins(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor >= 0) flock(descriptor, LOCK_EX);
  return absl::Cleanup([descriptor] {
    if (descriptor >= 0) close(descriptor);
  });
}

absl::StatusOr<TableChange> ToChange(const Model& model, LogRecord& record) {
  const auto foreign = [] { return absl::DataLossError("it holds rows of another model"); };
  if (record.info.table >= model.tables().size()) return foreign();
  const TableSchema& table = model.tables()[record.info.table];
  const bool erase = record.info.erase != 0;
  const auto is_row = [&](int64_t id) { return id >= 0 && id < table.rows(); };
  if (table.is_scalar() ||
      record.rows.size() != (erase ? 0 : record.ids.size() * table.layout.row_bytes()) ||
      (!table.keyed && !std::ranges::all_of(record.ids, is_row))) {
    return foreign();
  }
  return TableChange{&table, std::move(record.ids), std::move(record.rows), erase,
                     std::move(record.key_text)};
}

// For each id, whether a keyed table lacks it now.
std::vector<uint8_t> FindAbsent(const Model& model, const TableChange& change) {
  std::vector<uint8_t> absent(change.ids.size());
  if (!change.table->keyed) return absent;
  const std::shared_ptr<const Snapshot> snapshot = model.Read();
  std::array<RowAddress, 1024> block;
  for (size_t first = 0; first < absent.size(); first += block.size()) {
    const std::span rows(block.data(), std::min(block.size(), absent.size() - first));
    snapshot->table(*change.table)
        .FindRows(std::span(change.ids).subspan(first, rows.size()), rows);
    for (size_t i = 0; i < rows.size(); ++i) absent[first + i] = rows[i] == &kNoRow ? 1 : 0;
  }
  return absent;
}

// Applies the records from `done` to `head`, and advances `done`. Revision 0 is at position
// `start`.
absl::Status ReplayRecords(const LogFile& file, const LogHead& head, uint64_t start, Model& model,
                           LogHead& done, const std::stop_token& stop) {
  const auto out_of_reach = [&] {
    return absl::FailedPreconditionError(
        absl::StrCat("it cannot tell which updates came after this version was folded, at update ",
                     start, "; fold again"));
  };
  std::vector<TableChange> changes;
  uint64_t bytes = 0;
  Revision revision;
  const uint64_t from = done.position;
  const HostMemory& memory = model.memory();
  const auto add = [&](LogRecord& record) -> absl::Status {
    const RecordInfo& info = record.info;
    if (info.from != done.position) return out_of_reach();
    if (info.last != 0) done.position = info.to;
    revision = {info.to - start, WallTime(std::chrono::microseconds(info.microseconds))};
    bytes += record.bytes();
    EMBAG_ASSIGN_OR_RETURN(changes.emplace_back(), ToChange(model, record));
    if (bytes < std::min<uint64_t>(kReplayedBytesAtOnce, memory.free_bytes() / 16))
      return absl::OkStatus();
    bytes = 0;
    return model.Apply(std::exchange(changes, {}), revision, {.is_replay = true});
  };
  EMBAG_RETURN_IF_ERROR(file.Read(done.end, head.end, from, UINT64_MAX, add, stop));
  if (done.position != head.position) return out_of_reach();
  done.end = head.end;
  return changes.empty() ? absl::OkStatus()
                         : model.Apply(std::move(changes), revision, {.is_replay = true});
}

}  // namespace

UpdateLog::UpdateLog(const fs::path& state_folder, std::string model_name, LogMember first)
    : folder_(state_folder / NewLogId()),
      model_name_(std::move(model_name)),
      head_(LogHead{}),
      members_{std::move(first)} {}

absl::StatusOr<std::shared_ptr<UpdateLog>> UpdateLog::Open(const fs::path& folder) {
  const std::string where = Quote(folder / kMembersName);
  std::ifstream stream(folder / kMembersName);
  if (!stream) return Annotate(where, absl::ErrnoToStatus(errno, "cannot open it"));
  std::shared_ptr<UpdateLog> log(new UpdateLog(folder));
  try {
    const nlohmann::json json = nlohmann::json::parse(stream);
    json.at("model").get_to(log->model_name_);
    json.at("versions").get_to(log->members_);
    if (json.contains("tables")) json.at("tables").get_to(log->tables_);
  } catch (const std::exception& error) {
    return absl::DataLossError(absl::StrCat(where, ": it is damaged: ", Quote(error.what())));
  }
  log->stored_ = true;
  return log;
}

bool UpdateLog::IsId(const std::string& name) {
  return name.size() == 16 && std::ranges::all_of(name, absl::ascii_isxdigit);
}

std::vector<LogMember> UpdateLog::members() const {
  const std::lock_guard lock(mutex_);
  return members_;
}

absl::StatusOr<uint64_t> UpdateLog::Position() {
  const std::lock_guard lock(mutex_);
  EMBAG_ASSIGN_OR_RETURN(const LogHead head, HeadLocked());
  return head.position;
}

bool UpdateLog::IsStored() const {
  const std::lock_guard lock(mutex_);
  return stored_;
}

absl::StatusOr<LogHead> UpdateLog::HeadLocked() {
  if (head_) return *head_;
  const absl::StatusOr<LogFile> file = LogFile::Open(folder_ / kLogName, Mode::kRead);
  const absl::StatusOr<LogHead> head = file.ok() ? file->ReadHead() : file.status();
  if (!head.ok()) return Named(head.status());
  SetHeadLocked(*head);
  return *head;
}

void UpdateLog::SetHeadLocked(const LogHead& head) {
  head_ = head;
  if (head.end > kLeastCompactedBytes && head.stale_bytes > head.end / 2) wants_compaction_ = true;
}

absl::Status UpdateLog::WriteMembers(const fs::path& folder,
                                     const std::vector<LogMember>& members) const {
  const nlohmann::json json = {{"model", model_name_}, {"tables", tables_}, {"versions", members}};
  return WriteFile(folder / kMembersName, json.dump(2) + "\n", {{folder / kLogName}});
}

absl::Status UpdateLog::SetMembersLocked(std::vector<LogMember> members) {
  if (stored_) EMBAG_RETURN_IF_ERROR(WriteMembers(folder_, members));
  members_ = std::move(members);
  return absl::OkStatus();
}

absl::Status UpdateLog::Store(const std::function<absl::Status(const LogFile&, LogHead&)>& fill) {
  const fs::path staged = folder_.parent_path() / ("." + id());
  LogHead head;
  const auto store = [&]() -> absl::Status {
    if (mkdir(staged.c_str(), S_IRWXU) != 0) return absl::ErrnoToStatus(errno, "cannot create it");
    EMBAG_ASSIGN_OR_RETURN(const LogFile file, LogFile::Open(staged / kLogName, Mode::kCreate));
    if (fill) EMBAG_RETURN_IF_ERROR(fill(file, head));
    EMBAG_RETURN_IF_ERROR(file.WriteHead(head));
    EMBAG_RETURN_IF_ERROR(file.Sync());
    EMBAG_RETURN_IF_ERROR(WriteMembers(staged, members_));
    if (rename(staged.c_str(), folder_.c_str()) != 0) {
      return absl::ErrnoToStatus(errno, "cannot create it");
    }
    return SyncFolder(folder_.parent_path());
  };
  if (const absl::Status status = store(); !status.ok()) {
    std::error_code error;
    for (const fs::path& path : {staged, folder_}) fs::remove_all(path, error);
    return Named(status);
  }
  stored_ = true;
  head_ = head;
  return absl::OkStatus();
}

absl::Status UpdateLog::Attach(const std::shared_ptr<Model>& model, uint64_t start, Guard guard,
                               const std::stop_token& stop) {
  const std::lock_guard layout(layout_mutex_);
  std::unique_lock lock(mutex_);
  LogHead done{.position = start};
  // Updates go on during the first rounds, and wait only for the last and shortest.
  for (int rounds_left = 3; stored_ && rounds_left >= 0; --rounds_left) {
    EMBAG_ASSIGN_OR_RETURN(const LogHead head, HeadLocked());
    if (rounds_left > 0) lock.unlock();
    const absl::StatusOr<LogFile> file = LogFile::Open(folder_ / kLogName, Mode::kRead);
    EMBAG_RETURN_IF_ERROR(
        Named(file.ok() ? ReplayRecords(*file, head, start, *model, done, stop) : file.status()));
    if (rounds_left > 0) lock.lock();
  }
  if (tables_.empty()) {
    for (const TableSchema& table : model->tables()) tables_.push_back(table.name);
    SetMembersLocked(members_).IgnoreError();  // A full disk must not stop a restart.
  }
  const auto is_model = [&](const LogMember& member) { return member.Is(*model); };
  if (std::ranges::none_of(members_, is_model)) {
    std::vector<LogMember> members = members_;
    members.push_back({model->version(), model->fingerprint(), start});
    EMBAG_RETURN_IF_ERROR(SetMembersLocked(std::move(members)));
    std::error_code error;
    fs::remove(PinPath(folder_, start), error);  // The member keeps that position from now on.
  }
  followers_.push_back({model, start, std::move(guard)});
  return absl::OkStatus();
}

void UpdateLog::Detach(const Model& model) {
  const std::lock_guard lock(mutex_);
  std::erase_if(followers_, [&](const Follower& each) { return each.model.get() == &model; });
}

std::shared_ptr<Model> UpdateLog::FindSubstitute(uint64_t version) const {
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(members_, version, &LogMember::version) == 0) return nullptr;
  for (const Follower& follower : followers_) {
    if (follower.model->version() != version) return follower.model;
  }
  return nullptr;
}

absl::StatusOr<uint64_t> UpdateLog::Replay(Model& model, uint64_t start,
                                           const std::stop_token& stop) const {
  LogHead done{.position = start};
  const auto replay = [&]() -> absl::Status {
    auto pins_lock = LockPins(folder_);
    EMBAG_ASSIGN_OR_RETURN(const LogFile file, LogFile::Open(folder_ / kLogName, Mode::kRead));
    EMBAG_ASSIGN_OR_RETURN(const LogHead head, file.ReadHead());
    // A read-only copy of the folder cannot take a pin, and needs none.
    LogFile::Open(PinPath(folder_, head.position), Mode::kCreate).IgnoreError();
    std::move(pins_lock).Invoke();
    return ReplayRecords(file, head, start, model, done, stop);
  };
  EMBAG_RETURN_IF_ERROR(Named(replay()));
  return done.position;
}

absl::StatusOr<uint64_t> UpdateLog::Update(const Model& model, uint64_t version,
                                           UpdateRequest request) {
  const std::lock_guard lock(mutex_);
  const auto member = std::find_if(members_.rbegin(), members_.rend(), [&](const LogMember& each) {
    return version == model.version() ? each.Is(model) : each.version == version;
  });
  if (member == members_.rend() || followers_.empty()) {
    return absl::UnavailableError(absl::StrCat("version ", version, " was just unloaded"));
  }
  absl::Status guarded;
  for (const Follower& follower : followers_) {
    // The newest copy decides.
    if (member->Is(*follower.model) ||
        (follower.model.get() == &model && version != model.version())) {
      guarded = follower.guard(id(), version);
    }
  }
  EMBAG_RETURN_IF_ERROR(guarded);
  EMBAG_ASSIGN_OR_RETURN(const LogHead head, HeadLocked());
  const uint64_t before = head.position - member->start;
  if (request.if_revision && *request.if_revision != before) {
    return absl::AbortedError(absl::StrCat("if_revision is ", *request.if_revision,
                                           ", but version ", version, " is at revision ", before));
  }
  EMBAG_RETURN_IF_ERROR(ApplyLocked(followers_, std::move(request.changes), request.keep_waiting,
                                    std::chrono::system_clock::now()));
  return before + 1;
}

// The calls nest, so that every follower reserves its memory before the log is written, and none
// changes before that.
absl::Status UpdateLog::ApplyLocked(std::span<const Follower> followers,
                                    std::vector<TableChange> changes,
                                    const std::function<absl::Status()>& keep_waiting,
                                    WallTime time) {
  Model& model = *followers.front().model;
  for (TableChange& change : changes) change.table = &model.tables()[change.table->index];
  const auto confirm = [&](std::span<const TableChange> same) {
    if (followers.size() > 1) {
      return ApplyLocked(followers.subspan(1), {same.begin(), same.end()}, keep_waiting, time);
    }
    // To a caller, a file's NOT_FOUND or PERMISSION_DENIED would mean something else.
    const absl::Status status = AppendLocked(model, same, time);
    return status.ok() || absl::IsResourceExhausted(status)
               ? status
               : absl::UnavailableError(status.message());
  };
  const Revision revision{head_->position + 1 - followers.front().start, time};
  return model.Apply(std::move(changes), revision, {confirm, keep_waiting});
}

absl::Status UpdateLog::AppendLocked(const Model& model, std::span<const TableChange> changes,
                                     WallTime time) {
  if (!stored_) EMBAG_RETURN_IF_ERROR(Store());
  // Opened each time, so that a folder that was removed fails the call.
  const absl::StatusOr<LogFile> file = LogFile::Open(folder_ / kLogName, Mode::kWrite);
  EMBAG_RETURN_IF_ERROR(Named(file.status()));
  LogHead head = *head_;
  RecordInfo info{head.position, head.position + 1,
                  time.time_since_epoch() / std::chrono::microseconds(1)};
  const auto append = [&]() -> absl::Status {
    EMBAG_RETURN_IF_ERROR(file->Truncate(head.end));
    for (const TableChange& change : changes) {
      info.table = change.table->index;
      info.erase = change.erase ? 1 : 0;
      info.last = &change == &changes.back() ? 1 : 0;
      EMBAG_RETURN_IF_ERROR(file->Append(info, change.ids, FindAbsent(model, change), change.rows,
                                         change.key_text, head));
      head.stale_bytes +=
          RecordBytes(change.ids.size(), change.table->layout.row_bytes()) + change.key_text.size();
    }
    return file->Sync();
  };
  if (const absl::Status status = append(); !status.ok()) {
    file->Truncate(head_->end).IgnoreError();  // The next update tries again.
    return Named(status);
  }
  file->WriteHead(head).IgnoreError();  // ReadHead finds the update without it.
  SetHeadLocked(head);
  return absl::OkStatus();
}

void UpdateLog::Purge(std::shared_ptr<const Erasures> erasures) {
  const std::lock_guard lock(mutex_);
  if (!stored_ || tables_.empty()) return;
  to_purge_ = std::move(erasures);
  wants_purge_ = true;
}

absl::StatusOr<bool> UpdateLog::HoldsRowOf(const Erasures& erasures,
                                           const std::stop_token& stop) const {
  const auto is_listed = FilterOf(erasures, tables_);
  bool holds = false;
  const auto look = [&](const LogRecord& record) {
    const auto is_erased = [&](int64_t id) {
      const auto lists = [&](const auto& table) {
        return std::ranges::binary_search(table.second, id);
      };
      return tables_.empty() ? std::ranges::any_of(erasures, lists)
                             : is_listed(record.info.table, id);
    };
    holds = holds || (record.info.erase == 0 && std::ranges::any_of(record.ids, is_erased));
    return absl::OkStatus();
  };
  const auto read = [&]() -> absl::Status {
    EMBAG_ASSIGN_OR_RETURN(const LogFile file, LogFile::Open(folder_ / kLogName, Mode::kRead));
    EMBAG_ASSIGN_OR_RETURN(const LogHead head, file.ReadHead());
    return file.Read(LogHead{}.end, head.end, 0, UINT64_MAX, look, stop);
  };
  EMBAG_RETURN_IF_ERROR(Named(read()));
  return holds;
}

absl::Status UpdateLog::Compact(const std::stop_token& stop) {
  const std::lock_guard layout(layout_mutex_);
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Erasures> purged = to_purge_;
  bool is_needed = stored_;
  lock.unlock();
  if (is_needed && purged != nullptr && !wants_compaction_) {
    EMBAG_ASSIGN_OR_RETURN(is_needed, HoldsRowOf(*purged, stop));
  }
  const fs::path staged = folder_ / ".log";
  const Erasures none;
  absl::StatusOr<bool> done = true;
  try {
    if (is_needed) done = Rewrite(staged, purged == nullptr ? none : *purged, stop);
  } catch (const std::bad_alloc&) {
    done = absl::ResourceExhaustedError("out of memory");
  }
  std::error_code error;
  fs::remove(staged, error);
  lock.lock();
  if (done.value_or(false) && to_purge_ == purged) to_purge_.reset();
  wants_purge_ = to_purge_ != nullptr;
  return Named(done.status());
}

absl::StatusOr<bool> UpdateLog::Rewrite(const fs::path& staged, const Erasures& purged,
                                        const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (!stored_) return true;
  EMBAG_ASSIGN_OR_RETURN(const LogHead merged, HeadLocked());
  EMBAG_ASSIGN_OR_RETURN(const std::set<uint64_t> pins, ReadPins(folder_));
  const std::set<uint64_t> starts = StartsOf(members_);
  std::set<uint64_t> bounds = pins;
  bounds.insert(starts.begin(), starts.end());
  bounds.insert(merged.position);
  lock.unlock();

  EMBAG_ASSIGN_OR_RETURN(const LogFile in, LogFile::Open(folder_ / kLogName, Mode::kRead));
  EMBAG_ASSIGN_OR_RETURN(const LogFile out, LogFile::Open(staged, Mode::kCreate));
  LogHead head;
  const auto is_purged = FilterOf(purged, tables_);
  for (uint64_t from = *bounds.begin(); const uint64_t to : bounds) {
    EMBAG_RETURN_IF_ERROR(
        MergeRecords(in, merged.end, std::exchange(from, to), to, is_purged, out, head, stop));
  }
  // Copy the updates that arrived meanwhile in two rounds: most without the lock, and the rest with
  // it.
  uint64_t copied = merged.end;
  const auto copy_until = [&](uint64_t end) {
    const auto copy = [&](const LogRecord& record) { return out.Append(record, head); };
    return in.Read(std::exchange(copied, end), end, 0, UINT64_MAX, copy, stop);
  };
  lock.lock();
  const uint64_t end = head_->end;
  lock.unlock();
  EMBAG_RETURN_IF_ERROR(copy_until(end));
  EMBAG_RETURN_IF_ERROR(out.Sync());

  const auto pins_lock = LockPins(folder_);
  EMBAG_ASSIGN_OR_RETURN(const std::set<uint64_t> pins_now, ReadPins(folder_));
  if (!std::ranges::includes(pins, pins_now)) return false;  // A fold has set a new pin. Try again.
  lock.lock();
  EMBAG_RETURN_IF_ERROR(copy_until(head_->end));
  head.position = head_->position;
  head.stale_bytes = head_->stale_bytes - merged.stale_bytes;
  EMBAG_RETURN_IF_ERROR(out.WriteHead(head));
  EMBAG_RETURN_IF_ERROR(out.Sync());
  if (rename(staged.c_str(), (folder_ / kLogName).c_str()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot replace it");
  }
  // If a version was forgotten meanwhile, another compaction must remove its updates.
  wants_compaction_ = !std::ranges::includes(StartsOf(members_), starts);
  SetHeadLocked(head);
  const absl::Status synced = SyncFolder(folder_);
  lock.unlock();  // Before the old file is closed, which frees its blocks.
  EMBAG_RETURN_IF_ERROR(synced);
  return true;
}

absl::Status UpdateLog::Sweep(absl::FunctionRef<bool(const LogMember&)> is_retired,
                              std::chrono::duration<double> keep,
                              absl::FunctionRef<void(const std::string&)> report) {
  const int64_t now = std::chrono::system_clock::now().time_since_epoch() / std::chrono::seconds(1);
  std::unique_lock lock(mutex_);
  std::vector<LogMember> kept;
  std::vector<std::string> lines;
  bool changed = false;
  for (LogMember member : members_) {
    const int64_t before = member.retired_seconds;
    const auto follows = [&](const Follower& each) { return member.Is(*each.model); };
    const bool retired =
        std::ranges::none_of(followers_, follows) && (!stored_ || is_retired(member));
    member.retired_seconds = !retired ? 0 : before == 0 ? now : before;
    const std::string updates =
        absl::StrCat("the updates of version ", member.version, " of model ", Quote(model_name_),
                     ", with the fingerprint ", member.fingerprint);
    // The time is rounded down, so a second is added unless nothing is to be kept.
    const auto age = std::chrono::seconds(std::max<int64_t>(now - member.retired_seconds - 1, 0));
    if (retired && (!stored_ || age >= keep)) {
      lines.push_back("forgot " + updates);
    } else {
      if (retired && before == 0) {
        lines.push_back(absl::StrCat("keeping ", updates,
                                     ", for --keep-updates-seconds; its files ",
                                     "are gone or replaced"));
      }
      changed |= member.retired_seconds != before;
      kept.push_back(std::move(member));
    }
  }
  const bool shrinks = kept.size() < members_.size();
  if (!changed && !shrinks) return absl::OkStatus();
  if (!stored_) return SetMembersLocked(std::move(kept));
  const fs::path removed = folder_.parent_path() / ("." + id());
  if (kept.empty()) {
    if (rename(folder_.c_str(), removed.c_str()) != 0) {
      return Named(absl::ErrnoToStatus(errno, "cannot remove it"));
    }
    stored_ = false;
  }
  EMBAG_RETURN_IF_ERROR(SetMembersLocked(std::move(kept)));
  if (shrinks) wants_compaction_ = stored_;
  lock.unlock();
  std::error_code error;
  fs::remove_all(removed, error);
  for (const std::string& line : lines) report(line);
  return absl::OkStatus();
}

absl::Status UpdateLog::Named(const absl::Status& status) const {
  return Annotate(Quote(folder_ / kLogName), status);
}

}  // namespace embag
