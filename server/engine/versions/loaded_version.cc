#include "server/engine/versions/loaded_version.h"

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "common/formats/tensor_file.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/load/model_files.h"
#include "server/engine/storage/available_memory.h"
#include "server/engine/update/delta_file.h"
#include "server/engine/update/state_folder.h"
#include "server/engine/versions/disk_tier.h"
#include "server/engine/versions/version_choice.h"

namespace embag {
namespace {

enum class Holes : uint8_t { kRefuse, kRefuseIfNew, kWarn };

// A file that is created at its full size looks unchanged while its writer pauses, or writes
// through a mapping. Without checksums, the only signs of that are an open descriptor or a hole.
absl::Status CheckFinished(const TensorFile& file, Holes holes, const KeepOptions& options) {
  const auto has_checksum = [&](const StoredTensor& tensor) {
    return file.header().metadata.contains(tensor.name + ".xxh3");
  };
  if (std::ranges::all_of(file.header().tensors, has_checksum)) return absl::OkStatus();
  const std::string where = Quote(file.path());
  EMBAG_ASSIGN_OR_RETURN(const InputFile input, Annotate(where, InputFile::Open(file.path())));
  if (input.HasWriter()) {
    return absl::AbortedError(
        where + ": a program has it open for writing; wait until the program has closed it");
  }
  const bool is_old =
      file.stamp().modified() < std::chrono::system_clock::now() - std::chrono::minutes(10);
  if ((holes == Holes::kRefuseIfNew && is_old) || !input.HasHoles()) return absl::OkStatus();
  // If the file is too large for memory, let the load report that instead.
  const int shares = options.load.shard.value_or(Shard{}).count;
  if (options.load.disk == nullptr && input.size() / shares > FindAvailableMemory().bytes) {
    return absl::OkStatus();
  }
  const std::string message =
      where +
      ": parts of it were never written, so it may be unfinished; finish writing it, or if those "
      "zeros are intended, give it checksums with embag-export";
  if (holes != Holes::kWarn) return absl::DataLossError(message);
  options.load.warn(message);
  return absl::OkStatus();
}

bool NamesItsBase(const TensorFile& delta, const std::vector<TableChange>& changes) {
  const auto& metadata = delta.header().metadata;
  return metadata.contains("embag.fingerprint") ||
         std::ranges::all_of(changes, [&](const TableChange& change) {
           return metadata.contains(change.table->name + ".base_xxh3");
         });
}

// Whether an error from ReadDeltaFile means that the file does not fit the model, as opposed to
// damage or a lack of memory.
bool IsMisfit(const absl::Status& status) {
  return absl::IsFailedPrecondition(status) || absl::IsOutOfRange(status) ||
         absl::IsInvalidArgument(status) || absl::IsNotFound(status);
}

}  // namespace

LoadedVersion::LoadedVersion(ModelSource source, const KeepOptions& options)
    : source_(std::move(source)),
      options_(options),
      files_(source_.path),
      erased_(source_.path),
      deltas_(source_.path) {}

LoadedVersion::~LoadedVersion() {
  if (model_ != nullptr && options_.state != nullptr) options_.state->Detach(*model_);
}

absl::Status LoadedVersion::Load(const LoadRequest& request) try {
  ScanDeltas();  // The first scan. Delta files that are unchanged after the load have settled.
  EMBAG_RETURN_IF_ERROR(CheckDeltaOrder());
  erased_.Scan();
  Erasures unused;
  EMBAG_RETURN_IF_ERROR(ReadErased(unused));  // To fail before the long part.
  EMBAG_RETURN_IF_ERROR(LoadFiles(request));
  EMBAG_RETURN_IF_ERROR(request.check(*model_));
  erased_.Scan();
  EMBAG_RETURN_IF_ERROR(Erase());
  const std::stop_token& stop = options_.load.stop;
  if (options_.state != nullptr) {
    failed_on_state_ = true;
    if (!continues_)
      EMBAG_RETURN_IF_ERROR(options_.state->CheckNumber(*model_, request.may_have_been));
    if (options_.folding) return options_.state->Replay(*model_, continues_, log_position_, stop);
    EMBAG_RETURN_IF_ERROR(options_.state->Attach(
        model_, continues_, std::bind_front(&LoadedVersion::CheckTakesUpdates, this), stop));
    failed_on_state_ = false;
    erased_.Scan();
    // Applies the erasures that came during the replay, and purges a log that was converted.
    return Erase();
  }
  if (options_.delta_events != nullptr) watch_ = options_.delta_events->Add(source_.path);
  // The second round is for what the copy in use has applied during the first.
  uint64_t applied_before = 0;
  for (int round = 0; round < (request.replaced == nullptr ? 1 : 2); ++round) {
    if (request.replaced != nullptr) applied_before = request.replaced->deltas();
    ScanDeltas();
    ApplyDeltas(/*trusted=*/applied_before);
  }
  is_loading_ = false;
  if (ScanErasures()) EMBAG_RETURN_IF_ERROR(Erase());
  if (options_.load.shard) model_->KeepRevisionsFor(options_.ShardLag());
  EMBAG_RETURN_IF_ERROR(CheckDeltaOrder());
  if (request.replaced != nullptr) EMBAG_RETURN_IF_ERROR(CheckDeltasAreNew(*request.replaced));
  // Applying fewer delta files than the loaded copy has would bring erased rows back. That is
  // allowed only if the folder itself was replaced, which is deliberate.
  if (request.replaced != nullptr && HasContentsOf(*request.replaced) &&
      inode_ == request.replaced->inode_ && deltas() < applied_before) {
    EMBAG_RETURN_IF_ERROR(delta_failure_);
    return absl::NotFoundError(absl::StrCat(Quote(source_.path), ": delta ", deltas() + 1,
                                            " was applied and is missing; put it back"));
  }
  return delta_is_misfit_ ? absl::OkStatus() : delta_failure_;
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError(Quote(source_.path) + ": out of memory");
}

absl::Status LoadedVersion::LoadFiles(const LoadRequest& request) {
  EMBAG_ASSIGN_OR_RETURN(const VersionStamp before, files_.Stamp());
  stamp_ = before.model_files;
  if (struct stat folder{}; stat(source_.path.c_str(), &folder) == 0) inode_ = folder.st_ino;
  LoadOptions load = options_.load;
  load.predecessor = request.predecessor;
  load.versions_at_once = request.versions_at_once;
  load.threads = request.threads;
  load.has_versions = request.has_versions;
  absl::Status holes;  // Holes are harmless if the same contents are already being served.
  load.check_file = [&](const TensorFile& file) {
    if (options_.folding) files_read_.push_back(file.path());
    if (!continues_) continues_ = Continuation::Read(file.header());
    absl::Status status =
        CheckFinished(file, request.accept_holes ? Holes::kWarn : Holes::kRefuse, options_);
    if (!absl::IsDataLoss(status) || request.replaced == nullptr) return status;
    holes.Update(status);
    return absl::OkStatus();
  };
  EMBAG_ASSIGN_OR_RETURN(model_, LoadModel(source_, load));
  if (!holes.ok() && !HasContentsOf(*request.replaced)) return holes;
  if (continues_ && continues_->own_fingerprint != model_->fingerprint()) continues_.reset();
  EMBAG_ASSIGN_OR_RETURN(const VersionStamp after, files_.Stamp());
  if (after.model_files == stamp_) return absl::OkStatus();
  return absl::AbortedError(Quote(source_.path) + ": it changed while it was loaded");
}

// Refuses updates to a version whose files have been replaced. They would be lost once the new
// files are loaded.
absl::Status LoadedVersion::CheckTakesUpdates(const std::string& log, uint64_t version) {
  VersionFiles later;
  if (version != source_.version) {  // This version takes updates on its behalf.
    if (version < source_.version) return absl::OkStatus();
    // `version` is a fold that was rolled back. A retrained model may since have taken its number.
    VersionList list(source_.path.parent_path());
    if (!list.Scan().ok() || !list.versions().contains(version)) return absl::OkStatus();
    later = VersionFiles(list.versions().at(version));
  }
  VersionFiles& named = version == source_.version ? files_ : later;
  const uint64_t stamp = named.Stamp().value_or(VersionStamp{}).model_files;
  if (stamp == stamp_ || stamp == 0) return absl::OkStatus();
  const absl::StatusOr<ModelFiles> files =
      OpenModelFiles(named.path(), {.header = options_.load.header});
  const auto continues_log = [&](const TensorFile& file) {
    return Continuation::Read(file.header()).value_or(Continuation{}).log == log;
  };
  if (files.ok() && std::ranges::any_of(files->files, continues_log)) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "the files of version ", version, " have changed; try again once they have been loaded"));
}

absl::Status LoadedVersion::CheckDeltaOrder() const {
  EMBAG_RETURN_IF_ERROR(deltas_.status());
  uint64_t expected = deltas_.next();
  for (const auto& [number, file] : deltas_.waiting()) {
    if (options_.state != nullptr) {
      return absl::FailedPreconditionError(
          Quote(deltas_.PathOf(file)) +
          ": a server with --state-dir takes its updates from UpdateRows, not from delta files");
    }
    if (number == expected++) continue;
    return absl::NotFoundError(absl::StrCat(Quote(deltas_.PathOf(file)), ": delta ", expected - 1,
                                            " is missing before it"));
  }
  return absl::OkStatus();
}

absl::Status LoadedVersion::CheckDeltasAreNew(const LoadedVersion& replaced) const {
  const std::string& before = replaced.model()->fingerprint();
  if (first_unbound_delta_ == 0 || first_unbound_delta_ != replaced.first_unbound_delta_ ||
      model_->fingerprint() == before || (continues_ && continues_->fingerprint == before)) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      Quote(source_.path) +
      ": its files were replaced, but the delta files are still those of the earlier contents; "
      "remove them, or write them again if they are meant for these");
}

bool LoadedVersion::ScanDeltas() {
  polls_until_retry_ = deltas_.Scan() ? 0 : std::max(polls_until_retry_ - 1, 0);
  if (deltas_.waiting().empty()) delta_failure_ = absl::OkStatus();
  NoteFailures();
  if (delta_changed_ || options_.state != nullptr) return false;
  const auto next = deltas_.waiting().find(deltas_.next());
  return deltas_.HasSuspects() ||
         (next != deltas_.waiting().end() && next->second.settled && polls_until_retry_ == 0);
}

void LoadedVersion::ApplyDeltas(uint64_t trusted) {
  if (options_.state != nullptr) return;
  if (deltas_.FindChanged()) delta_changed_ = true;
  // The model's files are checked now. Each delta file is checked against its earlier stamp.
  const absl::StatusOr<VersionStamp> stamp = files_.Stamp();
  if (!stamp.ok() || stamp->model_files != stamp_ || delta_changed_ || !deltas_.status().ok())
    return;
  while (!deltas_.waiting().empty() && polls_until_retry_ == 0) {
    const auto& [number, file] = *deltas_.waiting().begin();
    if (number != deltas_.next() || (!file.settled && number > trusted)) break;
    delta_failure_ = ApplyFirstDelta();
    if (!delta_failure_.ok()) polls_until_retry_ = kPollsBetweenTries;
    deltas_applied_ = deltas_.next() - 1;
  }
  NoteFailures();
}

absl::Status LoadedVersion::ApplyFirstDelta() {
  const std::filesystem::path path = deltas_.PathOf(deltas_.waiting().begin()->second);
  const auto unless_stopped = [&] { return UnlessStopped(); };
  const auto apply = [&](absl::FunctionRef<absl::Status()> confirm) -> absl::Status {
    EMBAG_RETURN_IF_ERROR(unless_stopped());
    const Model::Clock::time_point start = Model::Clock::now();
    EMBAG_ASSIGN_OR_RETURN(const TensorFile file, TensorFile::Open(path, options_.load.header));
    EMBAG_RETURN_IF_ERROR(CheckFinished(file, Holes::kRefuseIfNew, options_));
    Revision revision{deltas_.next(), file.stamp().modified(), model_->revision().deltas_hash};
    auto changes = ReadDeltaFile(file, *model_, options_.load.stop, &revision.deltas_hash);
    delta_is_misfit_ = IsMisfit(changes.status());
    EMBAG_RETURN_IF_ERROR(changes.status());
    if (!is_loading_) {
      EMBAG_RETURN_IF_ERROR(Annotate(Quote(path), model_->CheckMemoryFor(*changes)));
    }
    if (options_.folding) files_read_.push_back(path);
    const UpdateHooks hooks{[&](auto /*changes*/) { return confirm(); }, unless_stopped};
    if (first_unbound_delta_ == 0 && !NamesItsBase(file, *changes)) {
      first_unbound_delta_ = deltas_.waiting().begin()->second.stamp;
    }
    AppliedDelta applied{*model_, revision.number, 0, Model::Clock::now() - start};
    for (const TableChange& change : *changes) applied.rows += std::ssize(change.ids);
    EMBAG_RETURN_IF_ERROR(
        Annotate(Quote(path), model_->Apply(*std::move(changes), revision, hooks)));
    applied.apply_time = Model::Clock::now() - start - applied.read_time;
    options_.on_delta(applied);
    return absl::OkStatus();
  };
  delta_is_misfit_ = false;
  try {
    return deltas_.ApplyFirst(apply);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(Quote(path) + ": out of memory");
  }
}

absl::Status LoadedVersion::UnlessStopped() const {
  return options_.load.stop.stop_requested() ? absl::CancelledError("stopped") : absl::OkStatus();
}

bool LoadedVersion::ScanErasures() {
  erasures_are_due_ |=
      erased_.Scan() || (!erasure_failure_.ok() && --polls_until_erasure_retry_ <= 0);
  return erasures_are_due_;
}

void LoadedVersion::ApplyErasures() {
  if (!erasures_are_due_) return;
  erasure_failure_ = Erase();
  polls_until_erasure_retry_ = kPollsBetweenTries;
  NoteFailures();
}

absl::Status LoadedVersion::ReadErased(Erasures& erasures) const {
  const auto check = [&](const TensorFile& file) {
    return CheckFinished(file, Holes::kRefuseIfNew, options_);
  };
  absl::Status status = erased_.status();
  status.Update(ReadErasures(erased_.files(), options_.load.header, check, erasures));
  return status;
}

// Applies the erasure files that can be read, even if others cannot.
absl::Status LoadedVersion::Erase() try {
  erasures_are_due_ = false;
  const auto erasures = std::make_shared<Erasures>();
  absl::Status read = ReadErased(*erasures);
  const std::vector<TableChange> changes = ChangesFor(*erasures, *model_);
  EMBAG_RETURN_IF_ERROR(model_->Erase(changes, {.keep_waiting = [&] { return UnlessStopped(); }}));
  has_erasures_ = !changes.empty();
  erasure_withdrawn_ = read.ok() && model_->HasErasedBeyond(changes);
  if (options_.state != nullptr && !options_.folding && !erasures->empty()) {
    options_.state->Purge(source_.name, erasures);
  }
  return read;
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("there is no memory for its erasures");
}

void LoadedVersion::NoteFailures() {
  std::vector<LoadFailure> failures;
  if (!erasure_failure_.ok()) {
    failures.push_back(
        {.version = source_.version, .message = std::string(erasure_failure_.message())});
  }
  const std::map<uint64_t, DeltaFolder::File>& waiting = deltas_.waiting();
  uint64_t first = deltas_.next();
  absl::Status status = delta_failure_;
  if (status.ok() || !waiting.contains(first) || !deltas_.status().ok()) {
    status = CheckDeltaOrder();
    while (options_.state == nullptr && waiting.contains(first) && deltas_.status().ok()) ++first;
  }
  if (!status.ok()) {
    const int64_t stuck = std::distance(waiting.lower_bound(first), waiting.end());
    failures.push_back(
        {source_.version, first, std::max<int64_t>(stuck, 1), std::string(status.message())});
  }
  if (const auto& complaint = deltas_.complaint()) {
    failures.push_back({source_.version, complaint->first, 1, complaint->second});
  }
  const std::lock_guard lock(mutex_);
  failures_ = std::move(failures);
}

std::vector<LoadFailure> LoadedVersion::failures() const {
  std::unique_lock lock(mutex_);
  std::vector<LoadFailure> failures = failures_;
  lock.unlock();
  if (model_ == nullptr || options_.load.disk == nullptr) return failures;
  for (const absl::Status& failure : ReadFailures(*model_)) {
    failures.push_back({.version = source_.version, .message = std::string(failure.message())});
  }
  return failures;
}

}  // namespace embag
