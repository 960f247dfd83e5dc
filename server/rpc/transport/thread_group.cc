#include "server/rpc/transport/thread_group.h"

#include <utility>

#include "absl/status/status.h"

namespace embag {
namespace {

// Threads that take turns find their caches cold, which adds a tenth to a lookup of 64 samples. So
// while long jobs come one at a time, one thread does them all.
constexpr int kJobsAfterOverlap = 64;
// So that a flood of calls to refuse leaves time for those that were let in.
constexpr int kMostEventsBetweenJobs = 64;
// How often to look for a backlog while none is known. Looking before every job would add 5% to a
// small call.
constexpr unsigned kJobsPerLook = 4;
// A group that always has jobs of its own still compares this often, so that older jobs do not wait
// behind another group's long calls.
constexpr unsigned kOwnJobsPerComparison = 16;

// While a thread fires the events of a group's loop: that group, and the jobs that they submit.
thread_local const ThreadGroup* firing_group = nullptr;
thread_local std::vector<Job> fired_jobs;

}  // namespace

ThreadGroup::ThreadGroup(EventLoop& loop, JobQueue jobs, int jobs_at_once)
    : loop_(loop), jobs_at_once_(jobs_at_once), jobs_(std::move(jobs)) {}

void ThreadGroup::Start(std::vector<ThreadGroup*> others) {
  others_ = std::move(others);
  for (int i = 0; i <= jobs_at_once_; ++i) threads_.emplace_back([this] { Work(); });
}

void ThreadGroup::Stop() {
  Lock lock(mutex_);
  stopped_ = true;
  lock.unlock();
  needed_.notify_all();
  threads_.clear();
}

void ThreadGroup::Submit(const Job& job) {
  if (firing_group == this) return fired_jobs.push_back(job);
  std::vector<Job> jobs = {job};
  Lock lock(mutex_);
  Enqueue(jobs, lock);
  if (HasFreeThread()) needed_.notify_one();
  PublishAndUnlock(lock);
}

void ThreadGroup::WakeIfStalled() {
  Lock lock(mutex_);
  if (!std::exchange(was_polled_, false) && !is_polled_) needed_.notify_one();
  const bool needs_help = !jobs_.empty() && !HasFreeThread();
  lock.unlock();
  if (needs_help) WakeIdleGroup();
}

void ThreadGroup::Work() {
  Lock lock(mutex_);
  while (!stopped_) {
    if (ThreadGroup* busy = FindGroupToHelp()) {
      RunJobOf(*busy, lock);
    } else if (HasFreeThread() && !jobs_.empty()) {
      RunOwnJob(lock);
    } else if (!is_polled_) {
      Poll(lock);
    } else {
      needed_.wait(lock);
    }
  }
}

void ThreadGroup::RunOwnJob(Lock& lock) {
  const Job job = jobs_.Pop();
  ++running_;
  const bool has_backlog = !jobs_.empty();
  const bool wakes_own = (has_backlog && HasFreeThread()) || NeedsStandIn(job);
  const bool wakes_others = has_backlog && !HasFreeThread();
  const bool looks = has_backlog || is_polled_ || job.length != Job::Length::kShort;
  if (jobs_expecting_overlap_ > 0) --jobs_expecting_overlap_;
  PublishAndUnlock(lock);
  if (wakes_own) needed_.notify_one();
  if (wakes_others) WakeIdleGroup();
  job.work->Run();
  // Twice, because after an operation has ended gRPC returns from one look without polling.
  if (looks) FireReadyEvents(/*misses=*/2);
  lock.lock();
  --running_;
  Enqueue(fired_jobs, lock);
  if (!jobs_.empty()) jobs_expecting_overlap_ = kJobsAfterOverlap;
}

// Whether another thread should poll while `job` runs.
bool ThreadGroup::NeedsStandIn(const Job& job) const {
  if (is_polled_ || job.length == Job::Length::kShort) return false;
  if (!HasFreeThread() && others_.empty()) return false;  // No one could run what it reads.
  return job.length == Job::Length::kUnknown || jobs_expecting_overlap_ > 0;
}

ThreadGroup* ThreadGroup::FindGroupToHelp() {
  if (others_.empty() || !HasFreeThread()) return nullptr;
  if (!jobs_.empty() && ++own_jobs_ % kOwnJobsPerComparison != 0) return nullptr;
  // Set before looking, so that a backlog that arrives just afterwards wakes this group.
  if (jobs_.empty() && !is_idle_) is_idle_ = true;
  for (size_t i = 0; i < others_.size(); ++i) {
    ThreadGroup* other = others_[next_other_++ % others_.size()];
    if (other->backlog_.load().jobs > 0) return other;
  }
  return nullptr;
}

void ThreadGroup::RunJobOf(ThreadGroup& busy, Lock& lock) {
  ++running_;
  const bool has_free_thread = HasFreeThread();
  const bool has_backlog = !jobs_.empty();
  const bool is_polled = is_polled_;
  const auto own_oldest = has_backlog ? jobs_.front().arrival : Caller::Clock::time_point::max();
  PublishAndUnlock(lock);
  if (const std::optional<Job> job = busy.PopIfOlderThan(own_oldest)) {
    const bool more_wait = has_backlog || busy.backlog_.load().jobs > 0;
    if (!is_polled || (more_wait && has_free_thread)) needed_.notify_one();
    if (more_wait && !has_free_thread) WakeIdleGroup();
    job->work->Run();
  }
  lock.lock();
  --running_;
}

std::optional<Job> ThreadGroup::PopIfOlderThan(Caller::Clock::time_point arrival) {
  Lock lock(mutex_);
  std::optional<Job> job;
  if (!jobs_.empty() && jobs_.front().arrival < arrival) job = jobs_.Pop();
  PublishAndUnlock(lock);
  return job;
}

void ThreadGroup::WakeIdleGroup() {
  for (ThreadGroup* other : others_) {
    if (!other->is_idle_ || !other->is_idle_.exchange(false)) continue;
    const std::lock_guard lock(other->mutex_);
    if (other->HasFreeThread()) return other->needed_.notify_one();
  }
}

void ThreadGroup::Poll(Lock& lock) {
  is_polled_ = true;
  const bool has_backlog = !jobs_.empty();
  const bool looks = HasFreeThread() && ++polls_ % kJobsPerLook == 0;
  PublishAndUnlock(lock);
  if (has_backlog) WakeIdleGroup();
  bool is_running = true;
  firing_group = this;
  while (is_running && fired_jobs.empty()) is_running = loop_.FireNext();
  firing_group = nullptr;
  if (is_running && looks) FireReadyEvents(/*misses=*/1);
  lock.lock();
  is_polled_ = false;
  was_polled_ = true;
  stopped_ |= !is_running;
  Enqueue(fired_jobs, lock);
}

// Finds the calls that wait out of sight, in gRPC or in sockets.
void ThreadGroup::FireReadyEvents(int misses) {
  firing_group = this;
  for (int events = 0; misses > 0 && events < kMostEventsBetweenJobs; ++events) {
    if (!loop_.FireReady()) --misses;
  }
  firing_group = nullptr;
}

// Empties `jobs`. Gives up the lock only if some are refused.
void ThreadGroup::Enqueue(std::vector<Job>& jobs, Lock& lock) {
  std::vector<std::pair<Refusable*, absl::Status>> refusals;
  for (const Job& job : jobs) {
    if (running_ > 0 || !jobs_.empty()) jobs_expecting_overlap_ = kJobsAfterOverlap;
    Backlog elsewhere;
    if (!jobs_.empty() || !HasFreeThread()) {  // Else it starts at once.
      for (const ThreadGroup* other : others_) {
        const PackedBacklog backlog = other->backlog_;
        elsewhere.jobs += backlog.jobs;
        elsewhere.bytes += int64_t{backlog.kibibytes} << 10;
      }
    }
    absl::Status queued = jobs_.Push(job, elsewhere);
    if (!queued.ok()) refusals.emplace_back(job.new_call, std::move(queued));
  }
  jobs.clear();
  if (refusals.empty()) return;
  PublishAndUnlock(lock);
  for (const auto& [call, reason] : refusals) call->Refuse(reason);
  lock.lock();
}

void ThreadGroup::PublishAndUnlock(Lock& lock) {
  const auto [jobs, bytes] = jobs_.backlog();
  const PackedBacklog backlog{static_cast<uint32_t>(jobs), static_cast<uint32_t>(bytes >> 10)};
  if (!others_.empty() && backlog_.load() != backlog) backlog_ = backlog;
  lock.unlock();
}

}  // namespace embag
