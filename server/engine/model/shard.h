#pragma once

#include <cstdint>

#include "absl/status/status.h"

namespace embag {

// One of `count` shares of a model's rows. The default is the whole model.
struct Shard {
  int index = 0;
  int count = 1;

  // FAILED_PRECONDITION unless this is the shard that a router expects.
  absl::Status CheckIs(const Shard& expected) const;

  // Which shard holds a keyed table's `key`: by the XXH3-64 of its eight little-endian bytes.
  int OwnerOfKey(int64_t key) const;

  // Which shard holds a dense table's `row`, and the number of that row within the shard.
  int OwnerOfRow(int64_t row) const { return static_cast<int>(row % count); }
  int64_t HeldRow(int64_t row) const { return row / count; }

  // How many of a dense table's `rows` this one holds.
  int64_t RowsHeld(int64_t rows) const { return rows / count + (index < rows % count ? 1 : 0); }
};

}  // namespace embag
