#pragma once

#include <memory>
#include <utility>

#include "common/base/counter.h"
#include "common/base/event.h"
#include "grpcpp/completion_queue.h"

namespace embag {

// A completion queue whose tags are events. It has no thread: whoever polls it fires them, so an
// event must be short. Thread-safe.
class EventLoop {
 public:
  // Held by anything that may still start an operation, since a queue rejects those after shutdown.
  class Hold {
   public:
    explicit Hold(EventLoop& loop) : holds_(loop.holds_) { holds_.Begin(); }
    Hold(const Hold&) = delete;
    ~Hold() { holds_.End(); }

   private:
    InFlightCounter& holds_;
  };

  explicit EventLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue)
      : queue_(std::move(queue)) {}

  grpc::ServerCompletionQueue* queue() { return queue_.get(); }

  // Waits on the network for an event, and fires it. False once the loop has stopped.
  bool FireNext();
  // Fires an event if one is ready, without waiting. False if there is none.
  bool FireReady();

  // Waits until no Hold is left, so shut the server down first, and keep polling meanwhile.
  void Stop();

 private:
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  InFlightCounter holds_;
};

// An event that calls a member of its owner, who may delete itself there.
template <class Owner>
class Step final : Event {
 public:
  Step(Owner& owner, void (Owner::*run)(bool ok)) : owner_(owner), run_(run) {}

  void* tag() { return static_cast<Event*>(this); }

 private:
  void Fire(bool ok) override { (owner_.*run_)(ok); }

  Owner& owner_;
  void (Owner::*run_)(bool ok);
};

}  // namespace embag
