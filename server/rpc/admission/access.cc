#include "server/rpc/admission/access.h"

#include "absl/strings/str_cat.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

constexpr char kAdminTokenFlag[] = "--admin-token-file";
constexpr char kReaderTokenFlag[] = "--reader-token-file";

}  // namespace

absl::Status Access::Load(const RpcOptions& options, FileWatcher& watcher) {
  const auto load = [&](std::optional<Tokens>& tokens, const FileWatcher::File& file) {
    return file.path.empty() ? absl::OkStatus() : tokens.emplace().Follow(file, watcher);
  };
  EMBAG_RETURN_IF_ERROR(load(admins_, {kAdminTokenFlag, options.admin_token_file}));
  return load(readers_, {kReaderTokenFlag, options.reader_token_file});
}

absl::Status Access::Check(Role role, std::string_view authorization) const {
  if (role == Role::kReader && (!readers_ || readers_->Accept(authorization))) {
    return absl::OkStatus();
  }
  if (admins_ && admins_->Accept(authorization)) return absl::OkStatus();
  if (role == Role::kAdmin && !admins_) {
    return absl::PermissionDeniedError(
        absl::StrCat("this server takes no updates; start it with ", kAdminTokenFlag));
  }
  return absl::UnauthenticatedError(absl::StrCat(
      authorization.empty() ? "the call has no token" : "the call's token is wrong",
      "; send the metadata `authorization: Bearer TOKEN` with a token from the server's ",
      role == Role::kAdmin ? kAdminTokenFlag : kReaderTokenFlag));
}

}  // namespace embag
