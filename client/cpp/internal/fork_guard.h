// A process that is forked while gRPC runs shares its parent's sockets and poller. A call in the
// child could receive the parent's reply, or the parent could receive the child's. Closing a
// connection in the child would close it for the parent too. So such a child never touches gRPC.
#pragma once

#include <memory>

#include "absl/status/status.h"

namespace embag::client::internal {

// Call it before gRPC is first used.
void WatchForks();

// FAILED_PRECONDITION in such a child, and in its descendants.
const absl::Status& ForkStatus();

// In such a child, leaks an object that the parent made, because destroying it would touch gRPC.
template <class T>
void LeaveToParent(std::unique_ptr<T>& owned) {
  if (!ForkStatus().ok())
    static_cast<void>(owned.release());  // NOLINT(bugprone-unused-return-value)
}

}  // namespace embag::client::internal
