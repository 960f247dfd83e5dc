#pragma once

#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "common/base/file_watcher.h"
#include "common/base/tokens.h"
#include "server/rpc/rpc_options.h"

namespace embag {

enum class Role { kReader, kAdmin };

// Who may call what.
class Access {
 public:
  // Loads the token files that `options` name. Must outlive `watcher`.
  absl::Status Load(const RpcOptions& options, FileWatcher& watcher);

  // UNAUTHENTICATED if `authorization` is not enough for `role`. PERMISSION_DENIED if the server
  // accepts no token for that role. Thread-safe.
  absl::Status Check(Role role, std::string_view authorization) const;

  // Whether Check lets everyone in, and always will.
  bool IsOpenTo(Role role) const { return role == Role::kReader && !readers_; }

 private:
  std::optional<Tokens> admins_;
  std::optional<Tokens> readers_;
};

}  // namespace embag
