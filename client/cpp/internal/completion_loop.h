#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/time/time.h"
#include "grpcpp/completion_queue.h"

namespace embag::client::internal {

// A completion queue and the threads that drain it. Unlike gRPC's callback API, it gives each
// client threads of its own, so one client's slow callback never delays another's.
//
// If a server stops reading and its socket fills up, gRPC completes no operation that sends, even
// after its deadline. So the loop has two kinds of operation. It waits for an expected one before
// it counts as idle, and it never waits for a watched one. Operations that send are watched.
class CompletionLoop {
 public:
  // With no threads, handlers run in AwaitIdle and RunOne, for one thread at a time.
  explicit CompletionLoop(int threads) : thread_count_(threads) {}

  // The loop must be idle. The handlers of watched operations that are still pending never run.
  // They are freed some time after their operations complete.
  ~CompletionLoop();

  grpc::CompletionQueue* queue() { return queue_.get(); }

  // Starts the threads, unless they run already. Thread-safe.
  void Start();

  // Each returns a tag, which the caller must give to one operation on `queue()`. When that
  // completes, `handler` runs. It must own what the operation uses. Thread-safe.
  void* Expect(std::function<void()> handler);
  static void* Watch(std::function<void(bool succeeded)> handler);

  // Runs `work` on the loop as soon as possible, as an expected operation. Thread-safe.
  void Post(std::function<void()> work);

  // Waits for every expected completion, including those that handlers go on to expect.
  void AwaitIdle();

  // Runs the next handler on this thread, or returns false at the deadline.
  bool RunOne(absl::Time deadline = absl::InfiniteFuture());

 private:
  const int thread_count_;
  std::unique_ptr<grpc::CompletionQueue> queue_ = std::make_unique<grpc::CompletionQueue>();
  std::atomic<bool> stopping_ = false;

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable idle_;
  int64_t expected_ = 0;
  std::vector<std::thread> threads_;  // Empty until needed: blocking calls poll for themselves.
};

}  // namespace embag::client::internal
