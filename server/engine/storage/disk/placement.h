// Which tables stay in their files.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace embag {

// The memory that a table's rows take if they are resident, and if they stay on disk.
struct TableCosts {
  int64_t in_memory = 0;
  int64_t on_disk = 0;  // Mostly for checksums.
};

struct MemoryRoom {
  int64_t limit_bytes = 0;
  int64_t free_bytes = 0;        // What is left after `fixed_bytes`.
  int64_t fixed_bytes = 0;       // What the model takes wherever its rows are, such as key indexes.
  bool cache_is_in_use = false;  // By another model or version.
  bool has_versions = false;
};

// For each table, whether it stays on disk. Tables are resident as far as they fit, the smallest
// first. Once any table is on disk, an eighth of the limit stays free for the cache and for
// updates. More stays free if the next version needs more to load beside this one. A model with
// versions leaves room for its next version even if no table is on disk.
std::vector<bool> PlaceOnDisk(std::span<const TableCosts> tables, const MemoryRoom& room);

}  // namespace embag
