#include "server/engine/storage/disk/waiting_calls.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/overloaded.h"

namespace embag {

WaitingCalls::WaitingCalls(const Limits& limits)
    : limits_(limits), watcher_(std::bind_front(&WaitingCalls::Watch, this)) {}

absl::Status WaitingCalls::Begin(const std::shared_ptr<Wait>& wait, Waiter waiter) {
  const std::lock_guard lock(mutex_);
  const bool too_many = calls_ >= limits_.calls;
  if (waiter.bytes != 0 && calls_ != 0 && (too_many || bytes_ + waiter.bytes > limits_.bytes)) {
    return OverloadedError(absl::StrCat(calls_.load(), " calls of ", bytes_,
                                        " bytes wait for the disk; try again, or raise ",
                                        too_many ? "--max-queued-calls" : "--max-bytes-in-flight"));
  }
  wait->place_ = waits_.insert(waits_.end(), wait);
  calls_ += waiter.bytes == 0 ? 0 : 1;
  bytes_ += waiter.bytes;
  wait->waiter_ = std::move(waiter);
  if (watcher_is_idle_) first_began_.notify_one();
  return absl::OkStatus();
}

std::function<void(absl::Status)> WaitingCalls::Remove(Wait& wait) {
  Waiter waiter = std::exchange(wait.waiter_, {});
  calls_ -= waiter.bytes == 0 ? 0 : 1;
  bytes_ -= waiter.bytes;
  wait.has_ended_ = true;
  waits_.erase(wait.place_);
  return std::move(waiter.then);
}

void WaitingCalls::End(Wait& wait, absl::Status outcome) {
  std::unique_lock lock(mutex_);
  if (wait.has_ended_) return;
  const auto then = Remove(wait);
  lock.unlock();
  then(std::move(outcome));
}

void WaitingCalls::Watch(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    watcher_is_idle_ = true;
    first_began_.wait(lock, stop, [&] { return !waits_.empty(); });
    watcher_is_idle_ = false;
    first_began_.wait_for(lock, stop, std::chrono::milliseconds(5), [] { return false; });
    std::vector<std::pair<std::function<void(absl::Status)>, absl::Status>> ended;
    for (auto next = waits_.begin(); next != waits_.end();) {
      Wait& wait = **next++;
      absl::Status status = wait.waiter_.keep_waiting();
      if (!status.ok()) ended.emplace_back(Remove(wait), std::move(status));
    }
    lock.unlock();
    for (; !ended.empty(); ended.pop_back()) ended.back().first(std::move(ended.back().second));
    lock.lock();
  }
}

}  // namespace embag
