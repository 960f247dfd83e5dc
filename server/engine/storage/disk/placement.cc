#include "server/engine/storage/disk/placement.h"

#include <algorithm>
#include <numeric>

#include "embag/kernels/shape.h"

namespace embag {

std::vector<bool> PlaceOnDisk(std::span<const TableCosts> tables, const MemoryRoom& room) {
  TableCosts all;
  for (const TableCosts& table : tables) {
    all.in_memory = SaturatingAdd(all.in_memory, table.in_memory);
    all.on_disk = SaturatingAdd(all.on_disk, table.on_disk);
  }
  std::vector<bool> on_disk(tables.size());
  const int64_t next_version = room.fixed_bytes + all.on_disk;
  if (!room.cache_is_in_use &&
      all.in_memory <= room.free_bytes - (room.has_versions ? next_version : 0))
    return on_disk;

  const int64_t reserve = std::max(room.limit_bytes / 8, next_version);
  int64_t left = std::max<int64_t>(room.free_bytes - all.on_disk - reserve, 0);
  std::vector<size_t> smallest_first(tables.size());
  std::iota(smallest_first.begin(), smallest_first.end(), 0);
  std::ranges::sort(smallest_first, {},
                    [&](size_t i) { return std::pair(tables[i].in_memory, i); });
  for (const size_t i : smallest_first) {
    const int64_t more = tables[i].in_memory - tables[i].on_disk;
    on_disk[i] = more > left;
    if (!on_disk[i]) left -= more;
  }
  return on_disk;
}

}  // namespace embag
