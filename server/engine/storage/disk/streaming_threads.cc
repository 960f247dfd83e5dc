#include "server/engine/storage/disk/streaming_threads.h"

#include <functional>
#include <utility>

namespace embag {

StreamingThreads::StreamingThreads(int threads, WaitingCalls& waiting) : waiting_(waiting) {
  while (std::ssize(threads_) < threads) {
    threads_.emplace_back(std::bind_front(&StreamingThreads::Work, this));
  }
}

absl::Status StreamingThreads::Run(Waiter waiter) {
  const auto wait = std::make_shared<WaitingCalls::Wait>();
  const std::lock_guard lock(mutex_);
  std::erase_if(queue_, [](const auto& other) { return other.expired(); });
  queue_.push_back(wait);
  absl::Status status = waiting_.Begin(wait, std::move(waiter));
  status.ok() ? call_arrived_.notify_one() : queue_.pop_back();
  return status;
}

void StreamingThreads::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (call_arrived_.wait(lock, stop, [&] { return !queue_.empty(); })) {
    const std::shared_ptr<WaitingCalls::Wait> wait = queue_.front().lock();
    queue_.pop_front();
    lock.unlock();
    if (wait != nullptr) waiting_.End(*wait, absl::OkStatus());
    lock.lock();
  }
}

}  // namespace embag
