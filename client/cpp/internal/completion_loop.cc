#include "embag/client/internal/completion_loop.h"

#include <chrono>
#include <utility>

#include "grpcpp/alarm.h"

namespace embag::client::internal {
namespace {

using Handler = std::function<void(bool)>;
using OwnedQueue = std::unique_ptr<grpc::CompletionQueue>;

constexpr std::chrono::system_clock::time_point kAtOnce;

// Frees the handlers of what has completed on a queue that is shut down. True if none is left.
bool Drain(const OwnedQueue& queue) {
  void* tag = nullptr;
  bool succeeded = false;
  while (true) {
    const auto event = queue->AsyncNext(&tag, &succeeded, kAtOnce);
    if (event != grpc::CompletionQueue::GOT_EVENT) return event == grpc::CompletionQueue::SHUTDOWN;
    delete static_cast<Handler*>(tag);
  }
}

// A queue must outlive its operations. A queue with pending operations is kept in a list, and a
// later call of this function frees it.
void Retire(OwnedQueue queue) {
  struct Retired {
    std::mutex mutex;  // Guards the rest.
    std::vector<OwnedQueue> queues;
    std::chrono::steady_clock::time_point next_sweep;
  };
  static Retired& retired = *new Retired;  // Never destroyed, for the same reason.

  queue->Shutdown();
  if (Drain(queue)) queue.reset();
  const std::lock_guard lock(retired.mutex);
  if (queue) retired.queues.push_back(std::move(queue));
  if (retired.queues.empty() || std::chrono::steady_clock::now() < retired.next_sweep) return;
  std::erase_if(retired.queues, Drain);
  retired.next_sweep = std::chrono::steady_clock::now() + std::chrono::seconds(1);
}

}  // namespace

CompletionLoop::~CompletionLoop() {
  stopping_ = true;
  for (size_t i = 0; i < threads_.size(); ++i) Post([] {});  // Each wakes one thread.
  for (std::thread& thread : threads_) thread.join();
  Retire(std::move(queue_));
}

void CompletionLoop::Start() {
  const std::lock_guard lock(mutex_);
  while (std::ssize(threads_) < thread_count_) {
    threads_.emplace_back([this] {
      while (!stopping_) RunOne();
    });
  }
}

void* CompletionLoop::Expect(std::function<void()> handler) {
  Start();
  const std::lock_guard lock(mutex_);
  ++expected_;
  return Watch([this, handler = std::move(handler)](bool /*succeeded*/) mutable {
    std::exchange(handler, nullptr)();  // Frees its captures before the loop counts as idle.
    const std::lock_guard counting(mutex_);
    if (--expected_ == 0) idle_.notify_all();
  });
}

void* CompletionLoop::Watch(Handler handler) { return new Handler(std::move(handler)); }

void CompletionLoop::Post(std::function<void()> work) {
  const auto alarm = std::make_shared<grpc::Alarm>();
  alarm->Set(queue(), kAtOnce, Expect([alarm, work = std::move(work)] { work(); }));
}

void CompletionLoop::AwaitIdle() {
  while (thread_count_ == 0 && expected_ > 0) RunOne();
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [this] { return expected_ == 0; });
}

bool CompletionLoop::RunOne(absl::Time deadline) {
  void* tag = nullptr;
  bool succeeded = false;
  const auto event = queue_->AsyncNext(&tag, &succeeded, absl::ToChronoTime(deadline));
  if (event != grpc::CompletionQueue::GOT_EVENT) return false;
  const std::unique_ptr<Handler> handler(static_cast<Handler*>(tag));
  (*handler)(succeeded);
  return true;
}

}  // namespace embag::client::internal
