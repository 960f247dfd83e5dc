#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "common/base/acceptor.h"
#include "server/telemetry/metrics.h"

struct MHD_Daemon;

namespace embag {

// Serves http://HOST:PORT/metrics on one thread, which no idle or slow connection holds up.
class MetricsServer {
 public:
  // `metrics` must outlive it.
  explicit MetricsServer(const Metrics& metrics);
  ~MetricsServer();

  // Port 0 picks a free one.
  absl::Status Start(const std::string& address);

  // Includes the port that was picked.
  const std::string& address() const { return acceptor_.address(); }

 private:
  class Handler;

  const std::unique_ptr<Handler> handler_;
  MHD_Daemon* daemon_ = nullptr;
  Acceptor acceptor_;
};

}  // namespace embag
