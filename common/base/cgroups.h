#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace embag {

struct Cgroup {
  int version = 2;
  std::filesystem::path folder;
};

// The cgroups whose limits on `controller` ("cpu", "memory") apply to this process, innermost
// first. Reads `root`/proc. Inside a container some of the folders may not exist, because only part
// of the hierarchy is mounted. The container's limit is then in the last folder.
std::vector<Cgroup> EnclosingCgroups(const std::string& controller,
                                     const std::filesystem::path& root);

}  // namespace embag
