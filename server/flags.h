// The command line of embag-server; docs/reference/server.md describes it.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/engine/query/plan/limits.h"
#include "server/engine/storage/disk/disk.h"
#include "server/engine/storage/gpu/gpu.h"
#include "server/engine/versions/keep_options.h"
#include "server/router/router_options.h"
#include "server/rpc/rpc_server.h"
#include "server/telemetry/log.h"

namespace embag {

struct Flags {
  std::vector<std::string> models;  // Each is [NAME=]PATH.
  std::string model_repository;
  RpcOptions rpc;
  LogOptions log;
  std::string metrics_listen = "127.0.0.1:9464";  // Or "none".
  std::string device = "auto";                    // `gpu` holds what it says, if it may mean a GPU.
  GpuOptions gpu;
  std::optional<DiskOptions> disk;  // Set by --host-memory-limit.
  Limits limits;
  KeepOptions keep;
  RouterOptions router;  // Has no addresses unless the server is a router.
  std::string state_dir;
  std::string fold_into;  // If set, the server writes this file instead of serving.
};

// Parses "I/N".
std::optional<Shard> ParseShard(const std::string& text);

// Returns an exit status if it has printed the help, the version or an error.
std::variant<Flags, int> ParseFlags(int argc, char** argv);

}  // namespace embag
