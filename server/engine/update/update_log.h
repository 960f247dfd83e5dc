#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/engine/storage/model.h"
#include "server/engine/update/erasures.h"
#include "server/engine/update/log_file.h"

namespace embag {

// A version whose updates a log holds. Its revision is the log's position less `start`.
struct LogMember {
  bool Is(const Model& model) const {
    return version == model.version() && fingerprint == model.fingerprint();
  }

  uint64_t version = 0;
  std::string fingerprint;
  uint64_t start = 0;
  int64_t retired_seconds = 0;  // Since 1970, or 0 while the version is in use.
};

struct UpdateRequest {
  std::vector<TableChange> changes;
  std::optional<uint64_t> if_revision;
  std::function<absl::Status()> keep_waiting = absl::OkStatus;  // As in UpdateHooks.
};

// The updates of one version, and of the folded versions that continue it: one folder in the state
// folder. Each update goes to all of those versions that are loaded, so none is lost in a swap or
// a rollback between them. Thread-safe. Every error names the folder.
class UpdateLog {
 public:
  // Returns an error while a loaded version must refuse updates that name `version`.
  using Guard = std::function<absl::Status(const std::string& log_id, uint64_t version)>;

  // An empty log with a new id, which is written to `state_folder` at its first update.
  UpdateLog(const std::filesystem::path& state_folder, std::string model_name, LogMember first);
  static absl::StatusOr<std::shared_ptr<UpdateLog>> Open(const std::filesystem::path& folder);
  static bool IsId(const std::string& name);

  const std::filesystem::path& folder() const { return folder_; }
  std::string id() const { return folder_.filename(); }
  const std::string& model_name() const { return model_name_; }
  std::vector<LogMember> members() const;
  absl::StatusOr<uint64_t> Position();
  bool IsStored() const;

  // Writes the new log, with whatever `fill` appends. It appears whole or not at all.
  absl::Status Store(const std::function<absl::Status(const LogFile&, LogHead&)>& fill = nullptr);

  // Applies the updates after position `start` to a freshly loaded `model`, and all later ones
  // until Detach. FAILED_PRECONDITION if the log can no longer tell which updates those are.
  absl::Status Attach(const std::shared_ptr<Model>& model, uint64_t start, Guard guard,
                      const std::stop_token& stop);
  void Detach(const Model& model);
  // If `version` is a member, returns an attached model of another version. Otherwise null.
  std::shared_ptr<Model> FindSubstitute(uint64_t version) const;

  // For a fold, which runs beside the server. Applies the updates after `start` to `model`, and
  // returns the position reached. It pins that position: for a week, compaction does not merge
  // across it.
  absl::StatusOr<uint64_t> Replay(Model& model, uint64_t start, const std::stop_token& stop) const;

  // Makes the changes, which were checked against `model`, the next revision of the member
  // `version`, and returns it once it would survive a power cut. After an error nothing has
  // changed.
  absl::StatusOr<uint64_t> Update(const Model& model, uint64_t version, UpdateRequest request);

  // Compaction rewrites the log without the rows that later updates replaced. It blocks updates
  // only briefly.
  bool WantsCompaction() const { return wants_compaction_ || wants_purge_; }
  absl::Status Compact(const std::stop_token& stop);

  // Makes the next compaction omit these rows, if the log knows its tables' names. A log that was
  // converted from format 1 learns the names when its version is next loaded.
  void Purge(std::shared_ptr<const Erasures> erasures);
  // Whether the file has a row of `erasures`. If the tables' names are unknown, an id in any table
  // counts.
  absl::StatusOr<bool> HoldsRowOf(const Erasures& erasures, const std::stop_token& stop) const;

  // Notes which members are retired, and forgets those that have been retired for `keep`. Removes
  // the folder along with its last member. `report` gets a line for each of these events.
  absl::Status Sweep(absl::FunctionRef<bool(const LogMember&)> is_retired,
                     std::chrono::duration<double> keep,
                     absl::FunctionRef<void(const std::string&)> report);

 private:
  struct Follower {
    std::shared_ptr<Model> model;
    uint64_t start;
    Guard guard;
  };

  explicit UpdateLog(std::filesystem::path folder) : folder_(std::move(folder)) {}

  absl::StatusOr<LogHead> HeadLocked();
  void SetHeadLocked(const LogHead& head);
  absl::Status SetMembersLocked(std::vector<LogMember> members);
  absl::Status AppendLocked(const Model& model, std::span<const TableChange> changes,
                            WallTime time);
  absl::Status ApplyLocked(std::span<const Follower> followers, std::vector<TableChange> changes,
                           const std::function<absl::Status()>& keep_waiting, WallTime time);
  absl::Status WriteMembers(const std::filesystem::path& folder,
                            const std::vector<LogMember>& members) const;
  // Returns whether it has replaced the file.
  absl::StatusOr<bool> Rewrite(const std::filesystem::path& staged, const Erasures& purged,
                               const std::stop_token& stop);
  absl::Status Named(const absl::Status& status) const;

  const std::filesystem::path folder_;
  std::string model_name_;
  std::atomic<bool> wants_compaction_ = false;
  std::atomic<bool> wants_purge_ = false;

  std::mutex layout_mutex_;   // Held by whoever moves records, or needs them to stay. Taken first.
  mutable std::mutex mutex_;  // Guards the rest. Held across an update's write to the disk.
  bool stored_ = false;
  std::optional<LogHead> head_;  // Read when it is first needed.
  std::vector<LogMember> members_;
  std::vector<std::string> tables_;  // Their names. A change also takes `layout_mutex_`.
  std::shared_ptr<const Erasures> to_purge_;
  std::vector<Follower> followers_;
};

}  // namespace embag
