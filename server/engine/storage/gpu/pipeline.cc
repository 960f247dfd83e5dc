#include "server/engine/storage/gpu/pipeline.h"

#include <algorithm>
#include <exception>
#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "embag/kernels/cuda/pool_pieces.h"
#include "embag/kernels/cuda/score_pieces.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/storage/gpu/column_slices.h"

namespace embag {
namespace {

// By their specifications, a data-centre GPU reads its memory some 64 times as fast as its link to
// the host copies.
constexpr int64_t kReadsPerCopy = 64;

Traffic RoomOf(const cuda::Slot& slot) {
  return {slot.input.bytes, slot.output.bytes * kReadsPerCopy, slot.output.bytes};
}

// An estimate. If it is too low, a batch takes one more piece.
Traffic TrafficOf(std::span<const PoolTask> tasks) {
  Traffic total;
  for (const PoolTask& task : tasks) {
    const int64_t rows = std::ssize(task.bags.rows);
    const int64_t bags = task.bags.count();
    const int64_t per_row = sizeof(RowAddress) + (task.bags.weights == nullptr ? 0 : sizeof(float));
    total = total + Traffic{int64_t{sizeof(cuda::PoolFeature)} + rows * per_row + bags * 4,
                            rows * task.layout.row_bytes(),
                            bags * task.layout.width * SizeOf(PoolAccumulator(task.layout))};
  }
  return total;
}

// Runs a function at most once. An exception is rethrown only in Finish, because until then the
// device or another caller may be using this call's memory.
class RunOnce {
 public:
  explicit RunOnce(absl::FunctionRef<void()> function) : function_(function) {}

  void Run() noexcept {
    if (std::exchange(done_, true)) return;
    try {
      function_();
    } catch (...) {
      thrown_ = std::current_exception();
    }
  }

  void Finish() {
    Run();
    if (thrown_) std::rethrow_exception(thrown_);
  }

 private:
  absl::FunctionRef<void()> function_;
  bool done_ = false;
  std::exception_ptr thrown_;
};

// Ends `pieces` early: once the call is abandoned, or after `most_pieces`.
class BoundedPieces final : public cuda::Pieces {
 public:
  BoundedPieces(cuda::Pieces& pieces, const Context& context, int64_t most_pieces = INT64_MAX)
      : pieces_(pieces), context_(context), pieces_left_(most_pieces) {}

  bool done() const override { return pieces_left_ == 0 || pieces_.done() || context_.Abandoned(); }
  absl::StatusOr<cuda::Piece> Pack(const cuda::Slot& slot) override { return pieces_.Pack(slot); }
  void Unpack(const cuda::Slot& slot) override {
    pieces_.Unpack(slot);
    --pieces_left_;
  }

 private:
  cuda::Pieces& pieces_;
  const Context context_;
  int64_t pieces_left_;
};

absl::Status Unavailable(const absl::Status& failure) {
  return absl::UnavailableError(
      absl::StrCat("the GPU has failed; try another replica (", failure.message(), ")"));
}

// A single write, as of a table that is loading, needs no kernel to put it in place.
absl::Status Upload(const cuda::DeviceWrite& write, cuda::Slot& slot) {
  std::byte* const pinned = slot.input.host.get();
  for (int64_t done = 0; done < std::ssize(write.from); done += slot.input.bytes) {
    const int64_t bytes = std::min(slot.input.bytes, std::ssize(write.from) - done);
    std::copy_n(&write.from[done], bytes, pinned);
    const absl::Status queued = slot.stream->Upload(write.to + done, pinned, bytes);
    EMBAG_RETURN_IF_ERROR(slot.stream->Wait());
    EMBAG_RETURN_IF_ERROR(queued);
  }
  return absl::OkStatus();
}

}  // namespace

Pipeline::Pipeline(std::vector<cuda::Slot> slots, Arena& outputs, std::function<void()> on_failure)
    : slots_(std::move(slots)),
      outputs_(outputs),
      queue_(static_cast<int>(slots_.size()), RoomOf(slots_.front())),
      on_failure_(std::move(on_failure)) {}

bool Pipeline::CanPool(const RowLayout& layout) const {
  return ColumnSlices::CanFit(layout, slots_.front().output.bytes);
}

bool Pipeline::CanScore(const RowLayout& layout) const {
  return cuda::LeastScoreInputBytes(layout) <= slots_.front().input.bytes;
}

std::shared_ptr<void> Pipeline::TakeOutputMemory(int64_t bytes) {
  // In this order, because a call gives its memory back only after it has recorded the failure.
  std::shared_ptr<void> memory = outputs_.Take(bytes);
  return failure().ok() ? memory : nullptr;
}

absl::Status Pipeline::Pool(std::span<const PoolTask> tasks, absl::FunctionRef<void()> meanwhile,
                            const Context& context) {
  const ColumnSlices slices(tasks, slots_.front().output.bytes);
  Ticket ticket(TrafficOf(slices.tasks()), slices.tasks());
  RunOnce other_work(meanwhile);
  if (!queue_.Join(ticket)) other_work.Run();
  EMBAG_RETURN_IF_ERROR(TakeTurn(ticket, [&](cuda::Slot& slot, Batch batch) {
    Observe(ticket, batch);
    std::vector<PoolTask> all_tasks(ticket.tasks().begin(), ticket.tasks().end());
    for (const Ticket* other : batch) {
      all_tasks.insert(all_tasks.end(), other->tasks().begin(), other->tasks().end());
    }
    cuda::PoolPieces pieces(all_tasks, output_memory());
    // The other calls of a batch still want their share.
    BoundedPieces wanted(pieces, batch.empty() ? context : Context{});
    return cuda::RunPieces(wanted, slot, [&] { other_work.Run(); });
  }));
  other_work.Finish();
  slices.Finish();
  return absl::OkStatus();
}

absl::Status Pipeline::Score(std::span<const cuda::ScoreJob> jobs, const Context& context) {
  const Traffic room = RoomOf(slots_.front());
  cuda::ScorePieces pieces(jobs);
  while (!pieces.done() && !context.Abandoned()) {
    const int64_t read_bytes = pieces.Prepare(room.upload_bytes, room.download_bytes);
    BoundedPieces piece(pieces, {}, /*most_pieces=*/1);
    EMBAG_RETURN_IF_ERROR(Run(piece, {.read_bytes = read_bytes}, context));
  }
  return absl::OkStatus();
}

absl::Status Pipeline::Run(cuda::Pieces& pieces, const Traffic& traffic, const Context& context) {
  Ticket ticket(traffic);
  queue_.Join(ticket);
  return TakeTurn(ticket, [&](cuda::Slot& slot, Batch batch) {
    Observe(ticket, batch);
    BoundedPieces wanted(pieces, context);
    return cuda::RunPieces(wanted, slot);
  });
}

absl::Status Pipeline::Scatter(std::span<const cuda::DeviceWrite> writes) {
  Traffic traffic;
  for (const cuda::DeviceWrite& write : writes) traffic.upload_bytes += std::ssize(write.from);
  Ticket ticket(traffic);
  queue_.Join(ticket);
  return TakeTurn(ticket, [&](cuda::Slot& slot, Batch) {
    cuda::ScatterPieces pieces(writes);
    return writes.size() == 1 ? Upload(writes.front(), slot) : cuda::RunPieces(pieces, slot);
  });
}

absl::Status Pipeline::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

absl::Status Pipeline::TakeTurn(Ticket& ticket,
                                absl::FunctionRef<absl::Status(cuda::Slot&, Batch)> work) {
  if (const std::optional<int> number = queue_.Await(ticket)) {
    cuda::Slot& slot = slots_[*number];
    absl::Status status = failure();
    try {
      status = RecordDeviceFailure(status.ok() ? work(slot, queue_.TakeBatch(ticket)) : status);
    } catch (const std::bad_alloc&) {
      status = RecordDeviceFailure(slot.stream->Wait());
      status.Update(absl::UnavailableError("the server is out of memory"));
    }
    queue_.Leave(ticket, status);
  }
  return SlotQueue::Outcome(ticket);
}

void Pipeline::Observe(const Ticket& leader, Batch batch) const {
  const auto now = std::chrono::steady_clock::now();
  observer_.call_waited(now - leader.arrival());
  for (const Ticket* other : batch) observer_.call_waited(now - other->arrival());
  observer_.batch_started(1 + std::ssize(batch));
}

absl::Status Pipeline::RecordDeviceFailure(const absl::Status& status) {
  // A caller takes RESOURCE_EXHAUSTED to mean that a retry is futile.
  if (absl::IsResourceExhausted(status)) return absl::UnavailableError(status.message());
  if (!cuda::IsSticky(status)) return status;
  std::unique_lock lock(mutex_);
  if (!failure_.ok()) return Unavailable(failure_);
  failure_ = status;
  lock.unlock();
  on_failure_();
  return Unavailable(status);
}

}  // namespace embag
