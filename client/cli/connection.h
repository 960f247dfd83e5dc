// The options that say how to reach the server.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "embag/client/client.h"

namespace embag::cli {

struct Connection {
  std::string address = "127.0.0.1:50051";
  absl::Duration timeout = absl::Seconds(10);  // Of each call.
  bool use_tls = false;                        // Implied by anything in `tls`.
  client::TlsOptions tls;
  std::string token_file;
  std::string token;
  bool allow_plaintext_token = false;

  // Reads the token, and checks it and the TLS files. Call this before Open.
  absl::Status LoadCredentials();

  bool UsesTls() const;

  // Has a callback thread for each connection.
  client::Client Open(int connections = 1) const;

  // Returns `status`, with the address and some advice added where gRPC's own message lacks them.
  absl::Status Explain(const absl::Status& status) const;
};

}  // namespace embag::cli
