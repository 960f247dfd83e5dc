#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/base/staged_file.h"

namespace embag::cli {

// A file that a command writes. It appears whole or not at all, and never replaces one of the
// user's own files. After SIGINT or SIGTERM the next Write fails. Only one may exist at a time.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path) : path_(path), staged_(path) {}
  ~OutputFile();

  // ALREADY_EXISTS if something is at the path, unless it is an empty file, or `is_own_output` says
  // that the command wrote it earlier.
  absl::Status Open(uint64_t bytes, absl::FunctionRef<bool()> is_own_output);
  absl::Status Write(std::span<const std::byte> bytes);
  // ALREADY_EXISTS if what is at the path has changed since Open.
  absl::Status Commit();

 private:
  const std::filesystem::path path_;
  StagedFile staged_;
  std::string replaced_;  // The identity of what Open found at the path.
};

}  // namespace embag::cli
