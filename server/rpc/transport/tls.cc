#include "server/rpc/transport/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <ctime>
#include <mutex>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "embag/kernels/status_macros.h"
#include "grpc/grpc.h"
#include "grpc/grpc_security.h"
#include "spdlog/spdlog.h"

namespace embag {
namespace {

// Places in the list of the server's own files.
enum TlsFile : size_t { kChain, kKey };

template <class T>
using OpenSslPtr = std::unique_ptr<T, void (*)(T*)>;
using Certificates = std::vector<OpenSslPtr<X509>>;

OpenSslPtr<BIO> ReaderOf(const std::string& text) {
  // Up to a null character, as gRPC will read it.
  return {BIO_new_mem_buf(text.c_str(), -1), BIO_vfree};
}

// Without this callback, OpenSSL would ask on the terminal for the password of an encrypted key.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

absl::Status RefusedByOpenSsl() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  return absl::InvalidArgumentError(
      absl::StrCat("OpenSSL refuses it: ", reason == nullptr ? "it gives no reason" : reason));
}

// After a fault, `certificates` has those that stand before it. gRPC too reads that far.
absl::Status ParseCertificates(const std::string& pem, Certificates& certificates) {
  const OpenSslPtr<BIO> reader = ReaderOf(pem);
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, NoPassword, nullptr)) {
    certificates.emplace_back(next, X509_free);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) return RefusedByOpenSsl();
  if (certificates.empty()) return absl::InvalidArgumentError("it holds no PEM certificate");
  return absl::OkStatus();
}

// The gRPC packages on PyPI, and others that are built on BoringSSL, fail on any other key with no
// more than "Socket closed".
bool EveryClientTakes(const EVP_PKEY& key) {
  const int type = EVP_PKEY_base_id(&key);
  return type == EVP_PKEY_RSA || (type == EVP_PKEY_EC && EVP_PKEY_bits(&key) <= 384);
}

// Returns when the certificate expires.
absl::StatusOr<std::time_t> UseCertificate(const std::string& chain, SSL_CTX& context) {
  Certificates certificates;
  EMBAG_RETURN_IF_ERROR(ParseCertificates(chain, certificates));
  X509* own = certificates.front().get();
  if (SSL_CTX_use_certificate(&context, own) != 1) return RefusedByOpenSsl();
  std::tm end{};
  if (ASN1_TIME_to_tm(X509_get0_notAfter(own), &end) != 1) return RefusedByOpenSsl();
  const std::time_t expiry = timegm(&end);
  const std::time_t age = std::time(nullptr) - expiry;
  if (age <= 0) return expiry;
  return absl::InvalidArgumentError(absl::StrCat("it expired ", age / 3600, " hours ago"));
}

absl::Status UseKey(const std::string& pem, SSL_CTX& context) {
  const OpenSslPtr<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(ReaderOf(pem).get(), nullptr, NoPassword, nullptr), EVP_PKEY_free);
  if (key == nullptr) return absl::InvalidArgumentError("it holds no unencrypted PEM private key");
  if (SSL_CTX_use_PrivateKey(&context, key.get()) == 1 &&
      SSL_CTX_check_private_key(&context) == 1) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "it is not the key of the first certificate in --tls-cert-file");
}

// Returns when the certificate expires. gRPC would not say which file is wrong, or why.
absl::StatusOr<std::time_t> CheckTlsFiles(std::span<const FileWatcher::File> files,
                                          std::span<const std::string> contents) {
  const OpenSslPtr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (context == nullptr) return RefusedByOpenSsl();
  absl::StatusOr<std::time_t> expiry = UseCertificate(contents[kChain], *context);
  if (!expiry.ok()) return files[kChain].Blame(expiry.status());
  EMBAG_RETURN_IF_ERROR(files[kKey].Blame(UseKey(contents[kKey], *context)));
  if (const EVP_PKEY& key = *SSL_CTX_get0_privatekey(context.get()); !EveryClientTakes(key)) {
    spdlog::warn(
        "--tls-key-file holds a key of type {} with {} bits, which grpcio for Python cannot "
        "connect to; RSA and ECDSA P-256 work with every client",
        OBJ_nid2sn(EVP_PKEY_base_id(&key)), EVP_PKEY_bits(&key));
  }
  return expiry;
}

// Newer releases of gRPC take the C credentials here, where older ones leave all to the subclass.
template <class Base = grpc::ServerCredentials>
struct EmptyCredentials : Base {
  EmptyCredentials() requires std::is_abstract_v<Base> {}
  EmptyCredentials() requires(!std::is_abstract_v<Base>) : Base(nullptr) {}
};

// gRPC's C++ credentials either never change, or load their files without any check. Its C
// interface asks us before each handshake.
class ReplaceableCredentials final : public EmptyCredentials<> {
 public:
  explicit ReplaceableCredentials(grpc_ssl_client_certificate_request_type clients)
      : clients_(clients) {}

  void SetIdentity(const std::string& chain, const std::string& key) {
    const std::lock_guard lock(mutex_);
    chain_ = chain;
    key_ = key;
    is_fetched_ = false;
  }

  void SetAuthorities(const std::string& authorities) {
    const std::lock_guard lock(mutex_);
    authorities_ = authorities;
    is_fetched_ = false;
  }

 private:
  void SetAuthMetadataProcessor(const std::shared_ptr<grpc::AuthMetadataProcessor>&) override {}

  int AddPortToServer(const std::string& address, grpc_server* server) override {
    grpc_server_credentials* credentials = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(clients_, Fetch, this));
    const int port = grpc_server_add_http2_port(server, address.c_str(), credentials);
    grpc_server_credentials_release(credentials);
    return port;
  }

  static grpc_ssl_certificate_config_reload_status Fetch(
      void* self, grpc_ssl_server_certificate_config** config) {
    auto& credentials = *static_cast<ReplaceableCredentials*>(self);
    const std::lock_guard lock(credentials.mutex_);
    if (std::exchange(credentials.is_fetched_, true)) {
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    }
    const grpc_ssl_pem_key_cert_pair pair{credentials.key_.c_str(), credentials.chain_.c_str()};
    // gRPC insists on authorities even where it asks no client for a certificate.
    const std::string& authorities =
        credentials.authorities_.empty() ? credentials.chain_ : credentials.authorities_;
    *config = grpc_ssl_server_certificate_config_create(authorities.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  const grpc_ssl_client_certificate_request_type clients_;
  std::mutex mutex_;  // Guards the rest.
  std::string chain_;
  std::string key_;
  std::string authorities_;  // Empty only if clients need no certificate.
  bool is_fetched_ = false;
};

absl::Status FollowIdentity(const TlsOptions& options, FileWatcher& watcher,
                            const std::shared_ptr<ReplaceableCredentials>& credentials,
                            prometheus::Gauge& expiry) {
  const std::vector<FileWatcher::File> files = {{"--tls-cert-file", options.cert_file},
                                                {"--tls-key-file", options.key_file}};
  const auto accept = [files, credentials, &expiry](const FileWatcher::Contents& contents) {
    if (!contents.ok()) return contents.status();
    const absl::StatusOr<std::time_t> end = CheckTlsFiles(files, *contents);
    ERR_clear_error();
    if (end.ok()) {
      credentials->SetIdentity((*contents)[kChain], (*contents)[kKey]);
      expiry.Set(static_cast<double>(*end));
    }
    return end.status();
  };
  return watcher.Watch(files, accept, "keeping the certificate that was loaded before");
}

bool HoldsAll(const Certificates& certificates, const Certificates& wanted) {
  return std::ranges::all_of(wanted, [&](const auto& one) {
    return std::ranges::any_of(
        certificates, [&](const auto& other) { return X509_cmp(one.get(), other.get()) == 0; });
  });
}

// An authority is trusted only while it can be read in the file.
absl::Status FollowAuthorities(const TlsOptions& options, FileWatcher& watcher,
                               const std::shared_ptr<ReplaceableCredentials>& credentials,
                               Listener& listener) {
  const FileWatcher::File file{"--tls-client-ca-file", options.client_ca_file};
  const auto trusted = std::make_shared<Certificates>();
  const auto accept = [=, &listener](const FileWatcher::Contents& contents) {
    const Certificates before = std::exchange(*trusted, {});
    absl::Status fault = contents.ok() ? file.Blame(ParseCertificates(contents->front(), *trusted))
                                       : contents.status();
    ERR_clear_error();
    if (!trusted->empty()) credentials->SetAuthorities(contents->front());
    listener.RefuseConnections(trusted->empty());  // gRPC cannot be told to trust no one.
    if (!HoldsAll(*trusted, before)) listener.DropConnections();
    return fault;
  };
  return watcher.Watch({file}, accept, "revoking every authority that is not in the file");
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> LoadTlsCredentials(
    const TlsOptions& options, FileWatcher& watcher, Listener& listener,
    prometheus::Gauge& expiry) {
  const bool is_mutual = !options.client_ca_file.empty();
  auto credentials = std::make_shared<ReplaceableCredentials>(
      is_mutual ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  EMBAG_RETURN_IF_ERROR(FollowIdentity(options, watcher, credentials, expiry));
  if (is_mutual) EMBAG_RETURN_IF_ERROR(FollowAuthorities(options, watcher, credentials, listener));
  return credentials;
}

}  // namespace embag
