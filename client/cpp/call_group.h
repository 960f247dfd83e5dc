#pragma once

#include <memory>

namespace embag::client {

namespace internal {
class CompletionLoop;
class Transport;
}  // namespace internal

// Lets a thread start asynchronous calls, on any clients, and then wait for them itself, which
// spares the hand-over to a callback thread and back.
//
//   CallGroup group;
//   users.LookupAsync(user_request, [&](auto result) { user = result; }, {.group = &group});
//   items.LookupAsync(item_request, [&](auto result) { item = result; }, {.group = &group});
//   group.Wait();
//
// For one thread at a time. A client must outlive the wait for its calls.
class CallGroup {
 public:
  CallGroup();
  ~CallGroup();  // Waits.

  CallGroup(const CallGroup&) = delete;
  CallGroup& operator=(const CallGroup&) = delete;

  // Runs each call's callback as the call ends, until none is left. Callbacks may add calls to the
  // group, and it may be used again afterwards.
  void Wait();

 private:
  friend class internal::Transport;

  std::unique_ptr<internal::CompletionLoop> loop_;
};

}  // namespace embag::client
