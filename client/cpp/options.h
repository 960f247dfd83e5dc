// How a Client reaches its servers, and how it makes one call.
#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "embag/api/tls_options.h"

namespace embag::client {

class CallGroup;

using api::TlsOptions;

struct ClientOptions {
  absl::Duration timeout = absl::Seconds(10);  // Of a call that sets none. May be infinite.
  int connections = 1;                         // To each server; calls take them in turn.
  int callback_threads = 1;                    // Started when they are first needed.
  std::optional<TlsOptions> tls;               // Absent: plaintext.
  std::string token;  // Printable ASCII. Unless empty it goes with every call.
  // Without TLS a token goes only to loopback addresses and Unix sockets, unless this is set.
  bool allow_plaintext_token = false;
  // Small lookups that arrive while a like one is out go together, as one call, when that ends.
  // Each still gets its own result or error.
  bool merge_lookups = false;
};

struct CallOptions {
  std::optional<absl::Duration> timeout;
  // While no server can be reached, wait until the timeout instead of failing with UNAVAILABLE.
  bool wait_for_ready = false;
  std::optional<std::string> token;  // In place of the client's. Empty: none is sent.
  std::stop_token stop;              // Ends the call with CANCELLED, unless it has ended already.
  CallGroup* group = nullptr;        // Of an asynchronous call: where its callback runs.
  // Headers, such as {{"traceparent", "00-..."}}. A value is printable ASCII, unless its key ends
  // in "-bin". "authorization" is refused: that is `token`.
  std::vector<std::pair<std::string, std::string>> metadata;
};

}  // namespace embag::client
