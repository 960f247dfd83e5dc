#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/versions/folder_scan.h"

namespace embag {

// The folders erased/ that apply to a version: the one beside its files and, for a numbered folder,
// the one beside that folder. So rows stay erased even if a version is served by itself.
class ErasedFolders {
 public:
  // `version` is a folder or a file.
  explicit ErasedFolders(const std::filesystem::path& version);

  // Reads no file. Returns whether anything differs from the last scan.
  bool Scan();

  // Not OK if a folder is there and cannot be listed.
  const absl::Status& status() const { return status_; }
  std::vector<std::filesystem::path> files() const;

 private:
  struct Folder {
    std::filesystem::path path;
    FolderLister lister;
    std::vector<std::pair<std::string, uint64_t>> files;  // With their stamps, in name order.
  };

  std::vector<Folder> folders_;
  absl::Status status_;
};

}  // namespace embag
