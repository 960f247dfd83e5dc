#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace embag {

// Tells whether a file was written to or replaced. It leaves out the inode, which a network file
// system may renumber.
struct FileStamp {
  int64_t size = 0;
  int64_t modified_seconds = 0;
  int64_t modified_nanoseconds = 0;

  bool operator==(const FileStamp&) const = default;

  std::chrono::system_clock::time_point modified() const {
    // The clock ends in 2262, and a file's time can be set to anything.
    const std::chrono::seconds time(std::clamp<int64_t>(modified_seconds, 0, int64_t{1} << 33));
    return std::chrono::system_clock::time_point(time);
  }
};

// A regular file, open for reading. It is never mapped, so a file that shrinks is an error and not
// a SIGBUS. Thread-safe. The caller adds the file's name to an error.
class InputFile {
 public:
  // Follows symbolic links. Refuses a pipe or a device without waiting for it.
  static absl::StatusOr<InputFile> Open(const std::filesystem::path& path);

  InputFile(InputFile&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), stamp_(other.stamp_) {}
  ~InputFile();

  // Both describe the file at the time when it was opened.
  const FileStamp& stamp() const { return stamp_; }
  int64_t size() const { return stamp_.size; }

  int descriptor() const { return descriptor_; }
  // Turns on O_DIRECT, or returns false if the file system refuses it. From then on the file can be
  // read only through descriptor(), in aligned blocks of 4096 bytes.
  bool BypassPageCache();

  // ABORTED unless the file has this stamp now.
  absl::Status CheckUnchanged(const FileStamp& stamp) const;

  // Whether a process on this machine has the file open for writing. Always false for another
  // user's file and on a network file system, where the kernel does not tell.
  bool HasWriter() const;
  // Whether the file has a range that was never written, as after truncate or fallocate.
  bool HasHoles() const;

  // DATA_LOSS unless the file reaches as far as `end`.
  absl::Status CheckReaches(int64_t end) const;

  // These read all that was asked for, or fail.
  absl::Status Read(int64_t offset, std::span<std::byte> out) const;
  absl::StatusOr<std::string> ReadString(int64_t offset, int64_t bytes) const;
  // The first `most_bytes`, or all of a shorter file.
  absl::StatusOr<std::string> ReadStart(int64_t most_bytes) const {
    return ReadString(0, std::min(size(), most_bytes));
  }
  // An unsigned little-endian number of 8 bytes or fewer.
  absl::StatusOr<uint64_t> ReadNumber(int64_t offset, int bytes) const;

 private:
  explicit InputFile(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
  FileStamp stamp_;
};

}  // namespace embag
