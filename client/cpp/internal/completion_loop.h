#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "grpcpp/completion_queue.h"

namespace embag::client::internal {

// A completion queue and the threads that drain it. Unlike gRPC's callback API, it gives each
// client threads of its own, so one client's slow callback never delays another's.
class CompletionLoop {
 public:
  // With no threads, handlers run in AwaitIdle, and the loop is for one thread at a time.
  explicit CompletionLoop(int threads) : thread_count_(threads) {}

  // The loop must be idle.
  ~CompletionLoop();

  grpc::CompletionQueue* queue() { return &queue_; }

  // Starts the threads, unless they run already. Thread-safe.
  void Start();

  // Returns a tag, which the caller must give to one operation on `queue()`. When that completes,
  // one of the threads runs `handler`. Thread-safe.
  void* Expect(std::function<void()> handler);

  // Waits for every expected completion, including those that handlers go on to expect.
  void AwaitIdle();

 private:
  // Runs the next handler, or returns false once the queue is shut down.
  bool RunOne();

  const int thread_count_;
  grpc::CompletionQueue queue_;

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable idle_;
  int64_t expected_ = 0;
  std::vector<std::thread> threads_;  // Empty until needed: blocking calls poll for themselves.
};

}  // namespace embag::client::internal
