#include "server/rpc/admission/job_queue.h"

#include <chrono>

#include "common/base/overloaded.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"

namespace embag {

absl::Status JobQueue::Push(const Job& job, Backlog elsewhere) {
  if (job.new_call == nullptr) {
    // The front job's arrival tells newcomers how long the wait is.
    const auto arrival = empty() ? Caller::Clock::now() : front().arrival;
    jobs_.push_front({.work = job.work, .length = job.length, .arrival = arrival});
    return absl::OkStatus();
  }
  if (!empty() || elsewhere.jobs > 0) EMBAG_RETURN_IF_ERROR(CheckRoomFor(job, elsewhere));
  jobs_.push_back(job);
  bytes_ += job.bytes;
  return absl::OkStatus();
}

Job JobQueue::Pop() {
  const Job job = jobs_.front();
  jobs_.pop_front();
  bytes_ -= job.bytes;
  return job;
}

absl::Status JobQueue::CheckRoomFor(const Job& job, Backlog elsewhere) const {
  const Backlog all{std::ssize(jobs_) + elsewhere.jobs, bytes_ + elsewhere.bytes};
  const bool too_many = all.jobs >= max_jobs_;
  if (too_many || all.bytes + job.bytes > max_bytes_) {
    metrics_.shed_for_queue.Add(1);
    return OverloadedError(
        fmt::format("{} calls of {} bytes wait for a thread; try again, or raise {}", all.jobs,
                    all.bytes, too_many ? "--max-queued-calls" : "--max-bytes-in-flight"));
  }
  if (empty()) return absl::OkStatus();
  const auto wait = job.arrival - jobs_.front().arrival;
  if (!WouldMissDeadline(wait, job.deadline - job.arrival)) return absl::OkStatus();
  metrics_.shed_for_deadline.Add(1);
  return OverloadedError(fmt::format(
      "calls wait {} ms or more for a thread, too long for this call's deadline; try again",
      wait / std::chrono::milliseconds(1)));
}

}  // namespace embag
