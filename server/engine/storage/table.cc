#include "server/engine/storage/table.h"

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "embag/kernels/status_macros.h"
#include "server/engine/model/key_text.h"

namespace embag {
namespace {

// Calls `visit(key)` for each key that `is_wanted`, while `visit` returns true.
template <class Filter, class Visitor>
void ForEachKey(const Table& table, Filter is_wanted, Visitor visit) {
  bool goes_on = table.keys().ForEach([&](int64_t key, int64_t /*row*/) {
    return !is_wanted(key) || table.overlay.Find(key) != nullptr || visit(key);
  });
  for (const OverlayLayer::Pointer& layer : table.overlay.layers()) {
    if (!goes_on) return;
    layer->ForEachBlock([&](std::span<const int64_t> keys, auto rows) {
      for (size_t i = 0; i < keys.size() && goes_on; ++i) {
        if (rows[i].is_erased() || !is_wanted(keys[i])) continue;
        if (table.overlay.Find(keys[i]) == layer->Find(keys[i])) goes_on = visit(keys[i]);
      }
    });
  }
}

// Leaves in `keys` the `count` lowest that are above `after`, in order.
void FindLowestKeys(const Table& table, std::optional<int64_t> after, size_t count,
                    std::vector<int64_t>& keys) {
  int64_t highest = INT64_MAX;
  const auto cut = [&] {
    std::nth_element(keys.begin(), keys.begin() + static_cast<ptrdiff_t>(count) - 1, keys.end());
    keys.resize(count);
    highest = keys.back();
  };
  const auto is_wanted = [&](int64_t key) { return key <= highest && key > after; };
  keys.clear();
  ForEachKey(table, is_wanted, [&](int64_t key) {
    keys.push_back(key);
    if (keys.size() == 2 * count) cut();
    return true;
  });
  cut();
  std::ranges::sort(keys);
}

}  // namespace

bool Table::FindRows(std::span<const int64_t> ids, std::span<RowAddress> addresses) const {
  std::array<int64_t, 1024> room;  // NOLINT(*-member-init): FindRows fills what it returns.
  bool found_all = true;
  for (size_t first = 0; first < ids.size(); first += room.size()) {
    const size_t count = std::min(room.size(), ids.size() - first);
    const std::span<const int64_t> block = ids.subspan(first, count);
    const std::span<const int64_t> numbers = index->FindRows(block, std::span(room).first(count));
    found_all &= store->Locate(numbers, addresses.subspan(first, count));
    for (const OverlayLayer::Pointer& layer : overlay.layers()) {
      layer->Patch(schema->keyed ? block : numbers, addresses.subspan(first, count));
    }
  }
  return overlay.empty() ? found_all : std::ranges::find(addresses, &kNoRow) == addresses.end();
}

TableStatus Table::Status() const {
  return {.rows = ListedRows(),
          .resident_bytes = store->bytes() + index->bytes() + (key_texts ? key_texts->bytes() : 0),
          .gpu_bytes = store->on_host() ? 0 : store->bytes(),
          .device = store->device()};
}

void Table::SampleKeys(std::span<int64_t> sample) const {
  if (sample.empty()) return;
  const auto any_key = [](int64_t) { return true; };
  ForEachKey(*this, any_key, [&](int64_t key) {
    sample.front() = key;
    sample = sample.subspan(1);
    return !sample.empty();
  });
}

absl::Status Table::ListKeys(
    int64_t block, absl::FunctionRef<absl::Status(std::span<const int64_t>)> visit) const {
  std::vector<int64_t> listed;
  listed.reserve(std::min(2 * block, rows));
  for (int64_t first = 0; first < rows; first += block) {
    const int64_t count = std::min(block, rows - first);
    if (in_key_order) {
      FindLowestKeys(*this, first == 0 ? std::nullopt : std::optional(listed.back()), count,
                     listed);
    } else {
      listed.resize(count);
      keys().ForEach([&](int64_t key, int64_t row) {
        if (row >= first && row < first + count) listed[row - first] = key;
        return true;
      });
    }
    EMBAG_RETURN_IF_ERROR(visit(listed));
  }
  return absl::OkStatus();
}

void Table::AddKeyText(std::string_view list, const Table& before, uint64_t step) const {
  ForEachKeyText(list, [&](int64_t key, std::string_view text) {
    // If an erase of the key is still in the overlay, it will remove the old text.
    if (before.overlay.Find(key) == nullptr && before.TextOf(key)) return;
    RowAddress row = nullptr;
    if (FindRows({&key, 1}, {&row, 1})) key_texts->Add(key, text, step);
  });
}

absl::Status Table::Add(const OverlayLayer::Pointer& layer, HostMemory& for_indexes) {
  if (schema->keyed) {
    layer->ForEachBlock([&](std::span<const int64_t> ids, auto changed) {
      std::vector<RowAddress> before(ids.size());
      FindRows(ids, before);
      for (size_t i = 0; i < ids.size(); ++i) {
        const int added = (changed[i].is_erased() ? 0 : 1) - (before[i] == &kNoRow ? 0 : 1);
        rows += added;
        in_key_order |= added != 0;
      }
    });
    if (rows > std::min(keys().capacity(), KeyIndex::kMaxKeys)) {
      // Older snapshots keep the old index, which from now on stays as it is.
      const int64_t room = std::max(rows, std::min(rows + rows / 4, KeyIndex::kMaxKeys));
      EMBAG_ASSIGN_OR_RETURN(index, KeyIndex::Create(room, for_indexes, &keys()));
    }
    EMBAG_RETURN_IF_ERROR(store->Reserve(rows));
  }
  EMBAG_RETURN_IF_ERROR(overlay.Add(layer));
  // Each layer makes room for itself and those before it, so an erase needs none for rows.
  WriteCounts pending;
  for (const OverlayLayer::Pointer& each : overlay.layers()) {
    if (layer->writes().all != 0) pending.all += each->writes().all;
    if (layer->writes().with_values != 0) pending.with_values += each->writes().with_values;
  }
  return store->ReserveWrites(pending, for_indexes);
}

absl::Status Table::CopyIntoPlace(const OverlayLayer& layer) const {
  // Erases come first, so that the table is never larger than before or after.
  const auto erase = [&](std::span<const int64_t> ids, auto changed) {
    keys().FindEach(ids, [&](size_t i, int64_t row) {
      if (!changed[i].is_erased() || row == KeyIndex::kAbsent) return;
      store->ReleaseRow(row);
      keys().Erase(ids[i]);
      if (key_texts) key_texts->Erase(ids[i], layer.step());
    });
  };
  if (schema->keyed && in_key_order) layer.ForEachBlock(erase);

  const size_t row_bytes = schema->layout.row_bytes();
  absl::Status status;
  layer.ForEachBlock([&](std::span<const int64_t> ids, auto changed) {
    std::vector<int64_t> numbers(ids.begin(), ids.end());
    const auto find_or_insert = [&](size_t i, int64_t row) {
      numbers[i] = row;
      if (row != KeyIndex::kAbsent || changed[i].is_erased()) return;
      keys().Insert(ids[i], numbers[i] = store->TakeRow());
    };
    if (schema->keyed) keys().FindEach(ids, find_or_insert);
    std::vector<RowAddress> places(ids.size());
    store->Locate(numbers, places);
    std::vector<RowStore::RowWrite> writes;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (changed[i].is_erased()) continue;
      writes.push_back({const_cast<std::byte*>(places[i]), {changed[i].on_host, row_bytes}});
    }
    status.Update(store->Write(writes));
  });
  return status;
}

}  // namespace embag
