// The options of a router; docs/reference/server.md describes the flag of each.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "embag/api/tls_options.h"

namespace embag {

struct RouterOptions {
  std::vector<std::string> addresses;  // A gRPC target for each shard, in their order.
  api::TlsOptions tls;                 // Plaintext unless it names something.
  std::string token_file;              // For the router's own polls. May be empty.
  bool allow_plaintext_token = false;
  std::chrono::duration<double> timeout = std::chrono::seconds(10);  // Of a call that has none.
  std::chrono::duration<double> poll_interval = std::chrono::seconds(5);
  int waiting_calls = 256;  // Beyond `threads`.
  int threads = 1;
  int64_t max_queued_calls = 1024;
};

}  // namespace embag
