#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/published.h"
#include "server/engine/model/catalog.h"
#include "server/engine/model/schema.h"
#include "server/engine/storage/snapshot.h"

namespace embag {

struct UpdateHooks {
  // Called to make the changes durable, once there is memory for them. If it fails, nothing
  // changes.
  std::function<absl::Status(std::span<const TableChange>)> confirm = [](auto) {
    return absl::OkStatus();
  };
  // Called while the update waits for room in the overlay. An error ends the wait.
  std::function<absl::Status()> keep_waiting = absl::OkStatus;
  // A replay applies a few megabytes at a time, and the memory limit does not count its overlay.
  bool is_replay = false;
};

// One loaded version of a model. Thread-safe.
//
// A call reads a snapshot, and takes no lock. An update publishes a new snapshot, which has the
// changed rows in an overlay. Once no older snapshot is in use, they are copied into place. So
// calls and updates do not wait for each other. A snapshot must not outlive its model.
class Model : public ModelSchema {
 public:
  using Clock = std::chrono::steady_clock;

  // Past this, updates wait for old calls to end. It holds five seconds of 100,000 rows a second.
  static constexpr int64_t kMaxOverlayBytes = int64_t{256} << 20;

  // `tables[i]` has the index, store and rows of `schemas[i]`.
  Model(ModelOrigin origin, std::vector<TableSchema> schemas, std::vector<Table> tables);

  // The newest snapshot.
  std::shared_ptr<const Snapshot> Read() const { return newest_.Get(); }
  // The snapshot at `revision`. Null if the model has not reached it, or no longer keeps it.
  std::shared_ptr<const Snapshot> ReadAt(uint64_t revision) const;
  // From now on, ReadAt finds a revision for this long after the next has replaced it, unless
  // an update needs its room in the overlay.
  void KeepRevisionsFor(Clock::duration time);

  HostMemory& memory() const { return Read()->table(tables().front()).store->memory(); }
  Revision revision() const { return Read()->revision; }
  VersionStatus Status() const;

  // Makes `changes` in order, as one step that takes the model to `revision`, or changes nothing.
  // RESOURCE_EXHAUSTED if there is no memory for them. The thread must hold no snapshot.
  absl::Status Apply(std::vector<TableChange> changes, const Revision& revision,
                     const UpdateHooks& hooks = {});

  // Erases rows permanently: later changes to them are ignored. The revision does not change. Each
  // change is an erase with its ids in ascending order, and may repeat earlier erasures. Soon
  // after, ReadAt stops returning the snapshots that have the rows.
  absl::Status Erase(std::span<const TableChange> erasures, const UpdateHooks& hooks);
  // Whether Erase has erased a row that is not in `erasures`. Like Erase, for one thread at a time.
  bool HasErasedBeyond(std::span<const TableChange> erasures) const;

  // Replaces a table's store with the one that `replace` returns, which has the same rows. Calls
  // that have begun keep the old store.
  void ReplaceStore(const TableSchema& schema,
                    absl::FunctionRef<std::shared_ptr<RowStore>()> replace);

  // The memory that a version like this one needs with all its rows on disk.
  int64_t LeastBytesToLoad() const;
  // RESOURCE_EXHAUSTED if `changes` would take memory that a restart or the next version needs.
  absl::Status CheckMemoryFor(std::span<const TableChange> changes) const;

  // Whether Apply would find room in the overlay now.
  bool HasRoomFor(std::span<const TableChange> changes) const;

  // Whether the store of `table`, which belongs to a snapshot, has all the rows of that snapshot.
  // If so, the rows do not change while the snapshot is held.
  bool IsInPlace(const Table& table) const {
    return table.overlay.empty() || table.overlay.step() <= step_in_place_;
  }
  // Calls `then`, on another thread, once `step` is in place or `is_abandoned()`. `then` must be
  // quick, and must not drop the model. UNAVAILABLE, and no call, if there is no thread for it.
  absl::Status WhenInPlace(uint64_t step, std::function<bool()> is_abandoned,
                           std::function<void()> then);

 private:
  struct LiveSnapshot {
    std::shared_ptr<const Snapshot> snapshot;
    Clock::time_point keep_until;
  };
  struct PendingLayer {
    const TableSchema* table = nullptr;
    OverlayLayer::Pointer layer;
    int64_t bytes = 0;
    HostMemory::Lease lease;
    std::shared_ptr<RowStore> replaced_store;  // A call may be waiting to read the layer there.
  };
  // An update that is ready to publish. Lists, so that taking it over allocates nothing.
  struct Step {
    std::list<LiveSnapshot> snapshot;
    std::list<PendingLayer> layers;
  };
  struct Waiter {
    uint64_t step;
    std::function<bool()> is_abandoned;
    std::function<void()> then;
  };

  // Without `revision`, it is an erasure.
  absl::Status TakeStep(std::vector<TableChange> changes, const std::optional<Revision>& revision,
                        const UpdateHooks& hooks);

  // These need `writing_`.
  void LeaveOutErased(TableChange& change) const;
  absl::StatusOr<Step> Prepare(const std::shared_ptr<const std::vector<TableChange>>& changes,
                               const std::optional<Revision>& revision, bool is_replay);
  void Publish(std::list<LiveSnapshot> one);
  void CopyBack();

  // Returns the oldest step that a snapshot may still be read at.
  uint64_t DropUnusedSnapshots();
  // Returns whether that revision was being kept.
  bool StopKeepingOldestRevision();
  // These need `mutex_`.
  bool HasWork() const;
  bool WakeWorker();

  void Work(const std::stop_token& stop);

  Published<Snapshot> newest_;
  std::atomic<uint64_t> step_in_place_ = 0;

  // Guards the next three, and changes to the indexes and stores. It is held across
  // UpdateHooks::confirm, so that a revision is on disk before it is read. No call takes it.
  std::mutex writing_;
  std::map<const TableSchema*, std::vector<int64_t>> erased_;  // In rising order.
  std::list<PendingLayer> pending_;                            // Oldest first.
  std::atomic<int64_t> pending_bytes_ = 0;                     // Also read without the lock.

  mutable std::mutex mutex_;      // Guards the rest.
  std::list<LiveSnapshot> live_;  // The snapshots that may be in use, oldest first.
  Clock::duration keep_revisions_for_{};
  uint64_t erasure_step_ = 0;  // The step of the last erasure.
  std::list<Waiter> waiters_;
  bool worker_is_idle_ = false;
  std::condition_variable_any work_arrived_;
  // Copies rows into place when an update could not. Started when first needed.
  std::jthread worker_;
};

using ServedModel = Served<Model>;
using Catalog = CatalogOf<Model>;

}  // namespace embag
