#include "client/cli/connection.h"

#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/api/channel.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "common/base/small_file.h"
#include "common/base/tokens.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"

namespace embag::cli {
namespace {

// Returns the file's first token. So the server's own token file works here too, even while it
// holds both an old and a new token.
absl::StatusOr<std::string> ReadToken(const std::string& path) {
  EMBAG_ASSIGN_OR_RETURN(const std::string text, ReadSmallFile(path));
  EMBAG_ASSIGN_OR_RETURN(const std::vector<std::string> tokens, ParseTokens(text));
  return tokens.front();
}

}  // namespace

bool Connection::UsesTls() const {
  return use_tls || !(tls.ca_file + tls.cert_file + tls.key_file + tls.server_name).empty();
}

absl::Status Connection::LoadCredentials() {
  if (!token_file.empty()) {
    const absl::StatusOr<std::string> read = ReadToken(token_file);
    if (!read.ok()) return Annotate("--token-file " + Quote(token_file), read.status());
    token = *read;
    if (!UsesTls() && !allow_plaintext_token && !api::IsLocalAddress(address)) {
      return absl::InvalidArgumentError(fmt::format(
          "the token would go to {} in plaintext, where others can read it; give --tls or "
          "--ca-file, or --allow-plaintext-token if you trust the network",
          Quote(address)));
    }
  }
  return UsesTls() ? Open().status() : absl::OkStatus();
}

client::Client Connection::Open(int connections) const {
  client::ClientOptions options{.timeout = timeout,
                                .connections = connections,
                                .callback_threads = connections,
                                .token = token,
                                .allow_plaintext_token = allow_plaintext_token};
  if (UsesTls()) options.tls = tls;
  return client::Client(address, options);
}

absl::Status Connection::Explain(const absl::Status& status) const {
  if (absl::IsDeadlineExceeded(status)) {
    return absl::DeadlineExceededError(
        fmt::format("no answer from {} in time (--timeout is {} s): {}", Quote(address),
                    absl::ToDoubleSeconds(timeout), std::string(status.message())));
  }
  const auto with_advice = [&](const char* advice) {
    return absl::Status(status.code(), absl::StrCat(status.message(), advice));
  };
  if (absl::IsUnauthenticated(status) && token.empty()) return with_advice("; give --token-file");
  if (!absl::IsUnavailable(status)) return status;
  // This is all that gRPC says when a server hangs up because it needs TLS or a client certificate.
  const bool hung_up = absl::StrContains(status.message(), "last error") &&
                       (absl::StrContains(status.message(), "Socket closed") ||
                        absl::StrContains(status.message(), "reset by peer"));
  if (!hung_up) return Annotate(Quote(address), status);
  return Annotate(
      Quote(address),
      with_advice(UsesTls()
                      ? "; does the server need a --cert-file, or reject the one that was given?"
                      : "; does it need --tls?"));
}

}  // namespace embag::cli
