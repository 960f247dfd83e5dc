#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "server/rpc/admission/job_queue.h"
#include "server/rpc/transport/event_loop.h"

namespace embag {

// A few threads that poll one loop and answer what they find. One polls while the others sleep, and
// it runs the job that it has read itself, so a small call wakes no other thread and takes the
// group's lock twice. The others join in when jobs queue up or overlap, or when one takes many
// milliseconds.
//
// There is one more thread than may run jobs. So however long those take, calls are still read,
// refused or queued, cancellations are seen, and health is answered.
//
// gRPC binds a connection to one loop. So a group with a free thread takes jobs that wait in other
// groups, and a queue's bounds count what waits in all of them.
class ThreadGroup final : public Executor {
 public:
  ThreadGroup(EventLoop& loop, JobQueue jobs, int jobs_at_once);

  // The `others` must not be destroyed before Stop.
  void Start(std::vector<ThreadGroup*> others);
  // Joins the threads. Stop the loop first.
  void Stop();

  // From an event of the group's loop, this takes no lock and wakes no thread.
  void Submit(const Job& job) override;

  // Call it regularly. Wakes a thread if the loop has not been polled since the last time.
  void WakeIfStalled();

  EventLoop& loop() { return loop_; }

 private:
  using Lock = std::unique_lock<std::mutex>;

  // A Backlog in one word.
  struct alignas(8) PackedBacklog {
    uint32_t jobs = 0;
    uint32_t kibibytes = 0;

    bool operator==(const PackedBacklog&) const = default;
  };

  void Work();
  // Each of these releases the lock while it works.
  void RunOwnJob(Lock& lock);
  void RunJobOf(ThreadGroup& busy, Lock& lock);
  void Poll(Lock& lock);
  void Enqueue(std::vector<Job>& jobs, Lock& lock);

  // These need the lock.
  bool HasFreeThread() const { return running_ < jobs_at_once_; }
  bool NeedsStandIn(const Job& job) const;
  ThreadGroup* FindGroupToHelp();
  void PublishAndUnlock(Lock& lock);

  // These must be called without the lock.
  void FireReadyEvents(int misses);
  void WakeIdleGroup();
  std::optional<Job> PopIfOlderThan(Caller::Clock::time_point arrival);

  EventLoop& loop_;
  const int jobs_at_once_;
  std::vector<ThreadGroup*> others_;
  std::vector<std::jthread> threads_;

  // What the other groups read without the lock. A job that starts at once changes neither.
  alignas(64) std::atomic<PackedBacklog> backlog_{PackedBacklog{0, 0}};
  // The group went idle, and has not been woken since.
  alignas(64) std::atomic<bool> is_idle_ = false;

  alignas(64) std::mutex mutex_;  // Guards the rest.
  JobQueue jobs_;
  int running_ = 0;
  unsigned polls_ = 0;
  unsigned own_jobs_ = 0;
  size_t next_other_ = 0;
  int jobs_expecting_overlap_ = 0;  // Counts down from the last time that two jobs overlapped.
  bool was_polled_ = false;         // Since WakeIfStalled last looked.
  bool is_polled_ = false;
  bool stopped_ = false;
  std::condition_variable needed_;
};

}  // namespace embag
