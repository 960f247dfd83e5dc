#pragma once

#include <functional>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace embag {

// Reloads small files that are replaced while the server runs: tokens and certificates. It compares
// their contents, so it does not matter how they are replaced. Thread-safe.
class FileWatcher {
 public:
  struct File {
    std::string flag;  // The flag that named the file.
    std::string path;

    // `status`, with the flag and the path in front.
    absl::Status Blame(const absl::Status& status) const;
  };
  // The text of each file, or why one cannot be read.
  using Contents = absl::StatusOr<std::vector<std::string>>;
  // Starts using whatever is valid in the contents, and returns what is wrong with the rest.
  using Accept = std::function<absl::Status(const Contents& contents)>;

  // Calls `accept` now and returns the outcome. After that, a background thread calls `accept`
  // within a second of each change and logs the outcome. `after_fault` is the log's description of
  // what `accept` does with faulty contents. Pipes are read only once.
  absl::Status Watch(std::vector<File> files, Accept accept, std::string after_fault);

 private:
  struct Group {
    void Poll();

    std::vector<File> files;
    Accept accept;
    std::string after_fault;
    Contents last_read;
    Contents last_offered;
    int unsettled_polls = 0;
  };

  void Run(const std::stop_token& stop);

  // Guards the rest. It is held across file reads, which can delay only a Watch at startup.
  std::mutex mutex_;
  std::vector<Group> groups_;
  std::jthread thread_;
};

}  // namespace embag
