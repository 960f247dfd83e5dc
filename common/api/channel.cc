#include "common/api/channel.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "embag/kernels/status_macros.h"
#include "grpcpp/security/tls_certificate_provider.h"
#include "grpcpp/security/tls_credentials_options.h"

namespace embag::api {
namespace {

// `load` gives the file to OpenSSL, and returns 1 if it holds what is `wanted`.
template <class Load>
absl::Status CheckPemFile(const char* role, const std::string& path, const char* wanted,
                          Load load) {
  if (path.empty()) return absl::OkStatus();
  const auto unfit = [&](const auto&... cause) {
    return absl::InvalidArgumentError(
        absl::StrCat("the ", role, " file \"", absl::Utf8SafeCEscape(path), "\" ", cause...));
  };
  // gRPC reads the file repeatedly, so it cannot be a pipe.
  if (std::error_code error; !std::filesystem::is_regular_file(path, error)) {
    return unfit("cannot be read: ", error ? error.message() : "not a regular file");
  }
  ERR_clear_error();
  if (load(path.c_str()) == 1) return absl::OkStatus();
  const auto error = ERR_peek_error();
  ERR_clear_error();
  if (ERR_GET_LIB(error) == ERR_LIB_SYS) {
    return unfit("cannot be read: ", std::generic_category().message(ERR_GET_REASON(error)));
  }
  return unfit("does not hold ", wanted, " in PEM");
}

// gRPC would only log these faults, and then fail to connect without saying why.
absl::Status CheckTlsFiles(const TlsOptions& tls) {
  if (tls.cert_file.empty() != tls.key_file.empty()) {
    return absl::InvalidArgumentError("mutual TLS needs both a certificate file and a key file");
  }
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> owner(SSL_CTX_new(TLS_client_method()),
                                                           SSL_CTX_free);
  SSL_CTX* const ssl = owner.get();
  if (ssl == nullptr) return absl::InternalError("OpenSSL cannot start; check its configuration");
  // Otherwise an encrypted key has OpenSSL ask for the passphrase on the terminal.
  SSL_CTX_set_default_passwd_cb(ssl, [](char*, int, int, void*) { return -1; });
  EMBAG_RETURN_IF_ERROR(CheckPemFile("CA", tls.ca_file, "certificates", [&](const char* path) {
    return SSL_CTX_load_verify_locations(ssl, path, nullptr);
  }));
  EMBAG_RETURN_IF_ERROR(CheckPemFile(
      "certificate", tls.cert_file, "a usable certificate",
      [&](const char* path) { return SSL_CTX_use_certificate_chain_file(ssl, path); }));
  return CheckPemFile(
      "key", tls.key_file, "the certificate's key, unencrypted and", [&](const char* path) {
        const bool loaded = SSL_CTX_use_PrivateKey_file(ssl, path, SSL_FILETYPE_PEM) == 1;
        return loaded ? SSL_CTX_check_private_key(ssl) : 0;
      });
}

// "HOST", "HOST:PORT", "[HOST]" or "[HOST]:PORT".
std::string HostOf(const std::string& address) {
  const size_t colon = address.rfind(':');
  const bool has_port = colon != std::string::npos &&
                        address.find_first_not_of("0123456789", colon + 1) == std::string::npos &&
                        (address.starts_with('[') || address.find(':') == colon);
  std::string host = has_port ? address.substr(0, colon) : address;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return host;
}

// The hosts in a gRPC target. A Unix socket has none. "dns://SERVER/HOST" is not split, so it never
// counts as a loopback address: that DNS server could answer anything.
std::vector<std::string> HostsOf(std::string_view address) {
  if (address.starts_with("unix:") || address.starts_with("unix-abstract:")) return {};
  for (const std::string_view scheme :
       {"dns:///", "ipv4:///", "ipv6:///", "dns:", "ipv4:", "ipv6:"}) {
    if (!address.starts_with(scheme)) continue;
    const std::string rest(address.substr(scheme.size()));
    if (scheme.starts_with("dns")) return {HostOf(rest)};
    std::vector<std::string> listed = absl::StrSplit(rest, ',');
    std::ranges::transform(listed, listed.begin(), HostOf);
    return listed;
  }
  return {HostOf(std::string(address))};
}

bool IsLoopback(const std::string& host) {
  if (in_addr v4{}; inet_pton(AF_INET, host.c_str(), &v4) == 1)
    return ntohl(v4.s_addr) >> 24 == 127;
  if (in6_addr v6{}; inet_pton(AF_INET6, host.c_str(), &v6) == 1) {
    return IN6_IS_ADDR_LOOPBACK(&v6) || (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == 127);
  }
  return absl::EqualsIgnoreCase(host, "localhost");
}

// A template, since only newer releases of gRPC have the first calls, and they deprecate the
// others.
void WatchTlsFiles(const TlsOptions& tls, auto& options) {
  const auto files = std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
      tls.key_file, tls.cert_file, tls.ca_file, /*refresh_interval_sec=*/1);
  if constexpr (requires { options.set_root_certificate_provider(files); }) {
    if (!tls.ca_file.empty()) options.set_root_certificate_provider(files);
    if (!tls.cert_file.empty()) options.set_identity_certificate_provider(files);
  } else {
    options.set_certificate_provider(files);
    if (!tls.ca_file.empty()) options.watch_root_certs();
    if (!tls.cert_file.empty()) options.watch_identity_key_cert_pairs();
  }
}

}  // namespace

bool IsLocalAddress(std::string_view address) {
  return std::ranges::all_of(HostsOf(address), IsLoopback);
}

int CountServers(std::string_view address) {
  const std::vector<std::string> hosts = HostsOf(address);
  if (hosts.size() != 1 || IsLoopback(hosts[0])) return std::max<int>(hosts.size(), 1);
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(hosts[0].c_str(), nullptr, &hints, &found) != 0) return 1;
  int v4 = 0;
  int v6 = 0;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    ++(each->ai_family == AF_INET ? v4 : v6);
  }
  freeaddrinfo(found);
  return std::max(v4, v6);
}

grpc::ChannelArguments ChannelArgumentsFor(std::string_view address,
                                           const std::string& server_name) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // The server has the limits, and flags to move them.
  arguments.SetLoadBalancingPolicyName("round_robin");
  // Otherwise channels to one address share a connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC's defaults, two minutes and 30 s, far outlast a restart.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kReconnectInterval.count());
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, kReconnectInterval.count());
  // With any keepalive, gRPC has TCP give up on a vanished host after 20 s, not 15 minutes. Servers
  // by default hang up on a client that pings more often than every 5 minutes.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 6 * 60 * 1000);
  if (IsLocalAddress(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (!server_name.empty()) arguments.SetSslTargetNameOverride(server_name);
  return arguments;
}

absl::Status CheckHeaderText(const char* what, std::string_view text) {
  const auto bad = std::ranges::find_if_not(text, absl::ascii_isprint);
  if (bad == text.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "the ", what, " must be printable ASCII, but its byte ", bad - text.begin(), " is not"));
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> MakeCredentials(
    const std::optional<TlsOptions>& tls) {
  if (!tls) return grpc::InsecureChannelCredentials();
  EMBAG_RETURN_IF_ERROR(CheckHeaderText("server name", tls->server_name));
  EMBAG_RETURN_IF_ERROR(CheckTlsFiles(*tls));
  grpc::experimental::TlsChannelCredentialsOptions options;
  if (!tls->ca_file.empty() || !tls->cert_file.empty()) WatchTlsFiles(*tls, options);
  return grpc::experimental::TlsCredentials(options);
}

}  // namespace embag::api
