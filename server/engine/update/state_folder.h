// Where UpdateRows keeps its rows; docs/reference/files.md gives the format.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/engine/storage/model.h"
#include "server/engine/update/continuation.h"
#include "server/engine/update/update_log.h"

namespace embag {

// The update logs of a server's models, which it compacts on a thread of its own. Thread-safe, but
// for one model Attach and Sweep must not overlap.
class StateFolder {
 public:
  enum class Access : uint8_t {
    kWrite,  // Creates it if need be, and keeps other writers out. A full disk fails only writes.
    kRead,   // Sees it as it is now, also while a server has it.
  };

  struct Options {
    Access access = Access::kWrite;
    std::set<std::string> model_names;  // Of all the models that are served.
    std::function<void(const std::string&)> warn = [](const std::string&) {};
  };

  // Converts a folder of format 1 first.
  static absl::StatusOr<std::unique_ptr<StateFolder>> Open(const std::filesystem::path& path,
                                                           Options options);
  ~StateFolder();

  // For models that come and go: replaces `Options::model_names`.
  void SetModelNames(std::set<std::string> names);

  // FAILED_PRECONDITION if the model is new, and the same contents have updates under a version's
  // number that it `may_have_been` before its folder was renamed.
  absl::Status CheckNumber(const Model& model,
                           absl::FunctionRef<bool(uint64_t)> may_have_been) const;

  // Gives a model that has just been loaded its updates, and all later ones until Detach. If it is
  // a folded file, which `continues` then describes, those are the updates since the fold.
  // FAILED_PRECONDITION if it would lack updates that were made to its contents.
  absl::Status Attach(const std::shared_ptr<Model>& model,
                      const std::optional<Continuation>& continues, UpdateLog::Guard guard,
                      const std::stop_token& stop);
  void Detach(const Model& model);

  // For a fold: as Attach, but once. Sets the log and the position of `reached`.
  absl::Status Replay(Model& model, const std::optional<Continuation>& continues,
                      Continuation& reached, const std::stop_token& stop);

  // An attached model that takes the updates of `version`, because one was folded from the other.
  // Null if there is none.
  std::shared_ptr<Model> FindSubstitute(const std::string& model_name, uint64_t version) const;

  // As UpdateLog::Update. `model` is `version` or its substitute. A full disk is
  // RESOURCE_EXHAUSTED, and a later call works again if there is room by then.
  absl::StatusOr<uint64_t> Update(const Model& model, uint64_t version, UpdateRequest request);

  // Soon rids all logs of the model of these rows.
  void Purge(const std::string& model_name, const std::shared_ptr<const Erasures>& erasures);

  // As UpdateLog::Sweep, for each log of the model. It only warns of a failure.
  void Sweep(const std::string& model_name, absl::FunctionRef<bool(const LogMember&)> is_retired,
             std::chrono::duration<double> keep,
             absl::FunctionRef<void(const std::string&)> report);

 private:
  using Logs = std::vector<std::shared_ptr<UpdateLog>>;
  struct Place {
    std::shared_ptr<UpdateLog> log;  // Null if the model has no updates.
    uint64_t start = 0;
  };

  StateFolder(std::filesystem::path path, Options options)
      : path_(std::move(path)), options_(std::move(options)), model_names_(options_.model_names) {}

  absl::Status Prepare();
  absl::Status Lock();
  absl::Status ReadLogs();
  absl::StatusOr<Place> Find(const Model& model, const std::optional<Continuation>& continues);
  Logs LogsOf(const std::string& model_name) const;
  Logs UnservedLogs() const;
  Logs AttachedLogsOf(const std::string& model_name) const;
  void CompactIfWanted(const std::shared_ptr<UpdateLog>& log);
  void CompactUntil(const std::stop_token& stop);

  const std::filesystem::path path_;
  const Options options_;
  int lock_descriptor_ = -1;

  mutable std::mutex mutex_;  // Guards the rest. No log in use is called under it.
  std::set<std::string> model_names_;
  std::map<std::string, Logs> logs_;  // By the model's name, as is the next.
  std::map<std::string, std::map<const Model*, std::shared_ptr<UpdateLog>>> attached_;
  Logs to_compact_;
  std::condition_variable_any compaction_wanted_;
  std::jthread compactor_;
};

}  // namespace embag
