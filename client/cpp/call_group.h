#pragma once

#include <memory>

namespace embag::client {

namespace internal {
class CompletionLoop;
class Transport;
}  // namespace internal

// Lets a thread start asynchronous calls on any clients, and then wait for them. Their callbacks
// run on the waiting thread, which saves the switch to a callback thread and back.
//
//   CallGroup group;
//   users.LookupAsync(user_request, [&](auto result) { user = result; }, {.group = &group});
//   items.LookupAsync(item_request, [&](auto result) { item = result; }, {.group = &group});
//   group.Wait();
//
// For one thread at a time. A client must stay alive until Wait has run the callbacks of its calls.
class CallGroup {
 public:
  CallGroup();
  ~CallGroup();  // Waits.

  CallGroup(const CallGroup&) = delete;
  CallGroup& operator=(const CallGroup&) = delete;

  // Runs each call's callback as the call ends, until no call is left. Callbacks may add calls to
  // the group. The group may be used again afterwards.
  void Wait();

 private:
  friend class internal::Transport;

  std::unique_ptr<internal::CompletionLoop> loop_;
};

}  // namespace embag::client
