#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "common/base/acceptor.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "server/rpc/services/health_service.h"
#include "server/rpc/transport/event_loop.h"

namespace embag {

// A gRPC server at one address, with health. Its owner polls loops(), from Open to the end of
// Close.
class Listener {
 public:
  struct Options {
    std::string flag;  // The flag that gave the address.
    std::string address;
    std::shared_ptr<grpc::ServerCredentials> credentials = grpc::InsecureServerCredentials();
    std::vector<grpc::Service*> services;  // If there are any, reflection is on too.
    // For what gRPC has read and for its state. Beyond it, gRPC cancels calls at random.
    int64_t max_buffered_bytes = 0;
    double max_connection_age_seconds = 0;
    int loops = 1;  // Connections are dealt out to them in turn.
  };

  // Health knows the services by these names.
  Listener(std::vector<std::string> names, const Limits& limits)
      : health_(std::move(names), limits) {}

  // After a failure nothing is left to close.
  absl::Status Open(const Options& options);
  // Ends all connections and their calls at once. Thread-safe, also before Open.
  void DropConnections();
  // While set, new connections are closed at once. Thread-safe, also before Open.
  void RefuseConnections(bool refuse) { refuses_ = refuse; }
  // Closes the connections, and waits until every call has ended. A call that arrives meanwhile
  // ends as UNAVAILABLE.
  void Close();

  // Includes the port that was picked.
  const std::string& address() const { return acceptor_.address(); }
  HealthService& health() { return health_; }
  std::deque<EventLoop>& loops() { return loops_; }

 private:
  using SocketId = std::pair<uint64_t, uint64_t>;  // Device and inode.

  static SocketId IdOf(int descriptor);
  bool HasConnections() const;

  HealthService health_;
  std::shared_ptr<grpc::ServerCredentials> credentials_;
  std::deque<EventLoop> loops_;
  std::unique_ptr<grpc::Server> server_;
  std::atomic<bool> is_open_ = false;
  std::atomic<bool> refuses_ = false;
  // The last socket that gRPC was given under each descriptor. Only the acceptor's thread uses it,
  // until that has ended.
  absl::flat_hash_map<int, SocketId> sockets_;
  Acceptor acceptor_;
};

}  // namespace embag
