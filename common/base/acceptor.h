#pragma once

#include <sys/socket.h>

#include <chrono>
#include <functional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"

namespace embag {

// Listens at an address, and accepts its connections on a thread of its own.
//
// gRPC could do that, but it does not say why an address fails, it takes a Unix socket away from a
// running server, and once it has run out of file descriptors it never accepts again.
class Acceptor {
 public:
  // When file descriptors run short, connections for calls are refused before those for monitoring.
  // The last descriptors are reserved for reading models and token files.
  enum class Priority { kCalls, kMonitoring };
  // Takes ownership of a connected, non-blocking `socket`. `listening` is the socket that accepted
  // it.
  using Handler = std::function<void(int socket, int listening)>;

  Acceptor() = default;
  Acceptor(const Acceptor&) = delete;
  ~Acceptor() { Close(); }

  // `address` is HOST:PORT, with an IPv6 host in brackets, or unix:PATH. Port 0 picks a free one.
  // A socket file that a dead server left behind is replaced. Connections wait until Start.
  absl::Status Listen(const std::string& address);
  void Start(Priority priority, Handler handler);
  // After Close returns, the handler is not called again.
  void Close();

  // Includes the port that was picked.
  const std::string& address() const { return address_; }

 private:
  absl::Status ListenOnTcp(const std::string& address);
  absl::Status ListenOnPath(const std::string& path);
  // Returns an errno, or 0.
  int AddSocket(const sockaddr_storage& address, socklen_t size);
  void Run(const std::stop_token& stop, Priority priority, const Handler& handler);
  void WarnOfDescriptors();

  std::string address_;
  std::string socket_file_;
  std::vector<int> sockets_;
  std::chrono::steady_clock::time_point next_warning_;
  std::jthread thread_;
};

}  // namespace embag
