// The server's log, on standard output; docs/reference/logs.md describes it. Ordinary lines go
// through spdlog. If the reader stops reading, lines are dropped and the server keeps running.
// Everything here is thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace embag {

struct LogOptions {
  std::string level = "info";   // debug, info, warning or error.
  std::string format = "text";  // Or json.
};

// Call it once, before the first line. It starts a thread.
void StartLog(const LogOptions& options);

// Waits for the lines so far to be written, but not for a reader that has stopped.
void FlushLog();

enum class LogLevel : uint8_t { kDebug = 1, kInfo, kWarning };  // As spdlog numbers them.
bool IsLogged(LogLevel level);

// An event is a line that traffic causes, so events are rate-limited. Returns whether one may be
// logged now. `topic` is any hash. Each topic has its own limit, apart from hash collisions.
bool MayLogEvent(LogLevel level, size_t topic);

using LogFields = std::vector<std::pair<const char*, std::variant<uint64_t, double, std::string>>>;

// Call it only after MayLogEvent. It does not wait for the line to be written.
void LogEvent(LogLevel level, std::string_view message, LogFields fields);

}  // namespace embag
