// Calls that wait for a thread.
#pragma once

#include <cstdint>
#include <deque>

#include "absl/status/status.h"
#include "server/engine/query/plan/calls.h"
#include "server/telemetry/metrics.h"

namespace embag {

class Runnable {
 public:
  virtual void Run() = 0;

 protected:
  ~Runnable() = default;
};

class Refusable {
 public:
  virtual void Refuse(const absl::Status& reason) = 0;

 protected:
  ~Refusable() = default;
};

struct Job {
  enum class Length {
    kShort,  // Likely to be done before another thread would be awake.
    kLong,
    kUnknown,  // It may even sleep.
  };

  Runnable* work = nullptr;
  Length length = Length::kUnknown;
  // Null if `work` is the rest of a call that has begun. The fields below are then not read.
  Refusable* new_call = nullptr;
  int64_t bytes = 0;
  Caller::Clock::time_point arrival;
  Caller::Clock::time_point deadline = Caller::Clock::time_point::max();
};

// What waits in one or more queues.
struct Backlog {
  int64_t jobs = 0;
  int64_t bytes = 0;
};

// First in, first out, except that a resumed call goes to the front. A new call that would wait too
// long is refused on arrival. That wastes the least work, and leaves the caller the most time to
// try another replica. Not thread-safe.
class JobQueue {
 public:
  JobQueue(int64_t max_jobs, int64_t max_bytes, LoadMetrics& metrics)
      : max_jobs_(max_jobs), max_bytes_(max_bytes), metrics_(metrics) {}

  // UNAVAILABLE if the job is refused. `elsewhere` is the backlog of other queues, which counts
  // against the same bounds. If nothing waits at all, any job is accepted.
  absl::Status Push(const Job& job, Backlog elsewhere = {});
  Job Pop();

  bool empty() const { return jobs_.empty(); }
  const Job& front() const { return jobs_.front(); }
  Backlog backlog() const { return {std::ssize(jobs_), bytes_}; }

 private:
  absl::Status CheckRoomFor(const Job& job, Backlog elsewhere) const;

  const int64_t max_jobs_;
  const int64_t max_bytes_;
  LoadMetrics& metrics_;
  std::deque<Job> jobs_;
  int64_t bytes_ = 0;
};

// Threads that run the jobs of a queue.
class Executor {
 public:
  // Runs the job or refuses it, now or later. Thread-safe.
  virtual void Submit(const Job& job) = 0;

 protected:
  ~Executor() = default;
};

}  // namespace embag
