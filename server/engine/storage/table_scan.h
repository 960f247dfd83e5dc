#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "server/engine/storage/table.h"

namespace embag {

// Lists all rows of a table at its revision, in ranges of *places* that threads can share. A place
// holds one row or none. The scan takes memory only for the ids in the overlay.
//
// Thread-safe, unless the table is keyed and on disk. Its rows then come in the order of the file,
// which takes ScratchBytes, and the places should be listed in order.
class TableScan {
 public:
  // `table` must outlive it.
  explicit TableScan(const Table& table);

  static int64_t ScratchBytes(const Table& table);

  int64_t places() const;
  // The ids that the overlay names, in rising order.
  std::span<const int64_t> changed() const { return changed_; }

  // Fills the two empty lists with the rows in these places. An id is a key, or the number of a row
  // in the whole table, also on a shard.
  void List(int64_t begin, int64_t end, std::vector<int64_t>& ids,
            std::vector<RowAddress>& rows) const;

 private:
  // A keyed table's places are the slots of its index, or on disk its rows, and then `changed_`.
  int64_t IndexedPlaces() const;
  void ForEachKeyByRow(int64_t begin, int64_t end, const auto& visit) const;
  void ListKeys(int64_t begin, int64_t end, std::vector<int64_t>& keys,
                std::vector<RowAddress>& rows) const;

  const Table& table_;
  std::vector<int64_t> changed_;
  const int64_t capacity_;
  // The keys of some consecutive rows, which one pass over the index has found.
  mutable int64_t first_row_ = 0;
  mutable std::vector<std::optional<int64_t>> keys_by_row_;
};

}  // namespace embag
