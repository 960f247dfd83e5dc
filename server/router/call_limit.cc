#include "server/router/call_limit.h"

#include <utility>

#include "common/base/overloaded.h"
#include "fmt/format.h"

namespace embag {

absl::StatusOr<bool> CallLimit::Enter(Caller::Clock::time_point deadline,
                                      std::function<void()> admit) {
  const std::lock_guard lock(mutex_);
  if (waiting_ < most_waiting_) {
    ++waiting_;
    return true;
  }
  const Caller::Clock::time_point now = Caller::Clock::now();
  const bool is_full = std::ssize(queue_) >= most_queued_;
  if (!queue_.empty() &&
      (is_full || WouldMissDeadline(now - queue_.front().since, deadline - now))) {
    (is_full ? metrics_.shed_for_queue : metrics_.shed_for_deadline).Add(1);
    return OverloadedError(
        fmt::format("{} calls wait for shards and {} more for their turn; try again, or raise "
                    "--route-waiting-calls",
                    waiting_, queue_.size()));
  }
  queue_.push_back({now, std::move(admit)});
  return false;
}

void CallLimit::Leave() {
  std::unique_lock lock(mutex_);
  if (queue_.empty()) {
    --waiting_;
    return;
  }
  const std::function<void()> admit = std::move(queue_.front().admit);
  queue_.pop_front();
  lock.unlock();
  admit();
}

}  // namespace embag
