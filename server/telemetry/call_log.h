// The log's lines about calls and updates. None shows an id, a key or a token.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/engine/model/applied_delta.h"
#include "server/engine/model/call_record.h"
#include "server/telemetry/log.h"

namespace embag {

// Thread-safe. Make it after StartLog.
class CallLog {
 public:
  // What only the transport knows of a call.
  struct Details {
    std::string_view method;
    absl::FunctionRef<std::string()> peer;
    std::string_view traceparent;
    int64_t reply_bytes = 0;
  };

  explicit CallLog(std::chrono::duration<double> slow)
      : slow_(std::chrono::duration_cast<CallRecord::Clock::duration>(slow)) {}

  // Whether to log a call whose last stage has ended. This is the only cost for an ordinary call.
  bool Wants(const CallRecord& call, const absl::Status& status) const {
    return !status.ok() || call.time >= slow_ || call.kind == CallRecord::Kind::kUpdate ||
           logs_every_call_;
  }

  // Logs the call, unless too many like it have been. It never waits for the log's reader.
  void Write(const CallRecord& call, const absl::Status& status,
             const Details& details) const noexcept;

 private:
  const CallRecord::Clock::duration slow_;
  const bool logs_every_call_ = IsLogged(LogLevel::kDebug);
};

void LogDelta(const AppliedDelta& delta) noexcept;

// An error's message, with "?" for each number and quoted text that might be an id or a key. Only
// values that are known to be safe stay, so that a new message cannot leak one.
std::string Redact(std::string_view message);

}  // namespace embag
