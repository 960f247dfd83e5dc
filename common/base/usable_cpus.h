#pragma once

#include <filesystem>

namespace embag {

// How many CPUs this process's affinity and cgroup quota allow, rounded up. Reads `root`/proc and
// `root`/sys, and ignores any limit that it cannot read there.
int UsableCpus(const std::filesystem::path& root = "/");

}  // namespace embag
