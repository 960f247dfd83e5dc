#include "common/base/acceptor.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstring>
#include <set>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "spdlog/spdlog.h"

namespace embag {
namespace {

constexpr std::string_view kUnixScheme = "unix:";
constexpr int kUnacknowledgedMilliseconds = 20'000;  // As on the sockets that gRPC opens.

absl::Status CannotListen(int error) {
  return absl::FailedPreconditionError(absl::StrCat("cannot listen: ", std::strerror(error)));
}

void SetOption(int socket_fd, int level, int name, int value) {
  setsockopt(socket_fd, level, name, &value, sizeof value);
}

in_port_t& PortOf(sockaddr_storage& address) {
  return address.ss_family == AF_INET6 ? reinterpret_cast<sockaddr_in6&>(address).sin6_port
                                       : reinterpret_cast<sockaddr_in&>(address).sin_port;
}

bool NoOneListensAt(const sockaddr_storage& path) {
  const int socket_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  const absl::Cleanup close_socket = [&] { close(socket_fd); };
  return connect(socket_fd, reinterpret_cast<const sockaddr*>(&path), sizeof(sockaddr_un)) != 0 &&
         errno == ECONNREFUSED;
}

int64_t DescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, INT_MAX));
}

// A new descriptor gets the lowest free number, so a high number means that few are left.
bool IsKeptBack(int descriptor, Acceptor::Priority priority) {
  const int64_t limit = DescriptorLimit();
  const int64_t kept = std::clamp<int64_t>(limit / 8, 24, 8192);
  return descriptor >= limit - (priority == Acceptor::Priority::kCalls ? kept : kept / 2);
}

}  // namespace

absl::Status Acceptor::Listen(const std::string& address) {
  address_ = address;
  if (!address.starts_with(kUnixScheme)) return ListenOnTcp(address);
  return ListenOnPath(address.substr(kUnixScheme.size()));
}

absl::Status Acceptor::ListenOnTcp(const std::string& address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port > UINT16_MAX) {
    return absl::InvalidArgumentError(
        "expected HOST:PORT with a port up to 65535; the host 0.0.0.0 means every interface");
  }
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host == "0.0.0.0" || host == "::") {
    // One IPv6 socket takes IPv4 too, where the machine has IPv6.
    const int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    host = probe >= 0 ? "::" : "0.0.0.0";
    if (probe >= 0) close(probe);
  }

  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
    return absl::InvalidArgumentError(absl::StrCat("cannot resolve: ", gai_strerror(error)));
  }
  const absl::Cleanup free_found = [&] { freeaddrinfo(found); };
  std::set<std::string> tried;  // /etc/hosts may give an address twice.
  int error = 0;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    socklen_t size = entry->ai_addrlen;
    if (!tried.emplace(reinterpret_cast<const char*>(entry->ai_addr), size).second) continue;
    sockaddr_storage local{};
    std::memcpy(&local, entry->ai_addr, size);
    PortOf(local) = htons(port);
    error = AddSocket(local, size);
    if (error == EADDRINUSE) return CannotListen(error);
    if (error != 0) continue;  // A name may have an IPv6 address on a machine without IPv6.
    getsockname(sockets_.back(), reinterpret_cast<sockaddr*>(&local), &size);
    port = ntohs(PortOf(local));
  }
  address_ = absl::StrCat(address.substr(0, colon + 1), port);
  return sockets_.empty() ? CannotListen(error) : absl::OkStatus();
}

absl::Status Acceptor::ListenOnPath(const std::string& path) {
  sockaddr_storage local{.ss_family = AF_UNIX};
  auto& name = reinterpret_cast<sockaddr_un&>(local).sun_path;
  if (path.empty()) return CannotListen(ENOENT);
  if (path.size() >= sizeof name) return CannotListen(ENAMETOOLONG);
  path.copy(name, path.size());
  if (struct stat file{}; lstat(path.c_str(), &file) == 0) {
    if (!S_ISSOCK(file.st_mode)) return CannotListen(EEXIST);
    if (NoOneListensAt(local)) unlink(path.c_str());
  }
  if (const int error = AddSocket(local, sizeof(sockaddr_un))) return CannotListen(error);
  socket_file_ = path;
  return absl::OkStatus();
}

int Acceptor::AddSocket(const sockaddr_storage& address, socklen_t size) {
  const int socket_fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (socket_fd < 0) return errno;
  if (address.ss_family == AF_INET6) SetOption(socket_fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (address.ss_family != AF_UNIX) SetOption(socket_fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(socket_fd, reinterpret_cast<const sockaddr*>(&address), size) == 0 &&
      listen(socket_fd, INT_MAX) == 0) {  // The kernel caps it at net.core.somaxconn.
    sockets_.push_back(socket_fd);
    return 0;
  }
  const int error = errno;
  close(socket_fd);
  return error;
}

void Acceptor::Start(Priority priority, Handler handler) {
  thread_ = std::jthread([this, priority, handler = std::move(handler)](
                             const std::stop_token& stop) { Run(stop, priority, handler); });
}

void Acceptor::Close() {
  thread_.request_stop();
  for (const int socket_fd : sockets_) shutdown(socket_fd, SHUT_RDWR);  // Ends the thread's poll.
  if (thread_.joinable()) thread_.join();
  for (const int socket_fd : std::exchange(sockets_, {})) close(socket_fd);
  if (!socket_file_.empty()) unlink(std::exchange(socket_file_, {}).c_str());
}

void Acceptor::Run(const std::stop_token& stop, Priority priority, const Handler& handler) {
  std::vector<pollfd> listening;
  listening.reserve(sockets_.size());
  for (const int socket_fd : sockets_) listening.push_back({.fd = socket_fd, .events = POLLIN});
  while (!stop.stop_requested()) {
    // With a timeout, because in some sandboxes the shutdown of a socket does not end its poll.
    if (poll(listening.data(), listening.size(), /*timeout=*/1000) == 0) continue;
    for (const int socket_fd : sockets_) {
      const int connection = accept4(socket_fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
      if (connection < 0) {
        if (errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM) continue;
        WarnOfDescriptors();
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
      } else if (IsKeptBack(connection, priority)) {
        close(connection);  // So that the caller goes to another replica at once.
        WarnOfDescriptors();
      } else {
        SetOption(connection, IPPROTO_TCP, TCP_NODELAY, 1);
        SetOption(connection, IPPROTO_TCP, TCP_USER_TIMEOUT, kUnacknowledgedMilliseconds);
        handler(connection, socket_fd);
      }
    }
  }
}

void Acceptor::WarnOfDescriptors() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_warning_) return;
  next_warning_ = now + std::chrono::seconds(10);
  spdlog::warn(
      "refusing connections at {}: few of the {} file descriptors are left; raise `ulimit -Hn`",
      address_, DescriptorLimit());
}

}  // namespace embag
