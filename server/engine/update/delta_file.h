#pragma once

#include <cstdint>
#include <stop_token>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/tensor_file.h"
#include "server/engine/storage/model.h"
#include "server/engine/update/table_change.h"

namespace embag {

// The tensor that lists the rows to erase is named after its table, with this suffix.
inline constexpr std::string_view kEraseSuffix = ".erase";

// Reads, verifies and checks all of a delta file, as docs/reference/files.md describes it, and
// returns the changes to the rows that `model` holds: first what is erased, then what is set. An
// error is one line that names the file and the cause. `hash`, if given, is extended by the names
// and bytes of all its tensors.
absl::StatusOr<std::vector<TableChange>> ReadDeltaFile(const TensorFile& file, const Model& model,
                                                       const std::stop_token& stop,
                                                       uint64_t* hash = nullptr);

}  // namespace embag
