// The options of a router; docs/server.md describes the flag of each.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "embag/client/options.h"

namespace embag {

struct RouterOptions {
  std::vector<std::string> addresses;  // A gRPC target for each shard, in their order.
  client::TlsOptions tls;              // Plaintext unless it names something.
  std::string token_file;              // For the router's own questions. May be empty.
  std::chrono::duration<double> timeout = std::chrono::seconds(10);  // Of a call that has none.
  std::chrono::duration<double> poll_interval = std::chrono::seconds(5);
  int waiting_calls = 32;
};

}  // namespace embag
