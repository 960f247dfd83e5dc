#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <span>
#include <string_view>

#include "absl/status/status.h"

namespace embag {

// Returns once the names in `folder` would survive a power cut.
absl::Status SyncFolder(const std::filesystem::path& folder);

// A file that is written under a hidden name, and renamed once it is complete and on disk. If it is
// destroyed before Commit, the hidden file is removed.
class StagedFile {
 public:
  explicit StagedFile(const std::filesystem::path& path);
  ~StagedFile();

  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;

  // The new file is readable only by those who can read both the file that it replaces and every
  // file or folder in `sources`. RESOURCE_EXHAUSTED if the disk has no room for `bytes`.
  absl::Status Open(uint64_t bytes, std::span<const std::filesystem::path> sources = {});
  absl::Status Write(std::span<const std::byte> bytes);
  absl::Status Commit();

 private:
  absl::Status LastError() const;

  const std::filesystem::path path_;
  const std::filesystem::path staging_path_;
  std::FILE* file_ = nullptr;
  bool staged_ = false;  // Whether `staging_path_` is ours to remove.
};

// Writes `contents` through a StagedFile. `sources` are as in StagedFile::Open.
absl::Status WriteFile(const std::filesystem::path& path, std::string_view contents,
                       std::span<const std::filesystem::path> sources = {});

}  // namespace embag
