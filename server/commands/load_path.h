// Loads a model for a command, by the code and the rules of a server.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "common/base/usable_cpus.h"
#include "server/engine/versions/model_keeper.h"

namespace embag {

// One version of the model in `folder`, with its deltas and erasures.
class LoadedPath {
 public:
  LoadedPath(const std::filesystem::path& folder, const KeepOptions& options);

  // Loads the version that a server would make current. Fails if a higher one does not load.
  absl::Status LoadCurrent();
  // As ModelKeeper::LoadOnly.
  absl::Status Load(uint64_t number, const std::filesystem::path& path, bool is_accepted = false);

  // These are valid after a successful load.
  const LoadedVersion& version() const { return *version_; }
  const Model& model() const { return *version_->model(); }

 private:
  LoadBudget budget_{UsableCpus()};
  Catalog catalog_;
  ModelKeeper keeper_;
  std::shared_ptr<const LoadedVersion> version_;
};

}  // namespace embag
