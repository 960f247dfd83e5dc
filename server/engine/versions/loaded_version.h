#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/engine/storage/model.h"
#include "server/engine/update/continuation.h"
#include "server/engine/update/erasures.h"
#include "server/engine/versions/delta_events.h"
#include "server/engine/versions/delta_folder.h"
#include "server/engine/versions/erased_folders.h"
#include "server/engine/versions/folder_scan.h"
#include "server/engine/versions/keep_options.h"

namespace embag {

// A loaded version. It keeps up with its erasures, and with its updates from delta files or from
// the state folder. Its const functions are thread-safe, and the others are for one thread at a
// time.
class LoadedVersion {
 public:
  struct LoadRequest {
    const Model* predecessor = nullptr;  // As in LoadOptions.
    int versions_at_once = 1;            // Likewise.
    // Called with the model before any update is applied. An error ends the load.
    std::function<absl::Status(const Model&)> check;
    std::function<bool(uint64_t)> may_have_been;  // As in StateFolder::CheckNumber.
    int threads = 1;
    bool has_versions = false;
    bool accept_holes = false;  // Only warn of a file with holes, which may be half written.
    // The loaded copy of this version, if any. The new copy applies at least as many delta files.
    const LoadedVersion* replaced = nullptr;
  };

  // `options` must outlive it.
  LoadedVersion(ModelSource source, const KeepOptions& options);
  ~LoadedVersion();

  // Loads the version with its updates. Fails if a delta file is missing or unreadable, since other
  // replicas may have applied it. A delta file that does not fit the model stops every replica at
  // the same revision, so the load succeeds. In both cases, `failures` names the file.
  absl::Status Load(const LoadRequest& request);

  const std::filesystem::path& path() const { return source_.path; }
  const std::shared_ptr<Model>& model() const { return model_; }
  // Set if it is a folded file.
  const std::optional<Continuation>& continues() const { return continues_; }
  // In a fold, the log and the position that it was read up to.
  const Continuation& log_position() const { return log_position_; }
  // In a fold, the model's files and the delta files.
  const std::vector<std::filesystem::path>& files_read() const { return files_read_; }
  // How many delta files it has applied.
  uint64_t deltas() const { return deltas_applied_; }
  // Whether loading again would give the same contents, if its files now have `stamp`.
  bool IsCurrent(const VersionStamp& stamp) const {
    return stamp.model_files == stamp_ && !delta_changed_ && !erasure_withdrawn_;
  }
  // After a Load that failed: whether the state folder was the cause.
  bool failed_on_state() const { return failed_on_state_; }
  bool has_erasures() const { return has_erasures_; }
  std::vector<LoadFailure> failures() const;

  // A quick check that returns whether ApplyDeltas has work.
  bool ScanDeltas();
  // Applies the files that have not changed between two scans, or have a number up to `trusted`,
  // in order and never past a gap or a failure.
  void ApplyDeltas(uint64_t trusted = 0);
  // Whether a finished delta file has been moved into place since the last call.
  bool TakeArrival() { return watch_ != nullptr && watch_->has_arrival.exchange(false); }

  // A quick check that returns whether ApplyErasures has work.
  bool ScanErasures();
  void ApplyErasures();

 private:
  absl::Status LoadFiles(const LoadRequest& request);
  absl::Status CheckTakesUpdates(const std::string& log, uint64_t version);
  bool HasContentsOf(const LoadedVersion& other) const {
    return model_->fingerprint() == other.model_->fingerprint();
  }
  absl::Status CheckDeltaOrder() const;
  absl::Status CheckDeltasAreNew(const LoadedVersion& replaced) const;
  absl::Status ApplyFirstDelta();
  absl::Status UnlessStopped() const;
  absl::Status ReadErased(Erasures& erasures) const;
  absl::Status Erase();
  void NoteFailures();

  const ModelSource source_;
  const KeepOptions& options_;
  VersionFiles files_;
  uint64_t stamp_ = 0;  // VersionStamp::model_files of what it holds.
  uint64_t inode_ = 0;  // Of its path.
  std::shared_ptr<Model> model_;
  std::optional<Continuation> continues_;
  Continuation log_position_;
  bool failed_on_state_ = false;
  bool is_loading_ = true;
  std::vector<std::filesystem::path> files_read_;

  ErasedFolders erased_;
  bool erasures_are_due_ = false;
  absl::Status erasure_failure_;
  int polls_until_erasure_retry_ = 0;
  std::atomic<bool> has_erasures_ = false;
  std::atomic<bool> erasure_withdrawn_ = false;  // Only a load brings those rows back.

  std::shared_ptr<DeltaEvents::Watch> watch_;
  DeltaFolder deltas_;
  absl::Status delta_failure_;  // Of the first file that waits.
  bool delta_is_misfit_ = false;
  int polls_until_retry_ = 0;
  std::atomic<uint64_t> deltas_applied_ = 0;
  // The stamp of the first applied delta file that does not name its base contents, or 0.
  std::atomic<uint64_t> first_unbound_delta_ = 0;
  std::atomic<bool> delta_changed_ = false;  // An applied delta file has changed.

  mutable std::mutex mutex_;  // Guards the rest.
  std::vector<LoadFailure> failures_;
};

}  // namespace embag
