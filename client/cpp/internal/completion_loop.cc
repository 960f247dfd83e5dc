#include "embag/client/internal/completion_loop.h"

#include <memory>
#include <utility>

namespace embag::client::internal {

CompletionLoop::~CompletionLoop() {
  queue_.Shutdown();
  for (std::thread& thread : threads_) thread.join();
}

void CompletionLoop::Start() {
  const std::lock_guard lock(mutex_);
  while (std::ssize(threads_) < thread_count_) {
    threads_.emplace_back([this] {
      while (RunOne()) continue;
    });
  }
}

void* CompletionLoop::Expect(std::function<void()> handler) {
  Start();
  const std::lock_guard lock(mutex_);
  ++expected_;
  return new std::function<void()>(std::move(handler));
}

void CompletionLoop::AwaitIdle() {
  while (thread_count_ == 0 && expected_ > 0) RunOne();
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [this] { return expected_ == 0; });
}

bool CompletionLoop::RunOne() {
  void* tag = nullptr;
  bool ok = false;
  if (!queue_.Next(&tag, &ok)) return false;
  std::unique_ptr<std::function<void()>> handler(static_cast<std::function<void()>*>(tag));
  (*handler)();
  handler.reset();
  const std::lock_guard lock(mutex_);
  if (--expected_ == 0) idle_.notify_all();
  return true;
}

}  // namespace embag::client::internal
