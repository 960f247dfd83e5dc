#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/engine/query/plan/backend.h"
#include "server/engine/query/updater.h"
#include "server/rpc/rpc_options.h"
#include "server/telemetry/metrics.h"

namespace embag {

// The gRPC server: embag's services, health and reflection.
class RpcServer {
 public:
  // Starts as NOT_SERVING. `backend`, `updater` and `metrics` must outlive the server. An error
  // names the flag at fault.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const RpcOptions& options,
                                                          const Backend& backend, Updater& updater,
                                                          Metrics& metrics);

  // Closes the connections, and waits for any call that is being computed to notice.
  ~RpcServer();

  // Includes the port that was picked.
  const std::string& address() const;
  // The same for --health-listen, or empty.
  std::string health_address() const;

  void SetServing();

  // Says NOT_SERVING, and keeps serving for the shutdown delay. Then answers new calls with
  // UNAVAILABLE, and waits for those in flight. Returns whether they finished in time.
  bool Drain();

 private:
  class Parts;

  explicit RpcServer(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace embag
