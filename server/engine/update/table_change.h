#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "embag/kernels/views.h"
#include "server/engine/storage/overlay.h"

namespace embag {

// Checks an update of `ids` to `rows`, as EncodeRows does, and returns the change. Without `rows`,
// the ids are erased. The ids are as AsNumbers gives them. OUT_OF_RANGE if a dense table lacks one.
// A shard checks all ids, so that the shards agree, but returns only its own. Errors count
// positions from `first_position`. Reads nothing that an update changes.
absl::StatusOr<TableChange> CheckChange(const TableSchema& table, std::span<const int64_t> ids,
                                        const std::optional<TensorView>& rows,
                                        int64_t first_position = 0);

}  // namespace embag
