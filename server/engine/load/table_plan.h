// The conventions of docs/reference/files.md: how tensors and metadata make tables. Reads headers
// only.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/load/model_files.h"
#include "server/engine/load/model_loader.h"
#include "server/engine/load/tensor_source.h"
#include "server/engine/model/schema.h"

namespace embag {

// Everything about a table except its values.
struct TablePlan {
  const std::string& name() const { return values.stored->name; }
  // Describes the whole table, even on a shard.
  TableSchema Schema() const;

  TensorSource values;
  TensorView tensor;  // Without data. It has passed StoredBytes.
  TableSettings settings;
  std::optional<TensorSource> keys;         // Of a 64-bit integer type, with the shape [rows].
  std::optional<TensorSource> default_row;  // Of a float type, with the shape [width].
  std::vector<bool> held_rows;           // On a shard, after TakeShare: whether it holds each key.
  std::optional<TensorSource> key_text;  // Only with `keys`.
  int64_t key_text_bytes = 0;            // Counts only the keys that this server holds.
};

// The plans are in name order, and point into `model`. Refuses near misses of the conventions, and
// warns of any other setting that has no table.
absl::StatusOr<std::vector<TablePlan>> PlanTables(const ModelFiles& model,
                                                  const LoadOptions& options);

// UNIMPLEMENTED if the file is of a later format.
absl::Status CheckFormat(const TensorFile& file);

// One of the file's tensors, with the checksum that the same file gives for it.
absl::StatusOr<TensorSource> SourceOf(const TensorFile& file, const StoredTensor& stored);

}  // namespace embag
