#include "server/engine/storage/overlay.h"

#include <algorithm>
#include <utility>

#include "embag/kernels/status_macros.h"

namespace embag {

absl::StatusOr<OverlayLayer::Pointer> OverlayLayer::Create(
    std::span<const TableChange* const> changes, uint64_t step, RowStore& store,
    std::shared_ptr<const void> owner) {
  auto layer = std::make_shared<OverlayLayer>();
  layer->step_ = step;
  layer->memory_.push_back(std::move(owner));
  for (const TableChange* change : changes) layer->size_ += std::ssize(change->ids);
  EMBAG_ASSIGN_OR_RETURN(layer->ids_, KeyIndex::Create(layer->size_));
  ++layer->size_;  // Even an empty one costs something.

  const TableSchema& table = *changes.front()->table;
  const int64_t row_bytes = table.layout.row_bytes();
  const auto stage = [&](std::span<const std::byte> rows) -> absl::StatusOr<Row> {
    // Rows of no bytes need an address too, since a null one stands for the default row.
    if (rows.empty()) return Row{static_cast<RowAddress>(store.tensor().data), &kNoRow};
    EMBAG_ASSIGN_OR_RETURN(layer->memory_.emplace_back(), store.Stage(rows));
    return Row{static_cast<RowAddress>(layer->memory_.back().get()), rows.data()};
  };
  Row erased;
  for (auto newest = changes.rbegin(); newest != changes.rend(); ++newest) {
    const TableChange& change = **newest;
    if (change.ids.empty()) continue;
    if (!change.erase) {
      EMBAG_ASSIGN_OR_RETURN(const Row first, stage(change.rows));
      layer->Add(change.ids, [&](size_t i) {
        return Row{first.address + i * row_bytes, first.on_host + i * row_bytes};
      });
      continue;
    }
    if (!table.keyed && erased.is_erased()) {  // A dense table keeps the row, as zeros.
      const auto zeros = std::make_shared<std::vector<std::byte>>(row_bytes);
      layer->memory_.push_back(zeros);
      EMBAG_ASSIGN_OR_RETURN(erased, stage(*zeros));
      erased.is_zeros = true;
    }
    layer->Add(change.ids, [&](size_t) { return erased; });
  }
  return layer;
}

absl::StatusOr<OverlayLayer::Pointer> OverlayLayer::Merge(std::vector<Pointer> parts) {
  auto layer = std::make_shared<OverlayLayer>();
  layer->step_ = parts.back()->step();
  for (const Pointer& part : parts) layer->size_ += part->size();
  EMBAG_ASSIGN_OR_RETURN(layer->ids_, KeyIndex::Create(layer->size_));
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    (*part)->ForEachBlock([&](std::span<const int64_t> ids, std::span<const Row> rows) {
      layer->Add(ids, [&](size_t i) { return rows[i]; });
    });
  }
  layer->parts_ = std::move(parts);
  return layer;
}

void OverlayLayer::Add(std::span<const int64_t> ids, absl::FunctionRef<Row(size_t)> row_of) {
  for (size_t i = ids.size(); i-- > 0;) {
    if (i >= KeyIndex::kAhead) ids_->Prefetch(ids[i - KeyIndex::kAhead]);
    if (ids_->Find(ids[i]) != KeyIndex::kAbsent) continue;
    // All ids of an erase share one entry.
    const Row row = row_of(i);
    if (rows_.empty() || rows_.back().address != row.address) rows_.push_back(row);
    ids_->Insert(ids[i], std::ssize(rows_) - 1);
    writes_.all += row.is_erased() ? 0 : 1;
    writes_.with_values += row.is_erased() || row.is_zeros ? 0 : 1;
  }
}

const OverlayLayer::Row* OverlayLayer::Find(int64_t id) const {
  const int64_t entry = ids_->Find(id);
  return entry == KeyIndex::kAbsent ? nullptr : &rows_[entry];
}

void OverlayLayer::Patch(std::span<const int64_t> ids, std::span<RowAddress> addresses) const {
  ids_->FindEach(ids, [&](size_t i, int64_t entry) {
    if (entry != KeyIndex::kAbsent) addresses[i] = rows_[entry].address;
  });
}

void OverlayLayer::ForEachBlock(BlockVisitor visit) const {
  constexpr size_t kBlock = 4096;  // Long enough to prefetch over, and to fill a copy to a GPU.
  std::vector<int64_t> ids;
  std::vector<Row> rows;
  ids_->ForEach([&](int64_t id, int64_t entry) {
    ids.push_back(id);
    rows.push_back(rows_[entry]);
    if (ids.size() == kBlock) visit(std::exchange(ids, {}), std::exchange(rows, {}));
    return true;
  });
  if (!ids.empty()) visit(ids, rows);
}

const OverlayLayer::Row* Overlay::Find(int64_t id) const {
  for (auto layer = layers_.rbegin(); layer != layers_.rend(); ++layer) {
    if (const OverlayLayer::Row* row = (*layer)->Find(id)) return row;
  }
  return nullptr;
}

// A lookup probes every layer, so each is kept over twice the size of the next. Then there are few,
// and an entry is copied only a few times.
absl::Status Overlay::Add(const OverlayLayer::Pointer& layer) {
  // The cap on the overlay leaves room for few layers of this size, and a copy would double them.
  constexpr int64_t kLargestToMerge = 1 << 20;
  auto first = layers_.end();
  for (int64_t size = layer->size(); first != layers_.begin() && size < kLargestToMerge; --first) {
    if (first[-1]->size() > std::min(2 * size, kLargestToMerge)) break;
    size += first[-1]->size();
  }
  std::vector<OverlayLayer::Pointer> parts;
  for (const OverlayLayer::Pointer& older : std::span(first, layers_.end())) {
    for (const auto& part : older->parts().empty() ? std::span(&older, 1) : older->parts()) {
      if (part->step() > step_in_place_) parts.push_back(part);
    }
  }
  parts.push_back(layer);
  layers_.erase(first, layers_.end());
  EMBAG_ASSIGN_OR_RETURN(layers_.emplace_back(),
                         parts.size() == 1 ? layer : OverlayLayer::Merge(std::move(parts)));
  return absl::OkStatus();
}

void Overlay::DropThrough(uint64_t step) {
  step_in_place_ = step;
  std::erase_if(layers_, [&](const OverlayLayer::Pointer& layer) { return layer->step() <= step; });
}

}  // namespace embag
