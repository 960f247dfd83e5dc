#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "embag/kernels/context.h"
#include "embag/kernels/cuda/pieces.h"
#include "embag/kernels/cuda/scatter_pieces.h"
#include "embag/kernels/cuda/score_job.h"
#include "embag/kernels/pool.h"
#include "server/engine/storage/gpu/arena.h"
#include "server/engine/storage/gpu/slot_queue.h"

namespace embag {

// Runs calls on a GPU through a few slots, and allocates nothing there. It has no thread of its
// own. A caller that gets a slot runs the queued lookups together with its own, while their callers
// sleep. Thread-safe. No result depends on the slots' size or on what else was in the batch.
//
// Once the device has failed, every call is UNAVAILABLE, and its output holds nothing of use.
// A call that its `context` abandons stops after the piece that is running.
class Pipeline {
 public:
  // Each is called on a caller's thread, with no lock held.
  struct Observer {
    std::function<void(std::chrono::duration<double>)> call_waited = [](auto) {};
    std::function<void(int64_t calls)> batch_started = [](int64_t) {};
  };

  // Takes two slots or more, of one size. `on_failure` is called once, when the device fails.
  // `outputs` is pinned memory, and must outlive this.
  Pipeline(std::vector<cuda::Slot> slots, Arena& outputs, std::function<void()> on_failure);

  // Call it before anything runs.
  void SetObserver(Observer observer) { observer_ = std::move(observer); }

  // False only for quantised rows that are too wide for a slot.
  bool CanPool(const RowLayout& layout) const;
  // False if one query is too wide for a slot.
  bool CanScore(const RowLayout& layout) const;

  // Host memory that the device writes results to directly, which saves the host a copy. Null if
  // there is no room. Also null if the device has failed, since a hung device may still write
  // there.
  std::shared_ptr<void> TakeOutputMemory(int64_t bytes);
  std::span<const std::byte> output_memory() const { return outputs_.whole(); }

  // As Pool in pool.h, for rows and default rows on the device. Calls `meanwhile` once: if
  // possible, while `tasks` run on the GPU or wait for it.
  absl::Status Pool(std::span<const PoolTask> tasks, absl::FunctionRef<void()> meanwhile,
                    const Context& context = {});

  // Every layout has passed CanScore. It takes a slot for one piece at a time, and holds none while
  // it lists rows, which may wait for a disk or for this pipeline.
  absl::Status Score(std::span<const cuda::ScoreJob> jobs, const Context& context);

  // Runs one call in a slot of its own.
  absl::Status Run(cuda::Pieces& pieces, const Traffic& traffic, const Context& context);

  // No two of `writes` may overlap.
  absl::Status Scatter(std::span<const cuda::DeviceWrite> writes);

  // The error with which the device failed, or OK.
  absl::Status failure() const;

  // Calls that have no slot yet.
  int waiting() const { return queue_.waiting(); }

 private:
  using Batch = std::span<Ticket* const>;

  // Waits for the turn of `ticket`, which has joined the queue. Runs `work`, unless another caller
  // has run this ticket's tasks in its batch.
  absl::Status TakeTurn(Ticket& ticket, absl::FunctionRef<absl::Status(cuda::Slot&, Batch)> work);
  void Observe(const Ticket& leader, Batch batch) const;
  // Records a sticky error, and returns what callers are told.
  absl::Status RecordDeviceFailure(const absl::Status& status);

  std::vector<cuda::Slot> slots_;
  Arena& outputs_;
  SlotQueue queue_;
  Observer observer_;
  const std::function<void()> on_failure_;
  mutable std::mutex mutex_;  // Guards `failure_`.
  absl::Status failure_;
};

}  // namespace embag
