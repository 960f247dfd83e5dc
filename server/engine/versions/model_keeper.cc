#include "server/engine/versions/model_keeper.h"

#include <sys/resource.h>

#include <algorithm>
#include <set>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/storage/disk/disk.h"
#include "server/engine/storage/gpu/gpu.h"
#include "server/engine/update/state_folder.h"
#include "server/engine/versions/disk_tier.h"

namespace embag {
namespace {

// The niceness of a loading thread and of the threads that it starts. On a core that is busy with
// calls, loading gets a quarter of the time. With half, calls queue up even at 50% load.
constexpr int kLoadingNiceness = 5;

void LogLoaded(const LoadedVersion& version, std::chrono::duration<double> time,
               const KeepOptions& options) {
  const Model& model = *version.model();
  int64_t bytes = 0;
  int64_t gpu_bytes = 0;
  int64_t gpu_tables = 0;
  int64_t cpu_tables = 0;
  for (const TableStatus& table : model.Status().tables) {
    bytes += table.resident_bytes;
    gpu_bytes += table.gpu_bytes;
    gpu_tables += table.device.starts_with("cuda") ? 1 : 0;
    cpu_tables += table.device == "cpu" ? 1 : 0;
  }
  options.inform(absl::StrFormat(
      "loaded model %s from %s: %d tables, %.1f MB, in %.2f s; version %d, revision %d",
      Quote(model.name()), Quote(version.path()), model.tables().size(), bytes / 1e6, time.count(),
      model.version(), model.revision().number));
  for (const std::string& line : DescribeDiskTables(model)) options.inform(line);
  if (options.load.gpu == nullptr) return;
  options.inform(absl::StrFormat("model %s has %d tables on %s, %.1f MB, and %d on the cpu",
                                 Quote(model.name()), gpu_tables, options.load.gpu->name(),
                                 gpu_bytes / 1e6, cpu_tables));
}

// An error about a file may quote an id or a key. `embag models` shows those, but the log must not.
std::string WithoutIds(std::string message) {
  for (const std::string_view lead : {"] is ", "have the key "}) {
    const size_t found = message.find(lead);
    if (found == std::string::npos) continue;
    const size_t start = found + lead.size();
    const size_t end = message.find_first_not_of("-0123456789", start);
    if (end != start) message.replace(start, end - start, "?");
  }
  return message;
}

// A folder that cannot be read may still have its files.
bool MayHaveFiles(const absl::StatusOr<VersionStamp>& stamp) {
  return !stamp.ok() || stamp->model_files != 0;
}

bool IsRunning(const std::future<void>& task) {
  return task.valid() && task.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

// If no thread can be started, the work runs on this one.
template <class Work>
void StartTask(std::future<void>& task, const Work& work) {
  try {
    task = std::async(std::launch::async, work);
  } catch (const std::system_error&) {
    work();
  }
}

}  // namespace

ModelKeeper::ModelKeeper(ModelSource source, KeepOptions options, LoadBudget& budget,
                         Catalog& catalog)
    : source_(std::move(source)),
      server_stop_(options.load.stop),
      pass_stop_on_(server_stop_, [this] { stop_.request_stop(); }),
      options_(std::move(options)),
      budget_(budget),
      catalog_(catalog),
      list_(source_.path),
      checker_(options_) {
  options_.load.stop = stop_.get_token();
}

absl::Status ModelKeeper::Start() {
  started_ = false;
  Scan();
  if (scanned_.ok()) Reconcile();
  started_ = true;
  if (source_.is_optional) ReportVersionFailures();
  EMBAG_RETURN_IF_ERROR(scanned_);
  const auto awaited = [](const auto& version) { return version.second.awaited; };
  if (IsServing() || (options_.state == nullptr && std::ranges::any_of(States(), awaited))) {
    ReportVersionFailures();
    return absl::OkStatus();
  }
  const std::vector<LoadFailure> failures = VersionFailures();
  if (!failures.empty()) return absl::FailedPreconditionError(failures.front().message);
  return absl::AbortedError(Quote(source_.path) + ": no version was loaded");
}

bool ModelKeeper::IsServing() const { return !Served().empty(); }

ModelKeeper::Versions ModelKeeper::Served() const {
  const std::lock_guard lock(mutex_);
  return served_;
}

absl::StatusOr<std::shared_ptr<const LoadedVersion>> ModelKeeper::VersionToFold() const {
  const Versions served = Served();
  // A running server may have applied more updates, and a fold with fewer would lose those rows.
  for (const LoadFailure& failure : VersionFailures()) {
    const auto folder = folders_.find(failure.version);
    if (folder == folders_.end() || folder->second.lacks_updates ||
        (folder->second.held_back && !served.contains(failure.version) &&
         !folder->second.strands_updates)) {
      continue;
    }
    return absl::FailedPreconditionError(failure.message);
  }
  if (served.empty()) return absl::CancelledError("no version was loaded");
  const std::shared_ptr<LoadedVersion>& version = served.at(current_);
  const std::vector<LoadFailure> failures = version->failures();
  if (!failures.empty()) return absl::FailedPreconditionError(failures.front().message);
  return version;
}

absl::StatusOr<std::shared_ptr<const LoadedVersion>> ModelKeeper::LoadOnly(
    uint64_t number, const std::filesystem::path& path, bool is_accepted) {
  EMBAG_RETURN_IF_ERROR(list_.Scan());
  started_ = false;
  is_for_command_ = true;
  named_ = number;
  Folder& folder = folders_[number] = {.files = VersionFiles(path)};
  EMBAG_ASSIGN_OR_RETURN(folder.stamp, folder.files.Stamp());
  EMBAG_RETURN_IF_ERROR(Load(number, folder, is_accepted));
  if (folder.held_back) return absl::FailedPreconditionError(folder.held_back->message);
  return Served().at(number);
}

void ModelKeeper::Poll() {
  if (stop_.stop_requested()) {
    if (!is_retired_ || IsRunning(reconciling_) || IsRunning(applying_) || !IsServing()) return;
    return StartTask(reconciling_, [this] {
      std::unique_lock lock(mutex_);
      Versions dropped = std::exchange(served_, {});
      lock.unlock();
      Free(dropped);
      if (options_.load.disk != nullptr) options_.load.disk->cache.Resize();
    });
  }
  if (!IsRunning(reconciling_)) {
    Scan();
    const VersionStates states = States();
    if (scanned_.ok() && (!ToTry(states, options_.keep_versions).empty() ||
                          !ToUnload(states, options_.keep_versions).empty() ||
                          WantedCurrent(states) != current_ || IsSweepDue())) {
      StartTask(reconciling_, [this] {
        setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kLoadingNiceness);
        Reconcile();
        ReportVersionFailures();
      });
    } else {
      ReportVersionFailures();
    }
  }
  if (IsRunning(applying_)) return;
  std::vector<std::weak_ptr<LoadedVersion>> due;
  for (const auto& [number, version] : Served()) {
    const bool has_erasures = version->ScanErasures();
    if (version->ScanDeltas() || has_erasures) due.push_back(version);
  }
  ApplyUpdates(due, /*trusted=*/0);
}

void ModelKeeper::ApplyArrivals() {
  if (IsRunning(applying_)) return;
  std::vector<std::weak_ptr<LoadedVersion>> due;
  for (const auto& [number, version] : Served()) {
    if (!version->TakeArrival()) continue;
    version->ScanDeltas();
    due.push_back(version);
  }
  if (!due.empty()) ApplyUpdates(due, /*trusted=*/UINT64_MAX);
}

void ModelKeeper::ApplyUpdates(const std::vector<std::weak_ptr<LoadedVersion>>& due,
                               uint64_t trusted) {
  const auto apply = [this, due, trusted] {
    for (const std::weak_ptr<LoadedVersion>& each : due) {
      if (const std::shared_ptr<LoadedVersion> version = each.lock()) version->ApplyErasures();
    }
    for (const std::weak_ptr<LoadedVersion>& each : due) {
      if (const std::shared_ptr<LoadedVersion> version = each.lock()) version->ApplyDeltas(trusted);
    }
    const std::lock_guard lock(mutex_);
    PublishLocked();
  };
  due.empty() ? apply() : StartTask(applying_, apply);
}

void ModelKeeper::SetObstacle(absl::Status obstacle) {
  const std::lock_guard lock(mutex_);
  obstacle_ = std::move(obstacle);
}

void ModelKeeper::Retire() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(is_retired_, true)) return;
  stop_.request_stop();
  catalog_.RemoveUnless([&](const std::string& name) { return name != source_.name; });
  options_.inform("removed model " + Quote(source_.name));
}

bool ModelKeeper::HasRetired() const {
  return is_retired_ && !IsRunning(reconciling_) && !IsRunning(applying_) && !IsServing();
}

// Folders below those that are kept are not looked into, so old ones cost nothing.
void ModelKeeper::Scan() {
  scanned_ = list_.Scan();
  if (const std::lock_guard lock(mutex_); source_.is_optional || started_)
    scanned_.Update(obstacle_);
  // After the listing, so that a version that was published after a promotion does not go live.
  const absl::StatusOr<uint64_t> named = list_.ReadCurrent();
  scanned_.Update(named.status());
  if (!scanned_.ok()) return;  // A failed scan does not show that anything was removed.
  named_ = *named;
  const Versions served = Served();
  std::map<uint64_t, Folder> earlier = std::exchange(folders_, {});
  const auto scan = [&](uint64_t number, const std::filesystem::path& path) -> const Folder& {
    folders_.insert(earlier.extract(number));
    ScanFolder(number, path, folders_[number]);
    return folders_[number];
  };
  if (list_.versions().contains(named_)) scan(named_, list_.versions().at(named_));
  const uint64_t pinned = named_ == 0 || served.contains(named_) ? named_ : current_;
  int kept = named_ == 0 ? 0 : 1;
  for (auto version = list_.versions().rbegin();
       version != list_.versions().rend() && kept < options_.keep_versions; ++version) {
    if (named_ != 0 && (version->first == named_ || version->first == pinned)) continue;
    const Folder& folder = scan(version->first, version->second);
    if (served.contains(version->first) && MayHaveFiles(folder.stamp)) ++kept;
  }
  for (const auto& [number, version] : served) {
    if (!folders_.contains(number)) scan(number, version->path());
    Folder& folder = folders_[number];
    if (!folder.stamp.ok() || !version->IsCurrent(*folder.stamp)) continue;
    folder.failure.reset();
    folder.continues = version->continues();
  }
  for (auto& [number, folder] : folders_) CheckContinuation(number, folder);
}

void ModelKeeper::ScanFolder(uint64_t number, const std::filesystem::path& path, Folder& folder) {
  if (folder.files.path() != path) folder = {.files = VersionFiles(path)};
  // A model that was moved into numbered folders has left its own.
  const bool listed = list_.versions().contains(number);
  const absl::StatusOr<VersionStamp> stamp = listed ? folder.files.Stamp() : VersionStamp{};
  const bool changed = stamp != std::exchange(folder.stamp, stamp);
  folder.unsettled_polls = changed && started_ ? folder.unsettled_polls + 1 : 0;
  folder.polls_until_retry = changed ? 0 : std::max(folder.polls_until_retry - 1, 0);
  if (changed) folder.continues.reset();
  if (!folder.failure || folder.failure->delta == 0) return;
  const uint64_t deltas_stamp = StampFile(path / "deltas");
  if (deltas_stamp != std::exchange(folder.deltas_stamp, deltas_stamp)) {
    folder.polls_until_retry = 0;
  }
}

// A folded version must not hide the delta files that its predecessor got after the fold.
void ModelKeeper::CheckContinuation(uint64_t number, Folder& folder) {
  folder.held_back.reset();
  if (!folder.continues) return folder.continued_deltas.reset();
  const Continuation& continues = *folder.continues;
  uint64_t newest = 0;
  const auto listed = list_.versions().find(continues.version);
  const auto known = fingerprints_.find(continues.version);
  const bool on_disk = continues.version != number && listed != list_.versions().end() &&
                       (known == fingerprints_.end() || known->second == continues.fingerprint);
  const uint64_t folded = continues.log.empty() ? continues.revision : 0;
  if (on_disk) {
    if (!folder.continued_deltas)
      folder.continued_deltas = std::make_unique<DeltaFolder>(listed->second, folded);
    folder.continued_deltas->Scan();
    const auto& waiting = folder.continued_deltas->waiting();
    if (!waiting.empty()) newest = waiting.rbegin()->first;
  }
  // With its files gone, only the copy in memory knows how far the predecessor had got.
  for (const auto& [loaded, version] : Served()) {
    const auto its = folders_.find(loaded);
    const bool gone =
        loaded == number || (its != folders_.end() && !MayHaveFiles(its->second.stamp));
    if (gone && version->model()->fingerprint() == continues.fingerprint &&
        continues.own_fingerprint != continues.fingerprint) {
      newest = std::max(newest, version->deltas());
    }
  }
  if (newest <= folded) return;
  folder.held_back = {
      .version = number,
      .message = absl::StrCat(
          Quote(folder.files.path()), ": it was folded from version ", continues.version,
          " and lacks its ",
          newest == folded + 1 ? "delta " : absl::StrCat("deltas ", folded + 1, " to "), newest,
          "; fold again if this version has no deltas of its own; otherwise remove those deltas "
          "from the old version, and publish them for this one")};
}

VersionStates ModelKeeper::States() const {
  const Versions served = Served();
  VersionStates states;
  for (const auto& [number, folder] : folders_) {
    const auto version = served.find(number);
    const bool loaded = version != served.end();
    const bool settled = folder.unsettled_polls == 0;
    const bool is_news =
        folder.stamp.ok() &&
        (!loaded || (MayHaveFiles(folder.stamp) && !version->second->IsCurrent(*folder.stamp)));
    states[number] = {
        .on_disk = MayHaveFiles(folder.stamp) || (loaded && !settled),
        .loaded = loaded,
        .worth_trying = is_news && settled && folder.polls_until_retry == 0 && !folder.held_back,
        .awaited =
            served.empty() && (folder.failure ? folder.failure->delta != 0 || folder.strands_updates
                                              : folder.held_back && folder.strands_updates)};
  }
  Pin(states);
  return states;
}

void ModelKeeper::Pin(VersionStates& states) const {
  if (named_ == 0) return;
  const bool is_loaded = states[named_].loaded;
  for (auto& [number, state] : states) {
    state.pinned = number == named_ || (number == current_ && !is_loaded);
    const bool is_replaced_now = number == current_ && !state.pinned;
    state.lingers = options_.load.shard &&
                    (is_replaced_now ||
                     (number == lingering_ && std::chrono::steady_clock::now() < lingers_until_));
  }
}

// The pinned version, or else the highest that stays loaded. 0 if there is none.
uint64_t ModelKeeper::WantedCurrent(const VersionStates& states) const {
  const std::vector<uint64_t> unwanted = ToUnload(states, options_.keep_versions);
  uint64_t highest = 0;
  for (const auto& [number, state] : states) {
    if (state.loaded && state.pinned) return number;
    if (state.loaded && std::ranges::count(unwanted, number) == 0) highest = number;
  }
  return highest;
}

void ModelKeeper::Reconcile() {
  Swap(nullptr);
  for (bool again = true; again && !options_.load.stop.stop_requested();) {
    const std::vector<uint64_t> wanted = ToTry(States(), options_.keep_versions);
    again = std::ranges::any_of(wanted, [&](uint64_t number) { return TryToLoad(number); });
  }
  if (options_.state != nullptr && !options_.folding) SweepUpdates();
  if (options_.load.disk == nullptr || !started_) return;
  for (const Versions served = Served(); const auto& [number, version] : served) {
    if (number == current_) MoveIntoMemory(*version->model(), list_.is_numbered(), options_);
  }
  options_.load.disk->cache.Resize();
}

// Returns whether the outcome bears on which other versions are wanted.
bool ModelKeeper::TryToLoad(uint64_t number) {
  if (options_.load.stop.stop_requested()) return true;
  Folder& folder = folders_.at(number);
  // An earlier load of this poll may have taken minutes.
  if (started_ && folder.files.Stamp() != folder.stamp) {
    folder.polls_until_retry = 1;
    return false;
  }
  folder.failure.reset();
  folder.strands_updates = false;
  const absl::Status status = Load(number, folder);
  folder.polls_until_retry = status.ok() ? 1 : kPollsBetweenTries;
  if (status.ok()) return true;
  if (!folder.failure)
    folder.failure = {.version = number, .message = std::string(status.message())};
  return folder.failure->delta != 0 || folder.strands_updates;
}

absl::Status ModelKeeper::Load(uint64_t number, Folder& folder, bool is_accepted) {
  const std::filesystem::path& path = folder.files.path();
  if (number == 0) return absl::InvalidArgumentError(Quote(path) + ": versions count from 1");
  Versions served = Served();
  const Model* current = served.empty() ? nullptr : served.at(current_)->model().get();
  const bool is_rollback = number < current_;
  VersionChecker::Subject subject{number, path, list_.versions()};
  if (const auto above = served.lower_bound(number); above != served.begin()) {
    subject.loaded_below = std::prev(above)->second->model().get();
  }
  const auto verdict = [&](absl::Status status) {
    folder.failed_check = !status.ok();
    return status;
  };
  if (!is_accepted) EMBAG_RETURN_IF_ERROR(verdict(checker_.CheckFiles(subject)));

  const LoadedVersion* replaced = served.contains(number) ? served[number].get() : nullptr;
  const bool is_only_choice =
      (is_rollback || (served.empty() && !(source_.is_optional && started_))) &&
      (number == named_ || number == list_.versions().begin()->first);
  std::error_code error;
  const bool has_accepted_file = exists(path / kAcceptedFile, error);
  const bool may_lack_tables = options_.allow_missing_tables || has_accepted_file;
  LoadedVersion::LoadRequest request{
      .predecessor = replaced == nullptr || may_lack_tables ? nullptr : replaced->model().get(),
      .versions_at_once = (list_.is_numbered() ? options_.keep_versions : 1) + 1,
      .check =
          [&](const Model& model) {
            if (is_accepted) return absl::OkStatus();
            return verdict(checker_.CheckLoaded(subject, folder.stamp->model_files, model));
          },
      // A higher number that has gone is a rollback, unless the path has no numbers at all.
      .may_have_been =
          [&](uint64_t other) {
            return !list_.versions().contains(other) && (other < number || !list_.is_numbered());
          },
      .has_versions = list_.is_numbered(),
      // If there is no other version to serve, a sparse file must not keep the model from loading.
      .accept_holes = is_accepted || has_accepted_file || (is_only_choice && !is_for_command_),
      .replaced = replaced};

  const auto start = std::chrono::steady_clock::now();
  auto version = std::make_shared<LoadedVersion>(ModelSource{source_.name, path, number}, options_);
  folder.deltas_stamp = StampFile(path / "deltas");
  const absl::Status status = budget_.Run(folder.stamp->model_bytes, [&](int threads) {
    request.threads = threads;
    return version->Load(request);
  });
  folder.lacks_updates = version->continues() && version->model() != nullptr &&
                         options_.state != nullptr && absl::IsFailedPrecondition(status);
  folder.strands_updates =
      status.ok() ? version->deltas() > 0 : version->failed_on_state() && !folder.lacks_updates;
  for (const LoadFailure& failure : version->failures()) {
    if (!status.ok() && failure.message == status.message()) folder.failure = failure;
  }
  EMBAG_RETURN_IF_ERROR(status);

  std::erase_if(fingerprints_,
                [&](const auto& each) { return !list_.versions().contains(each.first); });
  fingerprints_[number] = version->model()->fingerprint();
  folder.continues = version->continues();
  for (auto& [other, its] : folders_) CheckContinuation(other, its);
  // If the same contents are already served, reloading them loses no delta file.
  const bool serves_already = request.replaced != nullptr &&
                              request.replaced->model()->fingerprint() == fingerprints_[number];
  if (folder.held_back && !serves_already) return absl::OkStatus();
  if (current != nullptr) {
    const Model& before = replaced == nullptr ? *current : *replaced->model();
    version->model()->ShareUsageWith(before);
    WarmCache(*version->model(), before, options_.load.stop);
  }
  last_load_time_ = std::chrono::steady_clock::now() - start;
  LogLoaded(*version, last_load_time_, options_);
  for (auto& [other, its] : folders_) {
    if (other > number && its.failed_check) its.polls_until_retry = 0;
  }
  // The file `current` may have been written during the load, to keep this version from going live.
  if (!is_for_command_ && !served.empty()) named_ = list_.ReadCurrent().value_or(named_);
  served.clear();
  Swap(std::move(version));
  return absl::OkStatus();
}

// Adds `added`, which may be null, drops what is then unwanted, and settles which version is
// current, in one step for callers.
void ModelKeeper::Swap(std::shared_ptr<LoadedVersion> added) {
  VersionStates states = States();
  std::vector<uint64_t> unwanted;
  if (added != nullptr) {
    unwanted.push_back(added->model()->version());
    states[unwanted.back()] = {.on_disk = true, .loaded = true};
    Pin(states);
  }
  for (const uint64_t number : ToUnload(states, options_.keep_versions)) unwanted.push_back(number);
  const uint64_t current = WantedCurrent(states);
  if (unwanted.empty() && current == current_) return;
  if (current != current_ && current_ != 0) {
    lingering_ = current_;
    lingers_until_ = std::chrono::steady_clock::now() + options_.ShardLag() + last_load_time_;
    options_.inform(
        absl::StrCat("version ", current, " of model ", Quote(source_.name), " is current"));
  }

  Versions dropped;
  std::unique_lock lock(mutex_);
  for (const uint64_t number : unwanted) dropped.insert(served_.extract(number));
  if (added != nullptr) {
    const uint64_t number = unwanted.front();
    if (std::ranges::count(unwanted, number) == 1) served_[number] = std::move(added);
  }
  current_ = current;
  served_changed_ = true;
  PublishLocked();
  lock.unlock();
  Free(dropped);
}

// Frees the versions on this thread. Otherwise the last call to use one would have to unmap
// gigabytes. Waiting here also leaves the memory free for the next load.
void ModelKeeper::Free(Versions& versions) {
  for (auto& [number, version] : versions) {
    std::shared_ptr<Model> model = std::exchange(version, nullptr)->model();
    while (model.use_count() > 1 && !server_stop_.stop_requested()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    model.reset();
    options_.inform(absl::StrCat("dropped version ", number, " of model ", Quote(source_.name)));
  }
}

bool ModelKeeper::IsSweepDue() const {
  return options_.state != nullptr &&
         std::chrono::steady_clock::now() - last_sweep_ > options_.keep_updates / 100;
}

// A version that was rolled back may yet be published again, so it counts as retired only once a
// higher one serves.
void ModelKeeper::SweepUpdates() {
  last_sweep_ = std::chrono::steady_clock::now();
  const Versions served = Served();
  if (served.empty()) return;
  const auto is_retired = [&](const LogMember& member) {
    if (const auto same = served.find(member.version); same != served.end()) {
      return !member.Is(*same->second->model());
    }
    const auto listed = list_.versions().find(member.version);
    return member.version < served.rbegin()->first &&
           (listed == list_.versions().end() ||
            !MayHaveFiles(VersionFiles(listed->second).Stamp()));
  };
  options_.state->Sweep(source_.name, is_retired, options_.keep_updates, options_.inform);
}

// Those of the highest version come first.
std::vector<LoadFailure> ModelKeeper::VersionFailures() const {
  std::vector<LoadFailure> failures;
  const auto add = [&](uint64_t version, const auto& message) {
    failures.push_back({.version = version, .message = std::string(message)});
  };
  if (!scanned_.ok()) add(0, scanned_.message());
  const VersionStates states = States();
  if (named_ != 0 && !list_.versions().contains(named_)) {
    add(named_, absl::StrCat(Quote(source_.path / kCurrentFile), " names version ", named_,
                             ", which has no folder; publish it, or promote another"));
  }
  int kept = named_ == 0 ? 0 : 1;
  for (auto each = states.rbegin(); each != states.rend(); ++each) {
    const auto& [number, state] = *each;
    if (!folders_.contains(number) || (!state.pinned && kept >= options_.keep_versions)) continue;
    const Folder& folder = folders_.at(number);
    if (!folder.stamp.ok()) {
      add(number, folder.stamp.status().message());
    } else if (state.loaded && !state.on_disk) {
      add(number, "its files are gone, and no other version has loaded");
    } else if (folder.held_back) {
      failures.push_back(*folder.held_back);
    } else if (folder.failure && (state.on_disk || state.pinned || kept == 0)) {
      // Syncing can leave an old folder empty.
      failures.push_back(*folder.failure);
    } else if (folder.unsettled_polls > kPollsBetweenTries) {
      const Versions served = Served();
      if (!state.loaded || !served.at(number)->IsCurrent(*folder.stamp)) {
        add(number,
            Quote(folder.files.path()) + ": it is not loaded while a file in it keeps changing");
      }
    }
    if (state.loaded && state.on_disk && !state.pinned) ++kept;
  }
  for (const std::string& message : list_.passed_over()) add(0, message);
  return failures;
}

void ModelKeeper::ReportVersionFailures() {
  std::vector<LoadFailure> failures = VersionFailures();
  const std::lock_guard lock(mutex_);
  version_failures_ = std::move(failures);
  PublishLocked();
}

void ModelKeeper::PublishLocked() {
  if (is_retired_) return;
  ServedModel model{
      .failures = version_failures_, .current_version = current_, .failed_name = source_.name};
  for (const auto& [number, version] : served_) {
    model.versions.push_back(version->model());
    model.versioned = version->path() != source_.path;
    for (const LoadFailure& failure : version->failures()) model.failures.push_back(failure);
  }
  const bool holds_up_start = served_.empty() && !source_.is_optional;
  if (holds_up_start && !model.failures.empty()) catalog_.SetWaitingFor(model.failures[0].message);
  if (!std::exchange(served_changed_, false) && model.failures == published_failures_) return;
  std::set<std::pair<uint64_t, std::string_view>> told;
  for (const LoadFailure& failure : published_failures_)
    told.emplace(failure.version, failure.message);
  for (const LoadFailure& failure : model.failures) {
    if (told.contains({failure.version, failure.message})) continue;
    if (options_.load.stop.stop_requested() || is_for_command_) break;
    options_.load.warn(
        absl::StrCat(holds_up_start ? "not ready: " : "", "model ", Quote(source_.name),
                     failure.version == 0 ? "" : absl::StrCat(" version ", failure.version), ": ",
                     WithoutIds(failure.message)));
  }
  published_failures_ = model.failures;
  if (holds_up_start) return;
  if (!served_.empty() || !model.failures.empty()) return catalog_.Put(std::move(model));
  catalog_.RemoveUnless([&](const std::string& name) { return name != source_.name; });
}

}  // namespace embag
