// Updated rows that are not yet copied into place, because older snapshots still read the old rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/engine/model/schema.h"
#include "server/engine/storage/key_index.h"
#include "server/engine/storage/row_store.h"

namespace embag {

// An update to a table, checked and in the form in which it is stored.
struct TableChange {
  // The new contents of `ids[i]`. Empty under `erase`.
  std::span<const std::byte> Row(size_t i) const {
    const size_t row_bytes = rows.size() / ids.size();
    return std::span(rows).subspan(i * row_bytes, row_bytes);
  }

  const TableSchema* table = nullptr;
  std::vector<int64_t> ids;  // Keys, or the numbers of rows among those that this server holds.
  std::vector<std::byte> rows;
  bool erase = false;
  std::string key_text;  // A list, as in key_text.h. Empty unless the table keeps its keys' text.
};

// The net effect of consecutive updates on each id that they name. Immutable. Updates are counted
// in steps and not in revisions, since a restart replays one revision in several steps.
class OverlayLayer {
 public:
  using Pointer = std::shared_ptr<const OverlayLayer>;

  struct Row {
    bool is_erased() const { return address == &kNoRow; }

    RowAddress address = &kNoRow;  // For the store's kernels.
    RowAddress on_host = nullptr;  // The same bytes.
    bool is_zeros = false;         // Erased, in a dense table.
  };
  using BlockVisitor =
      absl::FunctionRef<void(std::span<const int64_t> ids, std::span<const Row> rows)>;

  // The layer of one step's `changes` to one table. It points into them, and keeps `owner`.
  static absl::StatusOr<Pointer> Create(std::span<const TableChange* const> changes, uint64_t step,
                                        RowStore& store, std::shared_ptr<const void> owner);
  // One layer in place of `parts`, which Create made, oldest first.
  static absl::StatusOr<Pointer> Merge(std::vector<Pointer> parts);

  uint64_t step() const { return step_; }  // The last step that it holds.
  // The entries of all its parts, counting repeated ids. This is the cost of merging it again.
  int64_t size() const { return size_; }
  // The writes that copy it into place.
  const WriteCounts& writes() const { return writes_; }
  // The layers that Merge combined into this one. Empty if Create made it.
  std::span<const Pointer> parts() const { return parts_; }

  // Null if it does not name `id`.
  const Row* Find(int64_t id) const;
  // Sets `addresses[i]` for each `ids[i]` that it names.
  void Patch(std::span<const int64_t> ids, std::span<RowAddress> addresses) const;
  void ForEachBlock(BlockVisitor visit) const;

 private:
  // Newer entries are added first, and win.
  void Add(std::span<const int64_t> ids, absl::FunctionRef<Row(size_t)> row_of);

  uint64_t step_ = 0;
  int64_t size_ = 0;
  WriteCounts writes_;
  std::shared_ptr<KeyIndex> ids_;  // Gives positions in `rows_`.
  std::vector<Row> rows_;
  std::vector<Pointer> parts_;
  std::vector<std::shared_ptr<const void>> memory_;  // Owns what `rows_` points to.
};

// All of a table's rows that are not in place at one revision. A value that is cheap to copy.
class Overlay {
 public:
  bool empty() const { return layers_.empty(); }
  // The last step that it holds. It must not be empty.
  uint64_t step() const { return layers_.back()->step(); }
  // Oldest first.
  std::span<const OverlayLayer::Pointer> layers() const { return layers_; }

  // The newest entry for `id`, or null.
  const OverlayLayer::Row* Find(int64_t id) const;

  absl::Status Add(const OverlayLayer::Pointer& layer);
  // Drops the layers up to this step, which have been copied into place.
  void DropThrough(uint64_t step);

 private:
  std::vector<OverlayLayer::Pointer> layers_;
  uint64_t step_in_place_ = 0;
};

}  // namespace embag
