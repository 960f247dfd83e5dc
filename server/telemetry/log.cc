#include "server/telemetry/log.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "common/base/counter.h"
#include "fmt/format.h"
#include "nlohmann/json.hpp"
#include "spdlog/details/null_mutex.h"
#include "spdlog/sinks/base_sink.h"
#include "spdlog/spdlog.h"

namespace embag {
namespace {

// A topic may log kBurst events at once, and then one in each kEventInterval.
constexpr size_t kTopics = 61;
constexpr int kBurst = 20;
constexpr std::chrono::seconds kEventInterval(1);
// The buffer for a reader that is behind.
constexpr size_t kMostWaitingBytes = 1 << 20;
// A reader that takes nothing for this long has stopped.
constexpr std::chrono::seconds kLongestWrite(1);

std::string TextValue(uint64_t value) { return fmt::format("{}", value); }
std::string TextValue(double value) { return fmt::format("{:.3f}", value); }
std::string TextValue(const std::string& value) {
  const auto is_plain = [](char c) { return absl::ascii_isgraph(c) && c != '"' && c != '='; };
  return std::ranges::all_of(value, is_plain) ? value : fmt::format("{:?}", value);
}

// spdlog's own asynchronous logger cannot wait for a line, and hangs at exit on a full pipe.
class Log {
 public:
  using Clock = std::chrono::steady_clock;

  static Log& Get() {
    static auto& log = *new Log;  // Its thread runs until the process exits.
    return log;
  }

  void Start(const LogOptions& options) {
    is_json_ = options.format == "json";
    std::thread(&Log::WriteLines, this).detach();
  }

  bool Admit(size_t topic) {
    std::atomic<Clock::time_point>& repaid = repaid_at_[topic % kTopics];
    const Clock::time_point now = Clock::now();
    for (Clock::time_point old = repaid; old < now + (kBurst - 1) * kEventInterval;) {
      if (repaid.compare_exchange_weak(old, std::max(old, now) + kEventInterval)) return true;
    }
    skipped_.Add(1);
    return false;
  }

  void Add(spdlog::level::level_enum level, std::string_view message, LogFields fields) {
    const std::lock_guard lock(mutex_);
    if (waiting_.size() > kMostWaitingBytes) return skipped_.Add(1);
    if (!fields.empty()) {
      const int64_t before = std::exchange(skipped_before_, skipped_.Sum());
      if (skipped_before_ != before) {
        fields.emplace_back("skipped_lines", static_cast<uint64_t>(skipped_before_ - before));
      }
    }
    waiting_ += Format(level, message, fields);
    ++lines_added_;
    changed_.notify_all();
  }

  void Flush() {
    std::unique_lock lock(mutex_);
    if (has_stalled_) return;
    const auto is_written = [&, lines = lines_added_] { return lines_written_ >= lines; };
    has_stalled_ = !changed_.wait_for(lock, kLongestWrite, is_written);
  }

 private:
  std::string Format(spdlog::level::level_enum level, std::string_view message,
                     const LogFields& fields) const {
    const std::string time =
        absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
    const char* const level_name = spdlog::level::to_string_view(level).data();
    if (is_json_) {
      nlohmann::ordered_json line = {{"time", time}, {"level", level_name}, {"message", message}};
      for (const auto& field : fields) {
        std::visit([&](const auto& value) { line[field.first] = value; }, field.second);
      }
      return line.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace) +
             "\n";
    }
    std::string line = fmt::format("{} {} {}", time, level_name, message);
    for (const auto& [name, value] : fields) {
      line += fmt::format(" {}={}", name, std::visit([](auto& v) { return TextValue(v); }, value));
    }
    return line + "\n";
  }

  void WriteLines() {
    for (std::unique_lock lock(mutex_);;) {
      changed_.wait(lock, [&] { return !waiting_.empty(); });
      const std::string text = std::exchange(waiting_, {});
      const int64_t lines = lines_added_;
      lock.unlock();
      for (std::string_view rest = text; !rest.empty();) {
        const ssize_t written = write(STDOUT_FILENO, rest.data(), rest.size());
        if (written < 0 && errno != EINTR) break;
        rest.remove_prefix(std::max<ssize_t>(written, 0));
      }
      lock.lock();
      lines_written_ = lines;
      has_stalled_ = false;
      changed_.notify_all();
    }
  }

  bool is_json_ = false;
  // When each topic may log a full burst again.
  std::array<std::atomic<Clock::time_point>, kTopics> repaid_at_{};
  Counter skipped_;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable changed_;
  std::string waiting_;
  int64_t lines_added_ = 0;
  int64_t lines_written_ = 0;
  int64_t skipped_before_ = 0;  // Skipped lines that the log has already reported.
  bool has_stalled_ = false;
};

// An ordinary line is written before its caller goes on, so that a crash does not lose it.
class LogSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
  void sink_it_(const spdlog::details::log_msg& line) override {
    Log::Get().Add(line.level, {line.payload.data(), line.payload.size()}, {});
    FlushLog();
  }
  void flush_() override {}
};

}  // namespace

void StartLog(const LogOptions& options) {
  Log::Get().Start(options);
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("", std::make_shared<LogSink>()));
  spdlog::set_level(spdlog::level::from_str(options.level));
}

void FlushLog() { Log::Get().Flush(); }

bool IsLogged(LogLevel level) {
  return spdlog::should_log(static_cast<spdlog::level::level_enum>(level));
}

bool MayLogEvent(LogLevel level, size_t topic) {
  return IsLogged(level) && Log::Get().Admit(topic);
}

void LogEvent(LogLevel level, std::string_view message, LogFields fields) {
  Log::Get().Add(static_cast<spdlog::level::level_enum>(level), message, std::move(fields));
}

}  // namespace embag
