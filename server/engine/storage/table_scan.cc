#include "server/engine/storage/table_scan.h"

#include <algorithm>
#include <numeric>

#include "embag/kernels/element/gather.h"

namespace embag {
namespace {

// Enough rows that a scan takes at most 32 passes over the index.
int64_t RowsPerPass(int64_t rows) {
  return std::min(rows, std::max<int64_t>(rows / 32 + 1, 1 << 18));
}

}  // namespace

int64_t TableScan::ScratchBytes(const Table& table) {
  if (!table.schema->keyed || table.store->on_disk() == nullptr) return 0;
  return RowsPerPass(table.store->capacity()) * int64_t{sizeof(std::optional<int64_t>)};
}

TableScan::TableScan(const Table& table) : table_(table), capacity_(table.store->capacity()) {
  for (const OverlayLayer::Pointer& layer : table.overlay.layers()) {
    layer->ForEachBlock([&](std::span<const int64_t> ids, auto /*rows*/) {
      changed_.insert(changed_.end(), ids.begin(), ids.end());
    });
  }
  std::ranges::sort(changed_);
  changed_.erase(std::unique(changed_.begin(), changed_.end()), changed_.end());
}

int64_t TableScan::places() const {
  return table_.schema->keyed ? IndexedPlaces() + std::ssize(changed_) : table_.rows;
}

int64_t TableScan::IndexedPlaces() const {
  return table_.store->on_disk() != nullptr ? capacity_ : table_.keys().slots();
}

void TableScan::ForEachKeyByRow(int64_t begin, int64_t end, const auto& visit) const {
  for (int64_t row = begin; row < end; ++row) {
    if (!IsInside(row - first_row_, std::ssize(keys_by_row_))) {
      first_row_ = row;
      keys_by_row_.assign(RowsPerPass(capacity_), std::nullopt);
      table_.keys().ForEachIn(0, table_.keys().slots(), [&](int64_t key, int64_t its_row) {
        // While a key is moved into place, another may seem to have its row.
        if (IsInside(its_row - row, std::ssize(keys_by_row_)) && !table_.overlay.Find(key)) {
          keys_by_row_[its_row - row] = key;
        }
      });
    }
    if (const std::optional<int64_t> key = keys_by_row_[row - first_row_]) visit(*key, row);
  }
}

void TableScan::List(int64_t begin, int64_t end, std::vector<int64_t>& ids,
                     std::vector<RowAddress>& rows) const {
  if (table_.schema->keyed) return ListKeys(begin, end, ids, rows);
  ids.resize(end - begin);
  rows.resize(end - begin);
  std::iota(ids.begin(), ids.end(), begin);
  table_.store->Locate(ids, rows);
  for (auto id = std::ranges::lower_bound(changed_, begin); id != changed_.end() && *id < end;
       ++id) {
    rows[*id - begin] = table_.overlay.Find(*id)->address;
  }
  if (const Shard shard = table_.schema->shard; shard.count > 1) {
    for (int64_t& id : ids) id = id * shard.count + shard.index;
  }
}

void TableScan::ListKeys(int64_t begin, int64_t end, std::vector<int64_t>& keys,
                         std::vector<RowAddress>& rows) const {
  const int64_t slots = IndexedPlaces();
  std::vector<int64_t> numbers;
  numbers.reserve(end - begin);
  const auto add = [&](int64_t key, int64_t row) {
    if (!changed_.empty() && table_.overlay.Find(key) != nullptr) return;
    keys.push_back(key);
    numbers.push_back(row);
  };
  table_.store->on_disk() != nullptr ? ForEachKeyByRow(begin, std::min(end, slots), add)
                                     : table_.keys().ForEachIn(begin, std::min(end, slots), add);
  rows.resize(numbers.size());
  table_.store->Locate(numbers, rows);
  for (int64_t place = std::max(begin, slots); place < end; ++place) {
    const OverlayLayer::Row& row = *table_.overlay.Find(changed_[place - slots]);
    if (row.is_erased()) continue;
    keys.push_back(changed_[place - slots]);
    rows.push_back(row.address);
  }
}

}  // namespace embag
