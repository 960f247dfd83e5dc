#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <stop_token>
#include <string>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/engine/storage/model.h"
#include "server/engine/versions/delta_events.h"
#include "server/engine/versions/keep_options.h"
#include "server/engine/versions/load_budget.h"
#include "server/engine/versions/model_keeper.h"

namespace embag {

// Loads the server's models, and then keeps them in step with the disk.
class Watcher {
 public:
  // `catalog` must outlive it. If `repository` is given, models are added and removed as that
  // folder changes.
  Watcher(KeepOptions options, Catalog& catalog, std::filesystem::path repository = {});

  // Loads every model with all the cores, and opens the catalog. While one of `sources` lacks a
  // delta file, it waits for that, or until `options.load.stop` is requested. A model of the
  // repository that does not load is only listed as failed.
  absl::Status Load(std::span<const ModelSource> sources);

  // Polls on a thread of its own, until `options.load.stop` is requested or it is destroyed. Loads
  // then share a quarter of the cores.
  void Watch();

 private:
  void PollUntil(const std::stop_token& stop, absl::FunctionRef<bool()> done);
  absl::Status FollowRepository();

  DeltaEvents events_;
  KeepOptions options_;
  Catalog& catalog_;
  const std::filesystem::path repository_;
  absl::Status repository_status_;
  LoadBudget budget_;
  std::map<std::string, ModelKeeper> keepers_;  // By the model's name, as is the next.
  // Consecutive polls that did not find it in the repository.
  std::map<std::string, int> polls_absent_;
  std::jthread poller_;
};

}  // namespace embag
