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
  absl::Duration timeout = absl::Seconds(10);  // The default for each call. May be infinite.
  int connections = 1;                         // To each server. Calls use them in turn.
  int callback_threads = 1;                    // Started when they are first needed.
  std::optional<TlsOptions> tls;               // Without this, the client uses plaintext.
  std::string token;  // Sent with every call, unless it is empty. Printable ASCII only.
  // By default, a client without TLS sends its token only to loopback addresses and Unix sockets.
  // Set this to send it to any address.
  bool allow_plaintext_token = false;
  // While a small lookup is in flight, queue other small lookups that have the same settings, and
  // send them as one call when it ends. Each lookup still gets its own result or error.
  bool merge_lookups = false;
};

struct CallOptions {
  std::optional<absl::Duration> timeout;  // Replaces the client's timeout.
  // If no server can be reached, wait until the timeout instead of failing with UNAVAILABLE.
  bool wait_for_ready = false;
  std::optional<std::string> token;  // Replaces the client's token. If empty, no token is sent.
  std::stop_token stop;              // Ends the call with CANCELLED, unless it has ended already.
  CallGroup* group = nullptr;        // For an asynchronous call: run its callback in this group.
  // Headers, such as {{"traceparent", "00-..."}}. A value must be printable ASCII, unless its key
  // ends in "-bin". The key "authorization" is rejected; use `token` instead.
  std::vector<std::pair<std::string, std::string>> metadata;
};

}  // namespace embag::client
