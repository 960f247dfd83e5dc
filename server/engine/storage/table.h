#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/engine/model/model_status.h"
#include "server/engine/model/schema.h"
#include "server/engine/storage/key_index.h"
#include "server/engine/storage/key_texts.h"
#include "server/engine/storage/overlay.h"
#include "server/engine/storage/row_index.h"
#include "server/engine/storage/row_store.h"

namespace embag {

// A table at one revision. An id's row is in `overlay`, or else where `index` and `store` say.
// Those two are shared with other revisions, and change only for ids that `overlay` names.
struct Table {
  // Fills `addresses`, with &kNoRow for each id that the table lacks. Returns whether it has all.
  bool FindRows(std::span<const int64_t> ids, std::span<RowAddress> addresses) const;

  // The row count that callers see: a dense table's rows on all shards, or the keys that a keyed
  // table holds on this server.
  int64_t ListedRows() const { return schema->keyed ? rows : schema->rows(); }
  TableStatus Status() const;

  // Only of a keyed table.
  KeyIndex& keys() const { return static_cast<KeyIndex&>(*index); }
  // Fills `sample`, which has at most `rows` places, with different keys from all over the table.
  void SampleKeys(std::span<int64_t> sample) const;
  // Gives `visit` all keys in the table's order, `block` at a time, until it fails. Each block
  // takes a pass over the index, and twice its size in memory.
  absl::Status ListKeys(int64_t block,
                        absl::FunctionRef<absl::Status(std::span<const int64_t>)> visit) const;

  // Needs `key_texts`. Absent if the key was only ever given as a hash.
  std::optional<std::string> TextOf(int64_t key) const {
    return key_texts->Find(key, keys().Find(key));
  }
  // Keeps the text of the keys in `list` that this table holds. `before` is the table before
  // `step`.
  void AddKeyText(std::string_view list, const Table& before, uint64_t step) const;

  // Adds `layer` to the overlay, and reserves the memory for copying it into place.
  absl::Status Add(const OverlayLayer::Pointer& layer, HostMemory& for_indexes);
  // Writes `layer` to `index` and `store`. It must be the oldest layer that is not yet in place,
  // and every snapshot in use must have it in its overlay. After a failure it may be tried again.
  absl::Status CopyIntoPlace(const OverlayLayer& layer) const;

  const TableSchema* schema = nullptr;
  std::shared_ptr<RowIndex> index;
  std::shared_ptr<RowStore> store;
  Overlay overlay;
  int64_t rows = 0;  // How many this server holds.
  // The host memory that a load needs for the rows and the default row, if the rows stay on disk
  // where they can.
  int64_t least_row_bytes = 0;
  // A keyed table's rows are in the order of its file until it is given an insert or an erase.
  // From then on they are in the order of their keys, which no restart can change.
  bool in_key_order = false;
  std::shared_ptr<KeyTexts> key_texts;  // Null unless the table keeps its keys' text.
};

}  // namespace embag
