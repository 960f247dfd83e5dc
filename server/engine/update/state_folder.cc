#include "server/engine/update/state_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/annotate.h"
#include "common/base/list_folder.h"
#include "common/base/quote.h"
#include "common/base/staged_file.h"
#include "common/formats/input_file.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/update/state_format_1.h"

namespace embag {
namespace {

namespace fs = std::filesystem;

constexpr int kStateFormat = 2;
constexpr auto kPauseAfterFailedCompaction = std::chrono::seconds(10);

absl::StatusOr<int> ReadStateFormat(const fs::path& folder) {
  EMBAG_ASSIGN_OR_RETURN(const InputFile file,
                         Annotate("its file \"format\"", InputFile::Open(folder / "format")));
  EMBAG_ASSIGN_OR_RETURN(const std::string text, file.ReadStart(32));
  if (int format = 0; absl::SimpleAtoi(text, &format) && format >= 1 && format <= kStateFormat) {
    return format;
  }
  return absl::UnimplementedError(absl::StrCat(
      "its format is ", Quote(text), ", but this release reads formats 1 to ", kStateFormat));
}

// Removes the staged files that a crash left behind.
void RemoveLeftovers(const fs::path& folder) {
  for (const std::string& name : ListFolder(folder).value_or(std::vector<std::string>())) {
    const bool staged = name == ".log" || name.starts_with(".format") ||
                        name.starts_with(".versions.json") ||
                        (IsHidden(name) && UpdateLog::IsId(name.substr(1)));
    if (std::error_code error; staged) fs::remove_all(folder / name, error);
    if (UpdateLog::IsId(name)) RemoveLeftovers(folder / name);
  }
}

bool Holds(const UpdateLog& log, const std::string& fingerprint) {
  return std::ranges::count(log.members(), fingerprint, &LogMember::fingerprint) > 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<StateFolder>> StateFolder::Open(const fs::path& path,
                                                               Options options) {
  std::unique_ptr<StateFolder> folder(new StateFolder(path, std::move(options)));
  EMBAG_RETURN_IF_ERROR(Annotate(Quote(path), folder->Prepare()));
  EMBAG_RETURN_IF_ERROR(folder->ReadLogs());
  if (folder->options_.access == Access::kRead) return folder;
  try {
    folder->compactor_ = std::jthread(std::bind_front(&StateFolder::CompactUntil, folder.get()));
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what()));
  }
  return folder;
}

StateFolder::~StateFolder() {
  compactor_ = {};
  if (lock_descriptor_ >= 0) close(lock_descriptor_);
}

absl::Status StateFolder::Prepare() {
  std::error_code error;
  if (options_.access == Access::kRead) {
    EMBAG_ASSIGN_OR_RETURN(const int format, ReadStateFormat(path_));
    if (format == kStateFormat) return absl::OkStatus();
  } else if (fs::create_directories(path_, error)) {
    fs::permissions(path_, fs::perms::owner_all, error);
    EMBAG_RETURN_IF_ERROR(SyncFolder(path_ / ".."));
  } else if (error) {
    return absl::ErrnoToStatus(error.value(), "cannot create it");
  }
  EMBAG_RETURN_IF_ERROR(Lock());
  RemoveLeftovers(path_);
  const fs::path database = path_ / "rocksdb";
  int format = 1;
  if (fs::exists(path_ / "format", error)) {
    EMBAG_ASSIGN_OR_RETURN(format, ReadStateFormat(path_));
  }
  // The database is kept until the file `format` says that the conversion is complete.
  if (format == 1) {
    if (fs::exists(database, error)) EMBAG_RETURN_IF_ERROR(ConvertFormat1(path_));
    EMBAG_RETURN_IF_ERROR(
        WriteFile(path_ / "format", absl::StrCat(kStateFormat, "\n"), {{path_ / "lock"}}));
  }
  fs::remove_all(database, error);
  return absl::OkStatus();
}

absl::Status StateFolder::Lock() {
  lock_descriptor_ =
      open((path_ / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (lock_descriptor_ < 0) return absl::ErrnoToStatus(errno, "cannot write to it");
  if (flock(lock_descriptor_, LOCK_EX | LOCK_NB) == 0) return absl::OkStatus();
  if (errno == EWOULDBLOCK) return absl::UnavailableError("another server is using it");
  return absl::ErrnoToStatus(errno, "cannot lock it");
}

absl::Status StateFolder::ReadLogs() {
  EMBAG_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(path_));
  for (const std::string& name : names) {
    if (!UpdateLog::IsId(name)) continue;
    EMBAG_ASSIGN_OR_RETURN(const std::shared_ptr<UpdateLog> log, UpdateLog::Open(path_ / name));
    logs_[log->model_name()].push_back(log);
    if (model_names_.contains(log->model_name()) || options_.access == Access::kRead) continue;
    options_.warn(absl::StrCat(Quote(log->folder()), " holds updates of model ",
                               Quote(log->model_name()), ", which this server does not serve"));
  }
  return absl::OkStatus();
}

void StateFolder::SetModelNames(std::set<std::string> names) {
  const std::lock_guard lock(mutex_);
  model_names_ = std::move(names);
  // A log that nobody else holds cannot be busy.
  const auto is_blank = [](const auto& log) { return log.use_count() == 1 && !log->IsStored(); };
  for (auto& [name, logs] : logs_) {
    if (!model_names_.contains(name)) std::erase_if(logs, is_blank);
  }
  std::erase_if(attached_, [](const auto& each) { return each.second.empty(); });
  std::erase_if(logs_, [](const auto& each) { return each.second.empty(); });
}

absl::StatusOr<StateFolder::Place> StateFolder::Find(const Model& model,
                                                     const std::optional<Continuation>& continues) {
  const Logs own = LogsOf(model.name());
  for (const std::shared_ptr<UpdateLog>& log : own) {
    for (const LogMember& member : log->members()) {
      if (member.Is(model)) return Place{log, member.start};
    }
  }
  for (const std::shared_ptr<UpdateLog>& log : own) {
    if (continues && log->id() == continues->log) return Place{log, continues->position};
  }
  for (const std::shared_ptr<UpdateLog>& log : own) {
    if (!continues || !Holds(*log, continues->fingerprint)) continue;
    EMBAG_ASSIGN_OR_RETURN(const uint64_t position, log->Position());
    if (position == 0) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "it was folded from other updates of version ", continues->version, " than those in ",
        Quote(log->folder()), "; fold again with this --state-dir"));
  }
  // The model may have been renamed, or may be another that starts from the same contents.
  for (const std::shared_ptr<UpdateLog>& log : UnservedLogs()) {
    if (!log->IsStored()) continue;
    if (continues && log->id() == continues->log) {
      EMBAG_ASSIGN_OR_RETURN(const uint64_t position, log->Position());
      if (position == continues->position) continue;
    } else if (!Holds(*log, model.fingerprint())) {
      continue;
    }
    return absl::FailedPreconditionError(absl::StrCat(
        Quote(log->folder()), " holds updates for this model under the name ",
        Quote(log->model_name()), ", not ", Quote(model.name()),
        "; give the model that name as NAME=PATH, or remove that folder to drop them"));
  }
  return Place{};
}

absl::Status StateFolder::CheckNumber(const Model& model,
                                      absl::FunctionRef<bool(uint64_t)> may_have_been) const {
  absl::Status status;
  for (const std::shared_ptr<UpdateLog>& log : LogsOf(model.name())) {
    for (const LogMember& member : log->members()) {
      if (member.Is(model)) return absl::OkStatus();
      std::error_code error;
      if (member.fingerprint != model.fingerprint() || member.retired_seconds != 0 ||
          !may_have_been(member.version) || !fs::exists(log->folder(), error) ||
          log->Position().value_or(UINT64_MAX) == member.start) {
        continue;
      }
      status = absl::FailedPreconditionError(absl::StrCat(
          Quote(log->folder()), " holds updates for this model as version ", member.version,
          ", not ", model.version(),
          "; serve them in a folder of that number, or remove that folder to drop the updates"));
    }
  }
  return status;
}

absl::Status StateFolder::Attach(const std::shared_ptr<Model>& model,
                                 const std::optional<Continuation>& continues,
                                 UpdateLog::Guard guard, const std::stop_token& stop) {
  EMBAG_ASSIGN_OR_RETURN(Place place, Find(*model, continues));
  if (place.log == nullptr) {
    place.log = std::make_shared<UpdateLog>(path_, model->name(),
                                            LogMember{model->version(), model->fingerprint()});
    // If another version has the same contents, store the log now. Otherwise, once that version's
    // folder has gone, CheckNumber would take this one for a renamed copy.
    const auto is_twin = [&](const auto& log) {
      return log->IsStored() && Holds(*log, model->fingerprint());
    };
    if (std::ranges::any_of(LogsOf(model->name()), is_twin)) place.log->Store().IgnoreError();
    const std::lock_guard lock(mutex_);
    logs_[model->name()].push_back(place.log);
  }
  EMBAG_RETURN_IF_ERROR(place.log->Attach(model, place.start, std::move(guard), stop));
  CompactIfWanted(place.log);
  const std::lock_guard lock(mutex_);
  attached_[model->name()][model.get()] = place.log;
  return absl::OkStatus();
}

void StateFolder::Detach(const Model& model) {
  std::unique_lock lock(mutex_);
  const auto node = attached_[model.name()].extract(&model);
  lock.unlock();
  if (node) node.mapped()->Detach(model);
}

absl::Status StateFolder::Replay(Model& model, const std::optional<Continuation>& continues,
                                 Continuation& reached, const std::stop_token& stop) {
  EMBAG_ASSIGN_OR_RETURN(const Place place, Find(model, continues));
  if (place.log == nullptr) return absl::OkStatus();
  reached.log = place.log->id();
  EMBAG_ASSIGN_OR_RETURN(reached.position, place.log->Replay(model, place.start, stop));
  return absl::OkStatus();
}

std::shared_ptr<Model> StateFolder::FindSubstitute(const std::string& model_name,
                                                   uint64_t version) const {
  for (const std::shared_ptr<UpdateLog>& log : AttachedLogsOf(model_name)) {
    if (std::shared_ptr<Model> model = log->FindSubstitute(version)) return model;
  }
  return nullptr;
}

absl::StatusOr<uint64_t> StateFolder::Update(const Model& model, uint64_t version,
                                             UpdateRequest request) {
  // Search by member, since a folded version may have replaced `model` a moment ago.
  const auto is_model = [&](const LogMember& member) { return member.Is(model); };
  for (const std::shared_ptr<UpdateLog>& log : AttachedLogsOf(model.name())) {
    if (std::ranges::none_of(log->members(), is_model)) continue;
    absl::StatusOr<uint64_t> revision = log->Update(model, version, std::move(request));
    CompactIfWanted(log);
    return revision;
  }
  return absl::UnavailableError(absl::StrCat("version ", version, " was just unloaded"));
}

void StateFolder::Purge(const std::string& model_name,
                        const std::shared_ptr<const Erasures>& erasures) {
  for (const std::shared_ptr<UpdateLog>& log : LogsOf(model_name)) {
    log->Purge(erasures);
    CompactIfWanted(log);
  }
}

void StateFolder::Sweep(const std::string& model_name,
                        absl::FunctionRef<bool(const LogMember&)> is_retired,
                        std::chrono::duration<double> keep,
                        absl::FunctionRef<void(const std::string&)> report) {
  Logs left;
  for (const std::shared_ptr<UpdateLog>& log : LogsOf(model_name)) {
    const absl::Status status = log->Sweep(is_retired, keep, report);
    if (!status.ok()) options_.warn(std::string(status.message()));
    if (log->members().empty()) continue;
    left.push_back(log);
    CompactIfWanted(log);
  }
  const std::lock_guard lock(mutex_);
  logs_[model_name] = std::move(left);
}

StateFolder::Logs StateFolder::LogsOf(const std::string& model_name) const {
  const std::lock_guard lock(mutex_);
  const auto found = logs_.find(model_name);
  return found == logs_.end() ? Logs() : found->second;
}

StateFolder::Logs StateFolder::UnservedLogs() const {
  const std::lock_guard lock(mutex_);
  Logs unserved;
  for (const auto& [name, logs] : logs_) {
    if (!model_names_.contains(name)) unserved.insert(unserved.end(), logs.begin(), logs.end());
  }
  return unserved;
}

StateFolder::Logs StateFolder::AttachedLogsOf(const std::string& model_name) const {
  const std::lock_guard lock(mutex_);
  Logs logs;
  if (const auto found = attached_.find(model_name); found != attached_.end()) {
    for (const auto& [model, log] : found->second) logs.push_back(log);
  }
  return logs;
}

void StateFolder::CompactIfWanted(const std::shared_ptr<UpdateLog>& log) {
  if (!log->WantsCompaction()) return;
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(to_compact_, log) == 0) to_compact_.push_back(log);
  compaction_wanted_.notify_one();
}

void StateFolder::CompactUntil(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (compaction_wanted_.wait(lock, stop, [&] { return !to_compact_.empty(); }) &&
         !stop.stop_requested()) {
    const std::shared_ptr<UpdateLog> log = to_compact_.front();
    to_compact_.erase(to_compact_.begin());
    lock.unlock();
    const absl::Status status = log->WantsCompaction() ? log->Compact(stop) : absl::OkStatus();
    CompactIfWanted(log);
    if (!status.ok() && !stop.stop_requested()) {
      options_.warn(absl::StrCat("cannot compact ", status.message()));
    }
    lock.lock();
    if (!status.ok()) {
      compaction_wanted_.wait_for(lock, stop, kPauseAfterFailedCompaction, [] { return false; });
    }
  }
}

}  // namespace embag
