#include "client/cli/load.h"

#include <sys/prctl.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <ctime>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/time/clock.h"

namespace embag::cli {
namespace {

absl::Duration ProcessCpuTime() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

class LoadRun {
 public:
  LoadRun(const LoadOptions& options, absl::Duration timeout)
      : options_(options), timeout_(timeout), report_{.elapsed = options.duration} {}

  LoadReport Run(absl::FunctionRef<void(DueCall)> start, absl::FunctionRef<void(int)> finish) {
    std::vector<std::jthread> threads;
    {
      const std::lock_guard starting(mutex_);
      for (int i = 0; i < options_.threads; ++i) {
        threads.emplace_back([this, i, start, finish] {
          MakeCalls(i, start);
          finish(i);
        });
      }
      start_ = Clock::now();
    }
    threads.clear();
    std::unique_lock lock(mutex_);
    call_ended_.wait(lock, [this] { return in_flight_ == 0; });
    if (cpu_at_start_) report_.cpu = ProcessCpuTime() - *cpu_at_start_;
    report_.unsent = unsent_;
    return report_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  absl::Duration Now() const { return absl::FromChrono(Clock::now() - start_); }

  void MakeCalls(int thread, absl::FunctionRef<void(DueCall)> start) {
    prctl(PR_SET_TIMERSLACK, 1UL);  // By default a sleep runs 50 us over, which would be counted.
    { const std::lock_guard started(mutex_); }
    while (true) {
      const int64_t index = next_index_++;
      const absl::Duration due = options_.rate ? absl::Seconds(index) / *options_.rate : Now();
      if (due >= options_.warm_up + options_.duration) return;
      absl::SleepFor(due - Now());
      AwaitRoom(due);
      const absl::Duration left = due + timeout_ - Now();
      if (left <= absl::ZeroDuration()) {
        if (due >= options_.warm_up) ++unsent_;
        Record(due, absl::DeadlineExceededError("held back past its timeout"));
        continue;
      }
      start({thread, index, left, [this, due](const auto& version) { Record(due, version); }});
    }
  }

  void AwaitRoom(absl::Duration due) {
    std::unique_lock lock(mutex_);
    call_ended_.wait(lock, [this] { return in_flight_ < options_.max_in_flight; });
    ++in_flight_;
    if (!cpu_at_start_ && due >= options_.warm_up) cpu_at_start_ = ProcessCpuTime();
  }

  void Record(absl::Duration due, const absl::StatusOr<uint64_t>& version) {
    const absl::Duration ended = Now();
    const std::lock_guard lock(mutex_);
    --in_flight_;
    call_ended_.notify_one();
    if (due < options_.warm_up) return;
    report_.elapsed = std::max(report_.elapsed, ended - options_.warm_up);
    report_.first_failure.Update(version.status());
    if (version.ok()) {
      report_.latencies.Add(ended - due);
      ++report_.versions[*version];
    } else {
      ++report_.failures[version.status().code()];
    }
  }

  const LoadOptions& options_;
  const absl::Duration timeout_;
  Clock::time_point start_;
  std::atomic<int64_t> next_index_ = 0;
  std::atomic<int64_t> unsent_ = 0;

  std::mutex mutex_;  // Guards the members below, and holds the threads back until `start_` is set.
  std::condition_variable call_ended_;
  int in_flight_ = 0;
  std::optional<absl::Duration> cpu_at_start_;
  LoadReport report_;
};

}  // namespace

LoadReport RunLoad(const LoadOptions& options, absl::Duration timeout,
                   absl::FunctionRef<void(DueCall)> start, absl::FunctionRef<void(int)> finish) {
  return LoadRun(options, timeout).Run(start, finish);
}

}  // namespace embag::cli
