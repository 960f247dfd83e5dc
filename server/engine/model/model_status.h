// What ListModels and the metrics show of a model at one moment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/model/schema.h"

namespace embag {

// How many updates a version has taken, and when the last was made.
struct Revision {
  uint64_t number = 0;
  WallTime time;
  uint64_t deltas_hash = 0;  // A hash of the tensors in the delta files up to this revision.
};

struct TableStatus {
  int64_t rows = 0;  // A dense table's rows on all shards, or the keys that a keyed one holds now.
  int64_t resident_bytes = 0;
  int64_t gpu_bytes = 0;  // Those of `resident_bytes` that are on a GPU.
  std::string device;     // Where the rows live: "cpu", "cuda:N" or "disk".
};

struct VersionStatus {
  Revision revision;
  uint64_t oldest_revision = 0;     // The oldest that a shard keeps for routers.
  std::vector<TableStatus> tables;  // One for each of the schema's.
  std::shared_ptr<const ModelSchema> schema;
};

// Something on disk that is not being served.
struct LoadFailure {
  uint64_t version = 0;
  // The delta file at which the version is stuck, or 0 if the version itself failed.
  uint64_t delta = 0;
  int64_t stuck_deltas = 0;  // How many delta files wait, from `delta` on.
  std::string message;

  bool operator==(const LoadFailure&) const = default;
};

struct ModelStatus {
  const VersionStatus& current() const { return versions[current_index]; }

  std::string name;
  std::vector<VersionStatus> versions;  // Lowest first. Empty only if no version loads.
  size_t current_index = 0;
  std::vector<LoadFailure> failures;
};

// In name order. UNAVAILABLE while the models are still loading.
using ModelList = absl::StatusOr<std::vector<ModelStatus>>;

}  // namespace embag
