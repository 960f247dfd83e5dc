// Which revision a call reads, and from which replicas.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"

namespace embag {

struct Replica;

// The revisions of one version that a replica can read, as far as the router has heard. It may be
// wrong, since every reply is checked. Thread-safe.
struct KnownRevisions {
  bool Has(uint64_t revision) const { return oldest <= revision && revision <= newest; }

  // Replies arrive out of order, so the range only rises, unless a reply shows that the replica is
  // behind.
  void NoteRange(uint64_t first, uint64_t last);
  void NoteReply(uint64_t asked_for, uint64_t read, uint64_t last);

  std::atomic<uint64_t> oldest = 0;
  std::atomic<uint64_t> newest = 0;
};

// A replica that answers, and holds a version.
struct Holder {
  std::shared_ptr<const Replica> replica;
  std::shared_ptr<KnownRevisions> revisions;
  bool is_draining = false;
};

struct ShardHolders {
  std::vector<Holder> holders;
  absl::Status why_none;  // Set if there are none.
  bool is_away = false;   // Then no replica answers at all.
};

// Chooses a revision that some holder of each shard has, ignoring shards without holders. It
// prefers the revision that the most replicas have, so that they share the load, and then the
// newest. It goes below `at_least` only if there is no other choice. Absent if the shards have none
// in common.
std::optional<uint64_t> ChooseRevision(std::span<const ShardHolders* const> shards,
                                       uint64_t at_least);

// Takes turns among the holders that have `revision` and have not `failed`. A draining holder is
// the last resort. Null if there is none.
const Holder* ChooseReplica(std::span<const Holder> holders, uint64_t revision,
                            std::span<const Replica* const> failed, size_t turn);

}  // namespace embag
