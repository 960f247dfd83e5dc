#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/histogram.h"
#include "server/engine/storage/disk/read_queue.h"
#include "server/engine/storage/disk/table_file.h"
#include "server/engine/storage/disk/waiting_calls.h"

namespace embag {

// All that one call needs from the disk.
struct ReadBatch {
  static constexpr int64_t kMostPieceBytes = 32 << 10;

  struct Piece {
    const TableFile* file = nullptr;
    int64_t offset = 0;  // From the start of the file.
    std::span<std::byte> to;
  };

  // Not empty. The pieces of one table are adjacent, in the order of their offsets.
  std::vector<Piece> pieces;
  std::vector<std::shared_ptr<const TableFile>> files;
  // The memory that the pieces point into. Reads may still land after the caller has given up.
  std::shared_ptr<std::byte[]> memory;
};

// Reads batches on threads of its own, with many reads in flight. Thread-safe.
class DiskReader {
 public:
  using Clock = std::chrono::steady_clock;

  struct Options {
    int aio_threads = 1;
    int aio_depth = 128;  // Reads in flight on each of those threads.
    int plain_threads = 32;
    // A batch fails if none of its reads completes for this long.
    Clock::duration patience = std::chrono::seconds(10);
    std::function<absl::StatusOr<std::unique_ptr<ReadQueue>>(int depth)> new_aio_queue =
        NewAioQueue;
    std::function<std::unique_ptr<ReadQueue>()> new_plain_queue = NewPlainQueue;
  };

  struct Totals {
    Counter bytes;
    Counter failures;
    DurationHistogram read_times;
  };

  // `waiting` must outlive it.
  DiskReader(Options options, WaitingCalls& waiting)
      : options_(std::move(options)), waiting_(waiting) {}

  // Starts the threads that will read `file`. Returns the read method, for the log.
  absl::StatusOr<std::string> PrepareFor(const OpenFile& file);

  // Starts reading. The wait ends once all pieces are read and checked, or with UNAVAILABLE.
  // Returns an error, and never calls `waiter`, if too many calls wait or the disk is too busy for
  // `deadline`.
  absl::Status Read(ReadBatch batch, Waiter waiter,
                    Clock::time_point deadline = Clock::time_point::max());

  const Totals& totals() const { return totals_; }

 private:
  struct Job;
  struct Slot;
  // The threads of one read method, AIO or plain, and their jobs.
  struct Lane {
    std::deque<std::shared_ptr<Job>> jobs;  // With pieces still to start, oldest first.
    unsigned turns = 0;
    std::atomic<Clock::time_point> last_result;
    std::condition_variable_any job_arrived;
    std::vector<std::jthread> threads;
  };

  absl::Status CheckProgress(const Job& job, const Lane& lane);
  void Work(Lane& lane, ReadQueue& queue, const std::stop_token& stop);
  static void TakeReads(Lane& lane, std::vector<Slot*>& free, std::vector<FileRead*>& reads);
  void Finish(Slot& slot, Clock::time_point now);

  const Options options_;
  WaitingCalls& waiting_;
  Totals totals_;

  std::mutex mutex_;  // Guards the rest.
  absl::Status aio_refusal_;
  Lane aio_;
  Lane plain_;
};

}  // namespace embag
