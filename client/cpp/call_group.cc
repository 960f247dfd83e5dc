#include "embag/client/call_group.h"

#include "embag/client/internal/completion_loop.h"

namespace embag::client {

CallGroup::CallGroup() : loop_(std::make_unique<internal::CompletionLoop>(/*threads=*/0)) {}

CallGroup::~CallGroup() { Wait(); }

void CallGroup::Wait() { loop_->AwaitIdle(); }

}  // namespace embag::client
