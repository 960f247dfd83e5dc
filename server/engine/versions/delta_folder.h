#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/engine/versions/folder_scan.h"

namespace embag {

// A version's folder deltas/. It knows which files wait, and whether the applied ones have changed.
// The cost of an idle scan does not grow with the number of applied files.
class DeltaFolder {
 public:
  struct File {
    std::string name;
    uint64_t inode = 0;    // As listed.
    uint64_t stamp = 0;    // StampFile's.
    uint64_t hash = 0;     // A hash of its bytes, once it has been applied.
    bool settled = false;  // Unchanged between the last two scans.
  };

  // Ignores the files whose number is at most `skipped`.
  explicit DeltaFolder(const std::filesystem::path& version, uint64_t skipped = 0)
      : path_(version / "deltas"), skipped_(skipped) {}

  // Reads no file. Returns whether the first waiting file has changed.
  bool Scan();

  // Why no file can be applied: the folder cannot be read, or the order is in doubt.
  const absl::Status& status() const { return status_; }
  // A problem that blocks nothing: an applied file is gone, or a file's name has no number.
  const std::optional<std::pair<uint64_t, std::string>>& complaint() const { return complaint_; }
  const std::map<uint64_t, File>& waiting() const { return waiting_; }
  uint64_t next() const { return skipped_ + applied_.size() + 1; }
  std::filesystem::path PathOf(const File& file) const { return path_ / file.name; }

  // Calls `apply` for the first waiting file, and marks the file as applied if it succeeds. Before
  // it changes anything, `apply` must call its argument, which fails if the file has changed since
  // the scan.
  absl::Status ApplyFirst(absl::FunctionRef<absl::Status(absl::FunctionRef<absl::Status()>)> apply);

  // Whether files that were applied have been touched or replaced since, and must be read again.
  bool HasSuspects() const { return !suspects_.empty(); }
  // Reads those files, and returns whether the bytes of any have changed.
  bool FindChanged();

 private:
  absl::Status Sort(const std::vector<FolderLister::Entry>& entries);

  const std::filesystem::path path_;
  const uint64_t skipped_;
  FolderLister lister_;
  absl::Status status_;
  std::optional<std::pair<uint64_t, std::string>> complaint_;  // A delta's number, and a message.
  std::vector<File> applied_;
  std::map<uint64_t, File> waiting_;
  std::set<size_t> suspects_;  // This and `next_to_check_` are positions in `applied_`.
  size_t next_to_check_ = 0;
};

}  // namespace embag
