// Finds memory for a model's tables, on a GPU and on the host, and opens the files of the others.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/load/table_plan.h"
#include "server/engine/storage/disk/disk_store.h"

namespace embag {

class Gpu;

// A table's blocks of memory. The blocks that it does not need may be null.
struct TableStorage {
  Gpu* gpu = nullptr;  // Holds `values` and `default_row`. Null if the host does.
  TableMemory values;
  TableMemory default_row;
  TableMemory key_index;                  // Always on the host, where ids are resolved.
  TableMemory key_text;                   // Likewise.
  std::optional<DiskStore::Source> file;  // If set, there are no `values`.
  int64_t least_row_bytes = 0;            // As in Table.
};

int64_t ValueBytes(const TablePlan& plan);
int64_t DefaultRowBytes(const TablePlan& plan);

// Places each table on the GPU, in memory or on disk, in that order of choice. RESOURCE_EXHAUSTED,
// before anything is read, if the GPU or the host lacks room for its share.
absl::StatusOr<std::vector<TableStorage>> AllocateStorage(std::span<const TablePlan> plans,
                                                          const std::string& model,
                                                          const LoadOptions& options);

}  // namespace embag
