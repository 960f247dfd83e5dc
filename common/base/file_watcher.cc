#include "common/base/file_watcher.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <filesystem>
#include <span>
#include <utility>

#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "common/base/small_file.h"
#include "spdlog/spdlog.h"

namespace embag {
namespace {

constexpr auto kWatchInterval = std::chrono::milliseconds(400);
// A file that keeps changing is loaded after this many polls.
constexpr int kMaxUnsettledPolls = 4;

absl::StatusOr<std::vector<std::string>> ReadAll(std::span<const FileWatcher::File> files) {
  std::vector<std::string> contents;
  for (const FileWatcher::File& file : files) {
    absl::StatusOr<std::string> text = ReadSmallFile(file.path);
    if (!text.ok()) return file.Blame(text.status());
    contents.push_back(*std::move(text));
  }
  return contents;
}

bool CanReadAgain(const FileWatcher::File& file) {
  std::error_code error;
  return std::filesystem::is_regular_file(file.path, error);
}

}  // namespace

absl::Status FileWatcher::File::Blame(const absl::Status& status) const {
  return Annotate(flag + " " + Quote(path), status);
}

absl::Status FileWatcher::Watch(std::vector<File> files, Accept accept, std::string after_fault) {
  const Contents contents = ReadAll(files);
  absl::Status status = accept(contents);
  if (!status.ok() || !std::ranges::all_of(files, CanReadAgain)) return status;
  const std::lock_guard lock(mutex_);
  groups_.push_back(
      {std::move(files), std::move(accept), std::move(after_fault), contents, contents});
  if (!thread_.joinable()) {
    thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
  }
  return status;
}

void FileWatcher::Run(const std::stop_token& stop) {
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex_);
  while (!stopped.wait_for(lock, stop, kWatchInterval, [&] { return stop.stop_requested(); })) {
    for (Group& group : groups_) group.Poll();
  }
}

void FileWatcher::Group::Poll() {
  const Contents contents = ReadAll(files);
  // Waiting for two equal reads skips a half-written file, or a key whose certificate has yet to
  // come.
  if (std::exchange(last_read, contents) != contents && ++unsettled_polls < kMaxUnsettledPolls)
    return;
  unsettled_polls = 0;
  if (std::exchange(last_offered, contents) == contents) return;
  const absl::Status status = accept(contents);
  if (status.ok()) {
    spdlog::info("reloaded {} {}", files.front().flag, Quote(files.front().path));
  } else {
    spdlog::warn("{}: {}", after_fault, std::string(status.message()));
  }
}

}  // namespace embag
