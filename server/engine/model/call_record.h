#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "server/engine/model/schema.h"

namespace embag {

// What one call did, for the metrics and the log. Whichever thread has the call fills it in.
struct CallRecord {
  using Clock = std::chrono::steady_clock;

  enum class Kind : uint8_t { kLookup, kUpdate, kOther };
  // In kWait a call waits for shards, for the disk, or for updated rows to be copied into place.
  enum Stage : uint8_t { kQueue, kDecode, kWait, kCompute, kStages };

  // Reads the clock only if `next` is another stage.
  void Begin(Stage next) {
    if (next == stage) return;
    EndStage();
    stage = next;
  }

  void EndStage() {
    const Clock::time_point now = Clock::now();
    stage_times[stage] += now - arrival - time;
    time = now - arrival;
  }

  // Notes the version that the call is for. `found` is what `catalog.Find(name, version)` returned.
  void NoteVersion(const auto& catalog, std::string_view name, uint64_t version,
                   const auto& found) {
    unloaded_version = found.ok() ? 0 : version;
    if (found.ok()) {
      model = *found;
    } else {
      model = version == 0 ? nullptr : catalog.Find(name, 0).value_or(nullptr);
    }
  }

  Clock::time_point arrival;
  Clock::duration time{};  // From `arrival` to the start of `stage`.
  std::array<Clock::duration, kStages> stage_times{};
  Stage stage = kQueue;

  Kind kind = Kind::kOther;
  int64_t request_bytes = 0;
  int64_t ids = 0;  // How many ids, keys or indices it names.

  // The version that the call was for. If `unloaded_version` is set, it is the model's current
  // version instead. Null if the call ended before it found its model.
  std::shared_ptr<const ModelSchema> model;
  uint64_t unloaded_version = 0;
  std::optional<uint64_t> revision;  // The revision that answered.
};

}  // namespace embag
