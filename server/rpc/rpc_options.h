// The options of the gRPC server; docs/reference/server.md describes the flag of each.
#pragma once

#include <cstdint>
#include <string>

namespace embag {

struct TlsOptions {
  std::string cert_file;  // Empty for plaintext.
  std::string key_file;
  std::string client_ca_file;  // Empty if clients need no certificate.
};

struct OverloadOptions {
  int64_t max_bytes_in_flight = int64_t{1} << 30;
  int64_t max_queued_calls = 1024;
  double unread_reply_seconds = 10;
};

struct RpcOptions {
  int groups() const { return (threads - 1) / threads_per_group + 1; }

  std::string listen = "127.0.0.1:50051";  // HOST:PORT or unix:PATH. Port 0 picks a free one.
  std::string health_listen;               // The same, or empty.
  int threads = 1;
  int threads_per_group = 4;  // At most.
  // With a GPU: how many calls beyond `threads` may sleep while they wait for it.
  int waiting_calls = 0;
  bool is_shard = false;  // Then it also has ShardService.

  TlsOptions tls;
  std::string admin_token_file;   // Empty if no one may update.
  std::string reader_token_file;  // Empty if anyone may read.

  OverloadOptions overload;
  double slow_call_seconds = 1;

  double shutdown_delay_seconds = 0;
  double drain_seconds = 20;
  double max_connection_age_seconds = 0;  // 0 is no limit.
};

}  // namespace embag
