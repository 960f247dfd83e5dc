#pragma once

#include <cstdint>
#include <optional>

#include "embag/kernels/row_naming.h"
#include "server/engine/model/schema.h"

namespace embag {

struct RowOwner {
  int shard = 0;
  int64_t id = 0;  // The id by which that shard knows the row.
};

inline RowOwner OwnerOfRow(int64_t row, int shard_count) {
  const Shard shards{.count = shard_count};
  return {shards.OwnerOfRow(row), shards.HeldRow(row)};
}

// `id` is as NumberAt gives it.
// Absent if a dense table has no such row. Whether a key exists, only its owner knows.
inline std::optional<RowOwner> OwnerOfId(const TableSchema& table, int64_t id, int shard_count) {
  if (table.keyed) return RowOwner{Shard{.count = shard_count}.OwnerOfKey(id), id};
  const int64_t rows = table.rows();
  if (const auto modulo = table.settings.modulo(); modulo && rows != 0)
    id = MapId(*modulo, id, rows);
  if (id < 0 || id >= rows) return std::nullopt;
  return OwnerOfRow(id, shard_count);
}

}  // namespace embag
