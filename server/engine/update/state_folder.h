// Folder in which UpdateRows stores its rows; docs/reference/files.md gives the format.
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
    kWrite,  // Creates the folder if needed, and locks it. A full disk fails only writes.
    kRead,   // Reads the folder as it is now, even while a server has locked it.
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

  // Detects a renamed version folder. FAILED_PRECONDITION if the model has no updates under its own
  // number, but the same contents have updates under a number for which `may_have_been` is true.
  absl::Status CheckNumber(const Model& model,
                           absl::FunctionRef<bool(uint64_t)> may_have_been) const;

  // Applies the stored updates to a model that has just been loaded, and all later ones until
  // Detach. For a folded file, which `continues` describes, it applies only the updates since the
  // fold. FAILED_PRECONDITION if the model would lack updates that were made to its contents.
  absl::Status Attach(const std::shared_ptr<Model>& model,
                      const std::optional<Continuation>& continues, UpdateLog::Guard guard,
                      const std::stop_token& stop);
  void Detach(const Model& model);

  // For a fold: applies the stored updates, but no later ones. Sets the log and position of
  // `reached`.
  absl::Status Replay(Model& model, const std::optional<Continuation>& continues,
                      Continuation& reached, const std::stop_token& stop);

  // An attached model that takes the updates of `version`, because one was folded from the other.
  // Null if there is none.
  std::shared_ptr<Model> FindSubstitute(const std::string& model_name, uint64_t version) const;

  // As UpdateLog::Update. `model` is `version` or its substitute. A full disk is
  // RESOURCE_EXHAUSTED, and a later call works again if there is room by then.
  absl::StatusOr<uint64_t> Update(const Model& model, uint64_t version, UpdateRequest request);

  // Has the compactor remove these rows from all logs of the model.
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

  // Guards the rest. It is never held while calling a log that is in use.
  mutable std::mutex mutex_;
  std::set<std::string> model_names_;
  std::map<std::string, Logs> logs_;  // By the model's name, as is the next.
  std::map<std::string, std::map<const Model*, std::shared_ptr<UpdateLog>>> attached_;
  Logs to_compact_;
  std::condition_variable_any compaction_wanted_;
  std::jthread compactor_;
};

}  // namespace embag
