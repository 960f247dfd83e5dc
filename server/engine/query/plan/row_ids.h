// The ids or keys by which a caller names rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "server/engine/model/key_text.h"
#include "server/engine/model/schema.h"
#include "server/engine/query/plan/calls.h"

namespace embag {

// INVALID_ARGUMENT unless `table` takes the kind of id or key that `named` holds.
absl::Status CheckKindOfIds(const RowIds& named, const TableSchema& table);

// The default for a call that does not set on_missing. Unknown keys are normal traffic, while a bad
// row number is a bug.
inline OnMissing DeclaredOnMissing(const TableSchema& table) {
  return table.settings.on_missing.value_or(table.keyed ? OnMissing::kSkip : OnMissing::kError);
}

// What a padding id is compared with: the id at `position`, or the hash of the text key there.
inline int64_t IdAt(const RowIds& named, size_t position) {
  return named.keys.empty() ? named.ids[position] : KeyOfText(named.keys[position]);
}

// The row that a table which `hashes_ids` has for the id or key at `position`. -1 if it has no
// rows.
int64_t HashedRow(const TableSchema& table, const RowIds& named, size_t position);

// The number by which the table's index, and a router, find the row of that id or key.
inline int64_t NumberAt(const TableSchema& table, const RowIds& named, size_t position) {
  return table.hashes_ids ? HashedRow(table, named, position) : IdAt(named, position);
}

// NumberAt for every position. The result is the ids themselves or `room`, which has RoomFor
// entries.
std::span<const int64_t> AsNumbers(const TableSchema& table, const RowIds& named,
                                   std::span<int64_t> room);
inline size_t RoomFor(const TableSchema& table, const RowIds& named) {
  return table.hashes_ids ? named.size() : named.keys.size();
}

// "ids[17] is 50, but the table has 40 rows". `rows` counts them, or a keyed table's keys.
std::string DescribeMissing(const TableSchema& table, int64_t rows, const RowIds& named,
                            size_t position);

}  // namespace embag
