#pragma once

#include "server/rpc/transport/endpoint.h"
#include "server/rpc/transport/event_loop.h"

namespace embag {

// Answers the calls of `endpoint` that arrive at `loop`, on the threads of `executor`, until the
// server shuts down. Calling it again lets one more call be accepted at the same moment.
//
// Every message of a stream is let in, queued, counted and answered as a unary call is. The next is
// not read before its reply has been sent, and the first failure ends the stream.
void AcceptCalls(Endpoint& endpoint, EventLoop& loop, Executor& executor);

}  // namespace embag
