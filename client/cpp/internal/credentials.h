#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "embag/client/options.h"
#include "grpcpp/security/credentials.h"

namespace embag::client::internal {

// INVALID_ARGUMENT unless `text` is printable ASCII, for gRPC aborts the process at any other
// header. The message does not show `text`.
absl::Status CheckHeaderText(const char* what, std::string_view text);

// Plaintext without `tls`. INVALID_ARGUMENT, naming the file, if one is unreadable or unfit.
absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> MakeCredentials(
    const std::optional<TlsOptions>& tls);

}  // namespace embag::client::internal
