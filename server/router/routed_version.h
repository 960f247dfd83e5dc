// Builds the models that a router serves from what the replicas list.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "embag/api/results.h"
#include "server/engine/model/catalog.h"
#include "server/engine/model/schema.h"
#include "server/router/replica_choice.h"

namespace embag {

// One version of a model: its whole schema, and who holds its rows. Constant once it is served.
class RoutedVersion : public ModelSchema {
 public:
  using ModelSchema::ModelSchema;

  // The revision for a call that reads the `needed` shards. It prefers a revision that all shards
  // have, then one that the needed shards have, and otherwise takes the newest on any needed shard.
  uint64_t RevisionFor(std::span<const ShardHolders* const> needed) const;
  VersionStatus Status() const;
  // A dense table's rows, or a keyed one's keys as last polled.
  int64_t RowsOf(const TableSchema& table) const { return table_statuses[table.index].rows; }

  std::vector<TableStatus> table_statuses;
  std::vector<ShardHolders> shards;
  std::vector<const ShardHolders*> all_shards;
  uint64_t highest_version_served = 0;              // Of this model, since the router started.
  mutable std::atomic<uint64_t> last_revision = 0;  // So that calls do not go back in time.
};

using RoutedCatalog = CatalogOf<RoutedVersion>;

// One version, as a replica that answers has listed it.
struct Share {
  std::shared_ptr<const api::ModelInfo> info;
  Holder holder;
  bool is_current = true;  // On that replica.
};

struct ListedShard {
  std::vector<Share> shares;
  absl::Status trouble;  // Set if no replica answers.
};

// Makes `catalog` serve the versions that some replica of every shard holds with the same contents,
// and follow the shards' current version. A model with no such version keeps the versions that it
// had, because some calls need only the other shards. If all shards answer, it returns an error for
// each such model: FAILED_PRECONDITION if a shard lacks the model or the contents differ, and
// otherwise UNAVAILABLE.
std::vector<absl::Status> UpdateCatalog(std::span<const ListedShard> shards,
                                        RoutedCatalog& catalog);

}  // namespace embag
