// Holds back a version that would break or mislead the callers of the one before it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/engine/model/schema.h"
#include "server/engine/versions/keep_options.h"

namespace embag {

// A version whose folder has this file passes the check.
inline constexpr const char* kAcceptedFile = "accepted";

// How `after` would break the callers of `before`, as in "its width is 8, and was 4". Empty if it
// would not. Values are compared only if both tables have a summary of them.
std::string BreakingChange(const TableSchema& before, const TableSchema& after);

// A version is compared with the highest lower version that passes, so the verdict depends only on
// the files. For a good version, only the headers of lower versions are read. For one thread at a
// time.
class VersionChecker {
 public:
  struct Subject {
    uint64_t number = 0;
    std::filesystem::path path;
    const std::map<uint64_t, std::filesystem::path>& on_disk;
    // The highest lower version that is loaded, if any. It has passed, and its files may be gone.
    const ModelSchema* loaded_below = nullptr;
  };

  // What is known of a version's files.
  struct Outline {
    std::filesystem::path path;
    uint64_t stamp = 0;               // VersionStamp::model_files
    std::vector<TableSchema> tables;  // Empty if it does not load.
    std::vector<NamedFeature> features;
    bool is_accepted = false;
  };

  // `options` must outlive it.
  explicit VersionChecker(const KeepOptions& options) : options_(options) {}

  // Call it before a load. It compares the headers, and also the values if the same files were
  // loaded before. FAILED_PRECONDITION names the table and the difference.
  absl::Status CheckFiles(const Subject& subject);
  // After the load of files that had `stamp`.
  absl::Status CheckLoaded(const Subject& subject, uint64_t stamp, const ModelSchema& model);

 private:
  Outline& Refresh(uint64_t number, const std::filesystem::path& path);
  absl::Status Check(const Subject& subject, Outline& outline);

  const KeepOptions& options_;
  std::map<uint64_t, Outline> outlines_;
};

}  // namespace embag
