// Which tables stay in their files.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace embag {

// The memory that a table's rows take in either place.
struct TableCosts {
  int64_t in_memory = 0;
  int64_t on_disk = 0;  // Mostly for checksums.
};

struct MemoryRoom {
  int64_t limit_bytes = 0;
  int64_t free_bytes = 0;        // After `fixed_bytes`.
  int64_t fixed_bytes = 0;       // That the model takes wherever its rows are, as for key indexes.
  bool cache_is_in_use = false;  // By another model or version.
  bool has_versions = false;
};

// For each table, whether it stays on disk. Tables are resident as far as they fit, the smallest
// first. Once any is on disk, they leave an eighth of the limit for the cache and for updates, or
// more if the next version needs that to load beside this one. A model with versions always leaves
// the latter.
std::vector<bool> PlaceOnDisk(std::span<const TableCosts> tables, const MemoryRoom& room);

}  // namespace embag
