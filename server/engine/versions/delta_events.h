#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <memory>
#include <mutex>
#include <stop_token>
#include <vector>

namespace embag {

// Uses inotify to notice at once when a finished file is moved into a version's folder deltas/.
// Where inotify sees nothing, as on a network disk, the polls find the file.
class DeltaEvents {
 public:
  struct Watch {
    std::filesystem::path deltas;
    int version_descriptor = -1;
    int deltas_descriptor = -1;
    std::atomic<bool> has_arrival = false;  // Its holder clears it.
  };

  DeltaEvents();
  ~DeltaEvents();

  // Watches for as long as the result is held. Thread-safe.
  std::shared_ptr<Watch> Add(const std::filesystem::path& version);

  // Returns true as soon as some watch has an arrival, and false at `deadline` or after `stop`.
  // For one thread at a time.
  bool Wait(std::chrono::steady_clock::time_point deadline, const std::stop_token& stop);

 private:
  // Returns whether some watch has an arrival.
  bool ReadEvents();
  void DropUnusedWatches();

  const int inotify_;
  const int wake_;    // An eventfd.
  std::mutex mutex_;  // Guards the rest, and the descriptors in it.
  std::vector<std::shared_ptr<Watch>> watches_;
};

}  // namespace embag
