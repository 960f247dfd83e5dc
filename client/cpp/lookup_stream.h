#pragma once

#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "embag/client/options.h"
#include "embag/client/requests.h"
#include "embag/client/results.h"

namespace embag::client {

namespace internal {
class Transport;
}  // namespace internal

// Sends lookups over one gRPC stream to one server. For small lookups this saves much of the cost
// of a separate call. For one thread at a time. It must not outlive its client.
//
// The gRPC stream ends if a lookup fails or times out, or if the server stops. The oldest
// unanswered lookup then fails with the cause, and all later ones fail with ABORTED. This object
// stays usable: the next lookup opens a new gRPC stream.
class LookupStream {
 public:
  LookupStream(LookupStream&&) noexcept;
  LookupStream& operator=(LookupStream&&) noexcept;
  ~LookupStream();  // Abandons the lookups that are unanswered.

  // Sends one lookup and waits for its result. Without `timeout`, the stream's timeout applies.
  // FAILED_PRECONDITION if the result of an earlier Send has not been received.
  absl::StatusOr<LookupResult> Lookup(const LookupRequest& request,
                                      std::optional<absl::Duration> timeout = std::nullopt);

  // Sends a lookup without waiting for its result. Send waits only until the previous lookup has
  // been written, and stores the results that arrive meanwhile, so any number of lookups may be
  // sent ahead. It fails only after a fork, or if protobuf cannot encode the request. There is then
  // no result to receive.
  absl::Status Send(const LookupRequest& request);

  // Waits for the result of the oldest lookup that has not been received. FAILED_PRECONDITION if
  // there is none.
  absl::StatusOr<LookupResult> Receive();

 private:
  friend class Client;
  class Pipeline;

  LookupStream(internal::Transport* transport, const CallOptions& options);

  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace embag::client
