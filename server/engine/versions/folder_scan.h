// What a model's path holds just now, without reading any tensor file.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace embag {

// How many entries of an unchanged folder a poll looks at, on average.
inline constexpr int64_t kEntriesPerPoll = 512;

// Null unless `name` is all digits.
std::optional<uint64_t> NumberOf(std::string_view name);

// `folder`, or where it links to, by a path that ends in its number. Null if it has none.
std::optional<std::filesystem::path> AsNumberedFolder(const std::filesystem::path& folder);

// This file lies beside the numbered folders, and holds the number of the current version.
inline constexpr const char* kCurrentFile = "current";

// A hash that changes when the file is written or replaced, even with the same size and mtime.
// 0 if the file cannot be reached.
uint64_t StampFile(const std::filesystem::path& path);

// Lists one folder repeatedly. It skips most listings of a large folder that has not changed.
class FolderLister {
 public:
  struct Entry {
    std::string name;
    uint64_t inode = 0;
  };

  // Without hidden names, and in no order. Null if the last result still holds.
  absl::StatusOr<std::optional<std::vector<Entry>>> List(const std::filesystem::path& folder);
  void Invalidate() { polls_to_skip_ = 0; }

 private:
  uint64_t stamp_ = 0;
  std::chrono::steady_clock::time_point stamp_seen_;
  int64_t polls_to_skip_ = 0;
};

// Hashes that change when a version's files do.
struct VersionStamp {
  uint64_t model_files = 0;  // Covers the tensor files and the index. 0 if there are none.
  uint64_t all_files = 0;    // Covers all files, since an unfinished copy may have any name.
  int64_t model_bytes = 0;

  bool operator==(const VersionStamp&) const = default;
};

// A model file, or the files in a folder together with those that its index names.
class VersionFiles {
 public:
  explicit VersionFiles(std::filesystem::path path = {}) : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }
  // A path that is gone has an empty stamp. One that exists but cannot be read is an error.
  absl::StatusOr<VersionStamp> Stamp();

 private:
  std::filesystem::path path_;
  uint64_t index_stamp_ = 0;
  std::vector<std::string> indexed_;  // The files that a listing would not show.
};

// The versions under a model's path. A path without numbered folders is itself version 1.
class VersionList {
 public:
  explicit VersionList(std::filesystem::path path) : path_(std::move(path)) {}

  // After an error, the previous results stay. INVALID_ARGUMENT if two folders have the same
  // number, as 7 and 007 do, or if the path holds both model files and version folders.
  absl::Status Scan();

  const std::map<uint64_t, std::filesystem::path>& versions() const { return versions_; }
  // Whether they are numbered folders.
  bool is_numbered() const { return !versions_.empty() && versions_.begin()->second != path_; }
  // Reads the file `current`. 0 if there is none.
  absl::StatusOr<uint64_t> ReadCurrent() const;
  // A message for each of the first few folders that seem meant to be served, and are not.
  const std::vector<std::string>& passed_over() const { return passed_over_; }

 private:
  absl::Status Sort(std::vector<FolderLister::Entry> entries);

  const std::filesystem::path path_;
  FolderLister lister_;
  bool is_folder_ = false;  // As of the last check that succeeded.
  absl::Status status_;
  std::map<uint64_t, std::filesystem::path> versions_;
  std::vector<std::string> passed_over_;
};

absl::Status SameNumberError(const std::filesystem::path& first,
                             const std::filesystem::path& second);

}  // namespace embag
