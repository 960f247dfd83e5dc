// The commands that poll a server until it is ready.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/cli/connection.h"

namespace embag::cli {

struct HealthOptions {
  std::string service;
  absl::Duration wait;  // How long to keep asking.
  bool json = false;
};

// OK only if the server says SERVING.
absl::Status RunHealth(const Connection& connection, const HealthOptions& options);

inline constexpr absl::Duration kDefaultWait = absl::Minutes(10);  // A large version loads slowly.

struct WaitOptions {
  std::string model;
  uint64_t version = 0;  // 0 for any.
  uint64_t revision = 0;
  bool current = false;
};

// Polls each replica behind the address until all have the version and revision in `options`. After
// the connection's timeout it fails with UNAVAILABLE, and names a replica that is not ready.
absl::Status RunWait(const Connection& connection, const WaitOptions& options);

}  // namespace embag::cli
