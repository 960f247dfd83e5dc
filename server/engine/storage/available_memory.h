#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace embag {

struct AvailableMemory {
  int64_t bytes = INT64_MAX;
  std::string bound;  // Names the limit behind `bytes`, for a message.
};

// How much more memory this process can use without swapping or being killed: the least that the
// machine and each enclosing cgroup (version 1 or 2) have left. Page cache counts as free, since
// the kernel gives it up. Reads `root`/proc and `root`/sys, and ignores any limit that it cannot
// read.
AvailableMemory FindAvailableMemory(const std::filesystem::path& root = "/");

}  // namespace embag
