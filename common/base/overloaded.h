// Marks the UNAVAILABLE of a server that is too busy, so that a router can tell it from the
// UNAVAILABLE of a server that is down.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/cord.h"

namespace embag {

inline constexpr char kOverloadedPayload[] = "embag/overloaded";

inline void MarkOverloaded(absl::Status& status) { status.SetPayload(kOverloadedPayload, {}); }

inline absl::Status OverloadedError(const std::string& why) {
  absl::Status status = absl::UnavailableError("the server is overloaded: " + why);
  MarkOverloaded(status);
  return status;
}

inline bool IsOverloaded(const absl::Status& status) {
  return status.GetPayload(kOverloadedPayload).has_value();
}

// Whether a queue should refuse a call that has `time_left`, when its oldest call has waited for
// `wait`. While a queue grows, a new call waits longer than the oldest has: at twice the capacity,
// twice as long. Without a margin, every call would be computed just as its deadline passes.
bool WouldMissDeadline(auto wait, auto time_left) { return wait > time_left / 4; }

}  // namespace embag
