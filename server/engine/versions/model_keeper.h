#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/storage/model.h"
#include "server/engine/update/continuation.h"
#include "server/engine/versions/delta_folder.h"
#include "server/engine/versions/folder_scan.h"
#include "server/engine/versions/keep_options.h"
#include "server/engine/versions/load_budget.h"
#include "server/engine/versions/loaded_version.h"
#include "server/engine/versions/version_check.h"
#include "server/engine/versions/version_choice.h"

namespace embag {

// Keeps one model in a catalog in step with its path on disk. After any change there, it ends up
// serving what a restart would serve, or reports a failure. For one thread at a time.
class ModelKeeper {
 public:
  // `budget` and `catalog` must outlive it.
  ModelKeeper(ModelSource source, KeepOptions options, LoadBudget& budget, Catalog& catalog);

  const ModelSource& source() const { return source_; }

  // Loads the versions that are to be kept. If Start is not called, polls load them once their
  // files have settled. If no version loads, returns the error of the highest. If a version lacks a
  // delta file, it succeeds with nothing served, and later polls wait for that file.
  absl::Status Start();
  bool IsServing() const;

  // After Start, returns the version to fold. Fails if that version lacks a delta file. Also fails
  // if a higher version failed to load, unless that one is an earlier fold that lacks later
  // updates.
  absl::StatusOr<std::shared_ptr<const LoadedVersion>> VersionToFold() const;

  // A command calls this in place of Start. It loads `path` as if it were version `number` and the
  // file `current` named it. With `is_accepted`, it loads it as if it had the file `accepted`.
  absl::StatusOr<std::shared_ptr<const LoadedVersion>> LoadOnly(uint64_t number,
                                                                const std::filesystem::path& path,
                                                                bool is_accepted);

  // Scans the disk and never waits. One background thread loads and drops versions, and another
  // applies delta files. Failures appear in the catalog, and are retried later.
  void Poll();
  // Between polls: starts on the delta files that DeltaEvents has seen arrive.
  void ApplyArrivals();

  // While `obstacle` is an error, it is shown as a failure, and no version is loaded or dropped.
  void SetObstacle(absl::Status obstacle);

  // Takes the model out of the catalog. Polls then free it, once the calls that use it have ended.
  void Retire();
  bool HasRetired() const;

 private:
  // A version that is loaded, or is high enough to be wanted.
  struct Folder {
    VersionFiles files;
    absl::StatusOr<VersionStamp> stamp = absl::UnknownError("it has not been looked at");
    uint64_t deltas_stamp = 0;  // Of the folder deltas/ itself.
    int unsettled_polls = 0;    // Consecutive polls at which the stamp had changed.
    std::optional<LoadFailure> failure;
    int polls_until_retry = 0;
    bool failed_check = false;  // If so, it is checked again when a lower version loads.
    // For a folded file: its origin, the origin's delta files, and why they hold it back, if they
    // do.
    std::optional<Continuation> continues;
    std::unique_ptr<DeltaFolder> continued_deltas;
    std::optional<LoadFailure> held_back;
    // The version has updates but cannot be served with them. No lower version may serve in its
    // place.
    bool strands_updates = false;
    // It is a fold, and the state folder cannot supply the updates since.
    bool lacks_updates = false;
  };
  using Versions = std::map<uint64_t, std::shared_ptr<LoadedVersion>>;

  Versions Served() const;
  void Scan();
  void ScanFolder(uint64_t number, const std::filesystem::path& path, Folder& folder);
  void CheckContinuation(uint64_t number, Folder& folder);
  VersionStates States() const;
  void Pin(VersionStates& states) const;
  uint64_t WantedCurrent(const VersionStates& states) const;
  void Reconcile();
  bool TryToLoad(uint64_t number);
  absl::Status Load(uint64_t number, Folder& folder, bool is_accepted = false);
  void Swap(std::shared_ptr<LoadedVersion> added);
  void Free(Versions& versions);
  void ApplyUpdates(const std::vector<std::weak_ptr<LoadedVersion>>& due, uint64_t trusted);
  bool IsSweepDue() const;
  void SweepUpdates();
  std::vector<LoadFailure> VersionFailures() const;
  void ReportVersionFailures();
  void PublishLocked();

  const ModelSource source_;
  const std::stop_token server_stop_;
  std::stop_source stop_;  // Stopped with the server, or when the model is retired.
  const std::stop_callback<std::function<void()>> pass_stop_on_;
  KeepOptions options_;
  LoadBudget& budget_;
  Catalog& catalog_;

  // These belong to `reconciling_` while it runs.
  bool started_ = true;          // Except during Start.
  bool is_for_command_ = false;  // Set by LoadOnly.
  VersionList list_;
  absl::Status scanned_;
  uint64_t named_ = 0;    // The version that the file `current` names, or 0.
  uint64_t current_ = 0;  // A change also takes `mutex_`.
  // On a shard, the previous current version. It stays loaded while other shards catch up.
  uint64_t lingering_ = 0;
  std::chrono::steady_clock::time_point lingers_until_;
  std::chrono::steady_clock::duration last_load_time_{};
  VersionChecker checker_;
  std::map<uint64_t, Folder> folders_;
  std::map<uint64_t, std::string> fingerprints_;  // Of the versions on disk that were ever loaded.
  std::chrono::steady_clock::time_point last_sweep_;

  mutable std::mutex mutex_;  // Guards the next six.
  absl::Status obstacle_;
  bool is_retired_ = false;
  Versions served_;
  bool served_changed_ = false;
  std::vector<LoadFailure> version_failures_;
  std::vector<LoadFailure> published_failures_;

  std::future<void> reconciling_;  // Destruction waits for both.
  std::future<void> applying_;
};

}  // namespace embag
