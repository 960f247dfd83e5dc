// Which versions of a model to load, and which to let go.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace embag {

// Something that has failed and not changed is retried after this many polls.
inline constexpr int kPollsBetweenTries = 12;

struct VersionState {
  bool on_disk = false;  // Its folder holds model files, or may.
  bool loaded = false;
  // Its folder has settled, and its files differ from those that are loaded.
  bool worth_trying = false;
  bool awaited = false;  // No lower version may be loaded in its place.
  // The file `current` names it, or it stays current until the one that is named has loaded.
  bool pinned = false;
  bool lingers = false;  // It stays loaded for now, and does not count toward `keep`.
};

using VersionStates = std::map<uint64_t, VersionState>;

// The versions that are worth trying and would be kept: a pinned one, and then the highest others,
// up to `keep` in all.
std::vector<uint64_t> ToTry(const VersionStates& versions, int keep);

// The loaded versions that are gone from the disk, or are not among the `keep` that are kept. A
// pinned version stays. If no version would be left, the highest stays: stale answers are better
// than none.
std::vector<uint64_t> ToUnload(const VersionStates& versions, int keep);

}  // namespace embag
