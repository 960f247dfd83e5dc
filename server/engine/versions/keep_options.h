#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>

#include "server/engine/load/model_loader.h"
#include "server/engine/model/applied_delta.h"

namespace embag {

class DeltaEvents;
class StateFolder;

struct KeepOptions {
  // How long a shard keeps a revision or version that it has replaced. A router reads only what
  // every shard has, and the other shards may be a poll or two behind.
  std::chrono::steady_clock::duration ShardLag() const {
    using Duration = std::chrono::steady_clock::duration;
    return std::max<Duration>(std::chrono::duration_cast<Duration>(3 * poll_interval),
                              std::chrono::seconds(3));
  }

  LoadOptions load;
  // Receives a line for each version that comes or goes. Failures go to `load.warn`.
  std::function<void(const std::string&)> inform = [](const std::string&) {};
  std::function<void(const AppliedDelta&)> on_delta = [](const AppliedDelta&) {};
  std::chrono::duration<double> poll_interval = std::chrono::seconds(5);
  int keep_versions = 1;
  bool allow_missing_tables = false;
  // If set, updates come from this folder, and delta files are an error. It must outlive its users.
  StateFolder* state = nullptr;
  DeltaEvents* delta_events = nullptr;  // If set, it must outlive its users too.
  // How long the state folder keeps the updates of a retired version.
  std::chrono::duration<double> keep_updates = std::chrono::days(7);
  bool folding = false;  // Then `state` is only read.
};

}  // namespace embag
